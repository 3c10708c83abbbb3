"""Connections without a proxy: both kernels reach the one FIFO, and write tail and head for each other."""

from collections import deque
from dataclasses import dataclass
from functools import partial

from ncclmini.protocols import PROTOCOLS
from ncclmini.transports.route import Itinerary, Parcel, Port, Stage, Way
from ncclmini.units import to_ps


@dataclass(frozen=True, kw_only=True)
class FifoRoute(Way):
    """`shortcut` replaces the `stages` where registered buffers let the sender write the receiver's output.

    `read` replaces them where Simple's FIFO is at the sender. LL and LL128 always write, because their receiver
    polls the FIFO itself, which is cheap only in its own memory.
    """

    stages: tuple[Stage, ...]
    shortcut: Stage | None = None
    read: Stage | None = None
    fence_us: float = 0.0  # how long after the data a new tail arrives
    credit_us: float = 0.0  # how long a new head takes to reach the sender

    def stages_of(self, protocol: str) -> tuple[Stage, ...]:
        return (self.read,) if self.read and protocol == "Simple" else self.stages

    def local_copies(self, protocol: str) -> tuple[str, str]:
        if self.read and protocol == "Simple":
            return "sender writes the FIFO in its own memory", ""
        return super().local_copies(protocol)

    def open(self, port: Port) -> "SharedFifo":
        return SharedFifo(self, port)

    def itinerary(self, protocol: str) -> Itinerary:
        fence = (Stage("fence and new tail", (), self.fence_us),) if PROTOCOLS[protocol].fenced else ()
        return Itinerary(self.stages_of(protocol) + fence, self.credit_us)


class SharedFifo:
    def __init__(self, route: FifoRoute, port: Port) -> None:
        self._route, self._port = route, port
        self._fence, self._credit_flight = to_ps(route.fence_us), to_ps(route.credit_us)
        self._stages = {protocol: route.stages_of(protocol) for protocol in PROTOCOLS}
        self._held: deque[Parcel] = deque()
        self._expected = 0

    def send(self, parcel: Parcel) -> None:
        parcel.direct &= self._route.shortcut is not None
        if parcel.direct or self._held:
            self._held.append(parcel)
            self._dispatch_held()
        else:
            self._dispatch(parcel)

    def expect(self, steps: range) -> None:
        self._expected = steps.stop
        self._dispatch_held()

    def consumed(self, step: int) -> None:
        self._port.after(self._credit_flight, self._credit, step)

    def _dispatch_held(self) -> None:
        """A direct write has to wait until the receiver has said where its buffer is."""
        held = self._held
        while held and not (held[0].direct and held[0].end > self._expected):
            parcel = held.popleft()
            parcel.direct = parcel.direct and self._port.has_address(parcel)
            self._dispatch(parcel)

    def _dispatch(self, parcel: Parcel) -> None:
        route = self._route
        self._port.aim(parcel)
        stages = (route.shortcut,) if parcel.direct and route.shortcut else self._stages[parcel.protocol]
        then = partial(self._go_on, stages[1:]) if len(stages) > 1 else self._arrive
        messages = 1 if route.overheads or parcel.first_slice else 0  # without overheads, one for each chunk
        self._port.set_out(stages[0], parcel, then, messages)

    def _go_on(self, stages: tuple[Stage, ...], parcel: Parcel) -> None:
        if stages:
            self._port.move(stages[0], parcel.step, parcel.size, partial(self._go_on, stages[1:], parcel))
        else:
            self._arrive(parcel)

    def _arrive(self, parcel: Parcel) -> None:
        port = self._port
        port.land(parcel)
        if PROTOCOLS[parcel.protocol].fenced:
            port.after(self._fence, port.advance_tail, parcel.end)

    def _credit(self, step: int) -> None:
        self._port.free_slots(step)
        self._port.advance_head(step)

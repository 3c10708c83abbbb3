"""Connections without a proxy: both kernels reach the one FIFO, and write tail and head for each other."""

from collections import deque
from dataclasses import dataclass
from functools import partial

from ncclmini.protocols import PROTOCOLS
from ncclmini.transports.route import Itinerary, Parcel, Port, Stage, Way


@dataclass(frozen=True, kw_only=True)
class Route(Way):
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
    def __init__(self, route: Route, port: Port) -> None:
        self._route, self._port = route, port
        self._held: deque[Parcel] = deque()
        self._expected = 0

    def send(self, parcel: Parcel) -> None:
        parcel.direct &= self._route.shortcut is not None
        self._held.append(parcel)
        self._dispatch()

    def expect(self, steps: range) -> None:
        self._expected = steps.stop
        self._dispatch()

    def consumed(self, step: int) -> None:
        self._port.after(self._route.credit_us, partial(self._credit, step))

    def _dispatch(self) -> None:
        """A direct write has to wait until the receiver has said where its buffer is."""
        route, held = self._route, self._held
        while held and not (held[0].direct and held[0].end > self._expected):
            parcel = held.popleft()
            parcel.direct = parcel.direct and self._port.has_address(parcel)
            self._port.aim(parcel)
            stages = (
                (route.shortcut,) if parcel.direct and route.shortcut else route.stages_of(parcel.protocol)
            )
            onward = partial(self._arrive, parcel, stages[1:])
            self._port.set_out(stages[0], parcel, onward, route.overheads or parcel.first_slice)

    def _arrive(self, parcel: Parcel, further: tuple[Stage, ...]) -> None:
        if further:
            self._port.move(further[0], parcel.step, parcel.size, partial(self._arrive, parcel, further[1:]))
            return
        self._port.land(parcel)
        if PROTOCOLS[parcel.protocol].fenced:
            self._port.after(self._route.fence_us, partial(self._port.advance_tail, parcel.end))

    def _credit(self, step: int) -> None:
        self._port.free_slots(step)
        self._port.advance_head(step)

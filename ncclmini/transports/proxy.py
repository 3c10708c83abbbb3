"""Between nodes there is a FIFO at each end, and a CPU thread, the proxy, that drives the network for each.

Its counters chase one another, in slots (src/transport/net.cc in NCCL). A `Network` does the rest: Socket or IB.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from ncclmini.planning.chunks import SLOTS
from ncclmini.protocols import PROTOCOLS
from ncclmini.transports.route import Itinerary, Parcel, Port, Stage, Way


class Network(Protocol):
    def irecv(self, step: int, end: int) -> None:
        """The receiver offers these slots."""

    def isend(self, parcel: Parcel) -> bool:
        """False: not now, try again."""


class NetworkStages(Protocol):
    def open(self, proxies: "Proxies") -> Network: ...

    def itinerary(self, protocol: str, before: tuple[Stage, ...]) -> Itinerary:
        """The stages `before`, and then those from one proxy to the other."""


@dataclass(frozen=True)
class Places:
    """The kernels' own stages, which depend on where one protocol's two FIFOs are."""

    fill: Stage
    announce: Stage  # the proxy learns that the slot is full
    drain: Stage | None  # None: the receive FIFO is in the GPU's own memory


@dataclass(frozen=True, kw_only=True)
class ProxyRoute(Way):
    places: dict[str, Places]  # by protocol
    new_tail: Stage
    new_head: Stage
    network: NetworkStages

    def open(self, port: Port) -> "Proxies":
        return Proxies(self, port)

    def itinerary(self, protocol: str) -> Itinerary:
        places = self.places[protocol]
        so_far = self.network.itinerary(protocol, (places.fill, places.announce))
        after = (self.new_tail if PROTOCOLS[protocol].fenced else None, places.drain)
        return replace(
            so_far, stages=(*so_far.stages, *filter(None, after)), head_us=self.new_head.latency_us
        )


class InOrder:
    """Completions may come in any order, but a counter passes a parcel only when all before it are through."""

    def __init__(self, advance: Callable[[Parcel], None]) -> None:
        self._advance = advance
        self._through: dict[Parcel, bool] = {}

    def start(self, parcel: Parcel) -> None:
        self._through[parcel] = False

    def finish(self, parcel: Parcel) -> None:
        self._through[parcel] = True
        while self._through and self._through[first := next(iter(self._through))]:
            del self._through[first]
            self._advance(first)


class Proxies:
    """Both ends' proxies. The sender's has `transmitted` and `send_done`; the receiver's has the other three."""

    def __init__(self, route: ProxyRoute, port: Port) -> None:
        self.route, self.port = route, port
        self.transmitted = self.send_done = 0
        self.posted = self.received = self.recv_done = 0
        self._ready: deque[Parcel] = deque()
        self._wanted: deque[range] = deque()
        self._filling, self._sends = InOrder(self._ready.append), InOrder(self._advance_head)
        self._receives = InOrder(self._advance_tail)
        self._network = route.network.open(self)

    # The sending end

    def send(self, parcel: Parcel) -> None:
        parcel.direct = False
        self._filling.start(parcel)
        self.port.set_out(self.route.places[parcel.protocol].fill, parcel, self._announce)

    def _announce(self, parcel: Parcel) -> None:
        announce = self.route.places[parcel.protocol].announce
        self.port.move(
            announce, parcel.step, parcel.size if announce.links else 0, partial(self._filled, parcel)
        )

    def _filled(self, parcel: Parcel) -> None:
        self._filling.finish(parcel)
        self.transmit()

    def transmit(self) -> None:
        """Hand the network every full slot that it will take."""
        while self._ready and self._network.isend(self._ready[0]):
            parcel = self._ready.popleft()
            self.transmitted = parcel.end
            self._sends.start(parcel)
            self._receives.start(parcel)

    def sent(self, parcel: Parcel) -> None:
        """The network has finished with the send FIFO's slot."""
        self._sends.finish(parcel)

    def _advance_head(self, parcel: Parcel) -> None:
        self.send_done = parcel.end
        self.port.move(self.route.new_head, parcel.step, 0, partial(self.port.advance_head, parcel.end))

    # The receiving end

    def expect(self, steps: range) -> None:
        self._wanted.append(steps)
        self._post()

    def consumed(self, step: int) -> None:
        self.recv_done = step
        self.port.free_slots(step)
        self._post()

    def _post(self) -> None:
        """Offer the network every free slot that the kernel will want."""
        while self._wanted and (steps := self._wanted[0]).start + steps.step <= self.recv_done + SLOTS:
            self._wanted[0], self.posted = steps[1:], steps.start + steps.step
            if not self._wanted[0]:
                self._wanted.popleft()
            self._network.irecv(steps.start, self.posted)

    def deliver(self, parcel: Parcel) -> None:
        """The bytes are in the receive FIFO, and the proxy knows it."""
        if not self.route.places[parcel.protocol].drain:
            self.port.land(parcel)
        self.complete(parcel)

    def complete(self, parcel: Parcel) -> None:
        """The proxy takes the receive to be done, whether or not the bytes have landed."""
        self._receives.finish(parcel)

    def _advance_tail(self, parcel: Parcel) -> None:
        self.received = parcel.end
        if PROTOCOLS[parcel.protocol].fenced:
            self.port.move(self.route.new_tail, parcel.step, 0, partial(self._fetch, parcel))
        else:  # the kernel watches the flags
            self._fetch(parcel)

    def _fetch(self, parcel: Parcel) -> None:
        """From a FIFO in host memory, the bytes still have to cross to the GPU."""
        if drain := self.route.places[parcel.protocol].drain:
            self.port.move(drain, parcel.step, parcel.size, partial(self._hand_over, parcel, land=True))
        else:
            self._hand_over(parcel, land=False)

    def _hand_over(self, parcel: Parcel, *, land: bool) -> None:
        if land:
            self.port.land(parcel)
        if PROTOCOLS[parcel.protocol].fenced:
            self.port.advance_tail(parcel.end)

"""TCP sockets: the proxy copies each message into the operating system, and nobody answers (net_socket.cc in NCCL)."""

from collections import deque
from dataclasses import dataclass
from functools import partial

from ncclmini.planning.chunks import SLOTS
from ncclmini.transports.proxy import Proxies
from ncclmini.transports.route import Itinerary, Parcel, Stage

WINDOW = SLOTS  # how far TCP's buffers let the sender get ahead of the receiver's offers, in slots


@dataclass(frozen=True)
class SocketStages:
    write: Stage
    wire: Stage
    read: Stage

    def open(self, proxies: Proxies) -> "Socket":
        return Socket(self, proxies)

    def itinerary(self, protocol: str, before: tuple[Stage, ...]) -> Itinerary:
        write = len(before)
        stages = (*before, self.write, self.wire, self.read)
        return Itinerary(stages, gates={write: WINDOW, write + 2: 0}, sent_after=write + 1)


class Socket:
    def __init__(self, stages: SocketStages, proxies: Proxies) -> None:
        self._stages, self._proxies, self._port = stages, proxies, proxies.port
        self._buffered: deque[Parcel] = deque()  # arrived in the receiver's operating system

    def irecv(self, step: int, end: int) -> None:
        self._read()
        self._proxies.transmit()

    def isend(self, parcel: Parcel) -> bool:
        if parcel.end > self._proxies.posted + WINDOW:
            return False
        self._port.move(self._stages.write, parcel.step, parcel.size, partial(self._written, parcel))
        return True

    def _written(self, parcel: Parcel) -> None:
        self._proxies.sent(parcel)
        self._port.move(self._stages.wire, parcel.step, parcel.size, partial(self._arrived, parcel))

    def _arrived(self, parcel: Parcel) -> None:
        self._buffered.append(parcel)
        self._read()

    def _read(self) -> None:
        while self._buffered and self._buffered[0].end <= self._proxies.posted:
            parcel = self._buffered.popleft()
            self._port.aim(parcel)
            self._port.move(
                self._stages.read, parcel.step, parcel.size, partial(self._proxies.deliver, parcel)
            )

"""InfiniBand and RoCE: the receiver clears each message, and the NICs write it into its slot (net_ib.cc in NCCL)."""

from dataclasses import dataclass
from functools import partial
from itertools import cycle

from ncclmini.transports.proxy import Proxies
from ncclmini.transports.route import Itinerary, Parcel, Stage
from ncclmini.units import ceil_div, round_up

CTS_BYTES = 64


@dataclass(frozen=True)
class QueuePair:
    """A queue pair (QP) keeps its requests in order, on one path through the fabric. The writes are by protocol."""

    write: dict[str, Stage]
    write_with_immediate: dict[str, Stage]
    closing: Stage


@dataclass(frozen=True)
class VerbsStages:
    """`settle` is there if the NIC reports a write before it is in GPU memory. `flush` is the cure for that."""

    clear_to_send: Stage
    post: Stage
    queue_pairs: tuple[QueuePair, ...]
    split_on_queue_pairs: bool
    close_above: float  # under adaptive routing, larger writes may arrive out of order and need a closing one
    settle: Stage | None
    flush: Stage | None

    def open(self, proxies: Proxies) -> "Verbs":
        return Verbs(self, proxies)

    def itinerary(self, protocol: str, before: tuple[Stage, ...]) -> Itinerary:
        """Without a fabric all the QPs take the same path, so the first stands for them all."""
        post, flush = len(before), (self.flush,) if self.flush and protocol == "Simple" else ()
        return Itinerary(
            (*before, self.post, self.queue_pairs[0].write[protocol], *flush),
            self.clear_to_send.latency_us,
            gates={post: 0},
            sent_after=post + 2,
            needs_data=(post + 2,) if flush else (),
        )


class Verbs:
    def __init__(self, stages: VerbsStages, proxies: Proxies) -> None:
        self._stages, self._proxies, self._port = stages, proxies, proxies.port
        self._cleared = 0
        self._turns = cycle(stages.queue_pairs)
        self._writes_left: dict[Parcel, int] = {}

    def irecv(self, step: int, end: int) -> None:
        self._port.move(self._stages.clear_to_send, step, CTS_BYTES, partial(self._clear, end))

    def _clear(self, end: int) -> None:
        self._cleared = end
        self._proxies.transmit()

    def isend(self, parcel: Parcel) -> bool:
        if parcel.end > self._cleared:
            return False
        self._port.aim(parcel)
        self._port.move(self._stages.post, parcel.step, 0, partial(self._write, parcel))
        return True

    def _write(self, parcel: Parcel) -> None:
        """A message takes the next QP in turn, or is cut into a share for each."""
        stages, move = self._stages, self._port.move
        pairs = stages.queue_pairs if stages.split_on_queue_pairs else (next(self._turns),)
        share = round_up(ceil_div(parcel.size, len(pairs)), 128)  # so that no line of LL128 is cut in two
        self._writes_left[parcel] = len(pairs)
        written = partial(self._written, parcel)
        for index, pair in enumerate(pairs):
            size = max(0, min(share, parcel.size - index * share))
            if parcel.size > stages.close_above:
                move(pair.write[parcel.protocol], parcel.step, size, _nothing)
                move(pair.closing, parcel.step, 0, written)
            else:
                move(pair.write_with_immediate[parcel.protocol], parcel.step, size, written)

    def _written(self, parcel: Parcel) -> None:
        """The immediate value raises a completion at the receiver."""
        self._writes_left[parcel] -= 1
        if self._writes_left[parcel]:
            return
        del self._writes_left[parcel]
        stages, proxies = self._stages, self._proxies
        proxies.sent(parcel)
        has_no_flags = parcel.size and parcel.protocol == "Simple"  # flags vouch for themselves
        if not (has_no_flags and (stages.settle or stages.flush)):
            proxies.deliver(parcel)
            return
        if stages.settle:
            self._port.move(stages.settle, parcel.step, 0, partial(self._port.land, parcel))
        else:
            self._port.land(parcel)
        if stages.flush:
            self._port.move(stages.flush, parcel.step, 0, partial(proxies.complete, parcel))
        else:
            proxies.complete(parcel)


def _nothing() -> None:
    """A plain RDMA_WRITE raises no completion at the receiver."""

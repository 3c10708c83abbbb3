"""A connection in motion. The kernels use one side of it, and the transport's carrier the other."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from ncclmini.engine.clock import Clock
from ncclmini.engine.history import Transfer
from ncclmini.engine.links import Leg, Queues
from ncclmini.engine.trace import Ends, Trace
from ncclmini.planning.chunks import SLOTS
from ncclmini.protocols import PROTOCOLS
from ncclmini.protocols.fifo import Bytes, Connection, torn
from ncclmini.transports.route import RECEIVER, SENDER, Parcel, Stage, Then, Way
from ncclmini.units import round_up


class Pipe(Connection):
    def __init__(
        self,
        ends: Ends,
        way: Way,
        slot_sizes: Mapping[str, int],
        clock: Clock,
        queues: Queues,
        trace: Trace,
        slowdown: float = 1.0,
        matched: bool = False,
    ) -> None:
        """`matched` promises that the receiver will ask for just the sizes that are sent."""
        super().__init__(slot_sizes)
        self.ends, self.transport = ends, way.transport
        # A team that finds no data, or no room, leaves word here, instead of spinning as a GPU would.
        self.wake_receiver: Callable[[], None] | None = None
        self.wake_sender: Callable[[], None] | None = None
        # Set where the receiver's proxy posts a buffer of just the size asked for, and fails if more arrives.
        self.on_overflow: Callable[[int, int], None] | None = None
        self.after = clock.after
        self._way, self._clock, self._queues, self._slowdown = way, clock, queues, slowdown
        self._trace, self._note_hop = trace, trace.hop_journal.note
        self._note = trace.open_connection(ends, slot_sizes, way.transport).extend
        self._legs: dict[Stage, Leg] = {}
        self._landed: list[Transfer | None] = [None] * SLOTS  # the latest in each slot
        self._addresses: dict[int, Bytes] = {}  # by step: where in a registered output a slice belongs
        self._copies = {protocol: _local_stages(*way.local_copies(protocol)) for protocol in slot_sizes}
        self._tears = way.atomic_bytes < 128  # a line of LL128, the largest store that any protocol relies on
        # Bytes that have been read are kept only if they could be read again by mistake. Old flags hide them,
        # unless a line tears. Simple has no flags, so it needs the right size, and a tail that never comes early.
        self._keeps = {
            protocol: self._tears or (PROTOCOLS[protocol].fenced and not (matched and way.tail_follows_data))
            for protocol in slot_sizes
        }
        self._carrier = way.open(self)

    # For the kernels

    def send(
        self,
        protocol: str,
        payload: Bytes,
        slots: int,
        chunk: int,
        first_slice: bool,
        registered: bool,
        writing: int,
    ) -> None:
        """Fill the next slots. The caller has checked that there is room, and does not wait for the wire."""
        wire, step, now = PROTOCOLS[protocol].write(self, payload), self.send_step, self._clock.now
        ends, size, wire_size = self.ends, payload.size, wire.size
        transfer = Transfer(
            ends.sender, ends.receiver, ends.channel, protocol, step, slots, chunk, size, wire_size, now, now
        )
        end = self.send_step = step + slots
        self._trace.add_transfer(transfer, wire)
        cost = wire_size if self._way.overheads else size
        self._carrier.send(
            Parcel(protocol, step, end, wire, cost, first_slice, registered, transfer, writing)
        )

    def expect(self, slices: int, slots: int, addresses: Sequence[Bytes | None] = ()) -> None:
        """The receiver will want so many slices. If its output is registered, it says where each belongs."""
        steps = range(self.recv_step, self.recv_step + slices * slots, slots)
        self._addresses = {
            step: place for step, place in zip(steps, addresses, strict=False) if place is not None
        }
        self._carrier.expect(steps)

    def poll(self, protocol: str, size: int, slots: int) -> Bytes | None:
        """The next `size` bytes, or None if they are not there yet."""
        landed = self._landed[self.recv_step % SLOTS]
        if not landed or landed.step != self.recv_step:
            # Flags cannot be right before their slice has landed, so spare the look. A tail can come too early.
            may_pass = self.tail > self.recv_step if PROTOCOLS[protocol].fenced else not size
            return PROTOCOLS[protocol].poll(self, size, slots) if may_pass else None
        payload = PROTOCOLS[protocol].poll(self, size, slots)
        if payload is None:
            return None
        if self.on_overflow and landed.payload_size > size:
            self.on_overflow(landed.payload_size, size)
            return None
        return self._addresses.get(self.recv_step, payload) if landed.direct else payload

    def release(self, slots: int) -> None:
        """The receiver has read the next slots: send the credit for them."""
        step = self.recv_step
        landed = self._landed[step % SLOTS]
        if landed and landed.step == step and not landed.direct:
            if last_copy := self._copies[landed.protocol].last:
                self._note_local(last_copy, landed)
            if not self._keeps[landed.protocol]:
                self.fifos[landed.protocol].forget(step, landed.wire_size)
        step = self.recv_step = step + slots
        self._note((self._clock.now, "read", step))
        self._carrier.consumed(step)

    def align_sender(self, slots_per_chunk: int) -> None:
        """Both ends start a call at a multiple of the chunk, so that no slice wraps round the FIFO's end."""
        self.send_step = round_up(self.send_step, slots_per_chunk)

    def align_receiver(self, slots_per_chunk: int) -> None:
        if skipped := -self.recv_step % slots_per_chunk:
            self.release(skipped)

    # For the carrier: see transports.route.Port

    def move(self, stage: Stage, step: int, size: int, then: Then, messages: int = 1) -> None:
        leg = self._legs.get(stage) or self._new_leg(stage)
        leg.cross(size, messages, 0, self._moved, stage, step, size, self._clock.now, then)

    def set_out(
        self, stage: Stage, parcel: Parcel, then: Callable[[Parcel], object], messages: int = 1
    ) -> None:
        leg = self._legs.get(stage) or self._new_leg(stage)
        leg.cross(parcel.size, messages, parcel.writing, self._came_out, stage, parcel, self._clock.now, then)

    def aim(self, parcel: Parcel) -> None:
        parcel.record.direct = parcel.direct
        if not parcel.direct and (first_copy := self._copies[parcel.protocol].first):
            self._note_local(first_copy, parcel.record)
        self._note((self._clock.now, "send", parcel.record))

    def has_address(self, parcel: Parcel) -> bool:
        return parcel.step in self._addresses and self._addresses[parcel.step].size == parcel.wire.size

    def land(self, parcel: Parcel) -> None:
        fifo, step, wire, transfer = self.fifos[parcel.protocol], parcel.step, parcel.wire, parcel.record
        now = transfer.arrival_ps = self._clock.now
        self._landed[step % SLOTS] = transfer
        if self._tears and self._way.atomic_bytes < wire.size:
            # The receiver looks, every time, just when half of the pieces are there.
            fifo.store(step, torn(fifo.load(step, wire.size), wire, self._way.atomic_bytes))
            transfer.torn_at = self._way.atomic_bytes
            self._note((now, "tear", transfer))
            self._tell_receiver()
        if parcel.direct and self.has_address(parcel):
            self._addresses[step][:] = wire
        else:
            fifo.store(step, wire)
        self._note((now, "land", transfer))
        if not PROTOCOLS[parcel.protocol].fenced:
            self._tell_receiver()

    def advance_tail(self, tail: int) -> None:
        self._note((self._clock.now, "tail", tail))
        self.tail = tail
        self._tell_receiver()

    def free_slots(self, head: int) -> None:
        self._note((self._clock.now, "head", head))

    def advance_head(self, head: int) -> None:
        self.head = head
        if wake := self.wake_sender:
            self.wake_sender = None
            wake()

    def _new_leg(self, stage: Stage) -> Leg:
        leg = self._legs[stage] = self._queues.leg(stage, self._slowdown)
        return leg

    def _moved(self, start: int, stage: Stage, step: int, size: int, asked: int, then: Then) -> None:
        self._note_hop((self.ends, stage, step, size, asked, start, self._clock.now))
        then()

    def _came_out(
        self, start: int, stage: Stage, parcel: Parcel, asked: int, then: Callable[[Parcel], object]
    ) -> None:
        parcel.record.start_ps = start
        self._note_hop((self.ends, stage, parcel.step, parcel.size, asked, start, self._clock.now))
        then(parcel)

    def _note_local(self, stage: Stage, transfer: Transfer) -> None:
        now = self._clock.now
        self._note_hop((self.ends, stage, transfer.step, transfer.wire_size, now, now, now))

    def _tell_receiver(self) -> None:
        if wake := self.wake_receiver:
            self.wake_receiver = None
            wake()


class _LocalCopies(NamedTuple):
    """The sender's write and the receiver's read of a FIFO in its own memory, where they have a name."""

    first: Stage | None
    last: Stage | None


@cache
def _local_stages(first: str, last: str) -> _LocalCopies:
    return _LocalCopies(
        Stage(first, target=SENDER) if first else None, Stage(last, source=RECEIVER) if last else None
    )

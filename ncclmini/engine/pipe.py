"""A connection in motion. The kernels use one side of it, and the transport's carrier the other."""

from collections.abc import Callable, Mapping, Sequence

from ncclmini.engine.clock import Clock
from ncclmini.engine.history import FifoEvent, Transfer
from ncclmini.engine.links import Leg, Queues
from ncclmini.engine.trace import Ends, Hop, Trace
from ncclmini.planning.chunks import SLOTS
from ncclmini.protocols import PROTOCOLS
from ncclmini.protocols.fifo import Bytes, Connection, torn
from ncclmini.transports.route import RECEIVER, SENDER, Parcel, Stage, Then, Way
from ncclmini.units import round_up, to_ps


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
    ) -> None:
        super().__init__(slot_sizes)
        self.ends, self.transport = ends, way.transport
        # A team that finds no data, or no room, leaves word here, instead of spinning as a GPU would.
        self.wake_receiver: Callable[[], None] | None = None
        self.wake_sender: Callable[[], None] | None = None
        # Set where the receiver's proxy posts a buffer of just the size asked for, and fails if more arrives.
        self.on_overflow: Callable[[int, int], None] | None = None
        self._way, self._clock, self._queues, self._trace, self._slowdown = (
            way,
            clock,
            queues,
            trace,
            slowdown,
        )
        self._log = trace.open_connection(ends, slot_sizes, way.transport)
        self._legs: dict[Stage, Leg] = {}
        self._landed: list[Transfer | None] = [None] * SLOTS
        self._addresses: dict[int, Bytes] = {}  # by step: where in a registered output a slice belongs
        self._freed = 0
        copies = {protocol: way.local_copies(protocol) for protocol in slot_sizes}
        self._first_copy = {protocol: Stage(first, target=SENDER) for protocol, (first, _) in copies.items()}
        self._last_copy = {protocol: Stage(last, source=RECEIVER) for protocol, (_, last) in copies.items()}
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
        transfer = Transfer(*self.ends[:3], protocol, step, slots, chunk, payload.size, wire.size, now, now)
        self.send_step += slots
        self._trace.add_transfer(transfer, wire)
        size = wire.size if self._way.overheads else payload.size
        self._carrier.send(
            Parcel(protocol, step, slots, wire, size, first_slice, registered, transfer, writing)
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
        payload = PROTOCOLS[protocol].poll(self, size, slots)
        if payload is None or not (landed := self._due()):
            return payload
        if self.on_overflow and landed.payload_size > size:
            self.on_overflow(landed.payload_size, size)
            return None
        return self._addresses.get(self.recv_step, payload) if landed.direct else payload

    def release(self, slots: int) -> None:
        """The receiver has read the next slots: send the credit for them."""
        if (landed := self._due()) and not landed.direct:
            self._note_local(self._last_copy[landed.protocol], landed)
        self._log.append(FifoEvent(self._clock.now, "read", self.recv_step, slots))
        self.recv_step += slots
        self._carrier.consumed(self.recv_step)

    def align_sender(self, slots_per_chunk: int) -> None:
        """Both ends start a call at a multiple of the chunk, so that no slice wraps round the FIFO's end."""
        self.send_step = round_up(self.send_step, slots_per_chunk)

    def align_receiver(self, slots_per_chunk: int) -> None:
        if skipped := -self.recv_step % slots_per_chunk:
            self.release(skipped)

    # For the carrier: see transports.route.Port

    def move(self, stage: Stage, step: int, size: int, then: Then, messages: int = 1) -> None:
        self._leg(stage).cross(
            size, messages, 0, self._crossed, stage, step, size, self._clock.now, then, None
        )

    def set_out(self, stage: Stage, parcel: Parcel, then: Then, messages: int = 1) -> None:
        hop = stage, parcel.step, parcel.size, self._clock.now
        self._leg(stage).cross(
            parcel.size, messages, parcel.writing, self._crossed, *hop, then, parcel.record
        )

    def after(self, time_us: float, then: Then) -> None:
        self._clock.after(to_ps(time_us), then)

    def aim(self, parcel: Parcel) -> None:
        parcel.record.direct = parcel.direct
        if not parcel.direct:
            self._note_local(self._first_copy[parcel.protocol], parcel.record)
        self._log.append(FifoEvent(self._clock.now, "send", parcel.step, parcel.slots, parcel.record))

    def has_address(self, parcel: Parcel) -> bool:
        return parcel.step in self._addresses and self._addresses[parcel.step].size == parcel.wire.size

    def land(self, parcel: Parcel) -> None:
        fifo, step, wire, transfer = self.fifos[parcel.protocol], parcel.step, parcel.wire, parcel.record
        now = transfer.arrival_ps = self._clock.now
        self._landed[step % SLOTS] = transfer
        if self._way.atomic_bytes < min(128, wire.size):
            # The receiver looks, every time, just when half of the pieces are there.
            fifo.store(step, torn(fifo.load(step, wire.size), wire, self._way.atomic_bytes))
            transfer.torn_at = self._way.atomic_bytes
            self._log.append(FifoEvent(now, "tear", step, parcel.slots, transfer))
            self._tell_receiver()
        if parcel.direct and self.has_address(parcel):
            self._addresses[step][:] = wire
        else:
            fifo.store(step, wire)
        self._log.append(FifoEvent(now, "land", step, parcel.slots, transfer))
        if not PROTOCOLS[parcel.protocol].fenced:
            self._tell_receiver()

    def advance_tail(self, tail: int) -> None:
        self._log.append(FifoEvent(self._clock.now, "tail", self.tail, tail - self.tail))
        self.tail = tail
        self._tell_receiver()

    def free_slots(self, head: int) -> None:
        self._log.append(FifoEvent(self._clock.now, "head", self._freed, head - self._freed))
        self._freed = head

    def advance_head(self, head: int) -> None:
        self.head = head
        if wake := self.wake_sender:
            self.wake_sender = None
            wake()

    def _leg(self, stage: Stage) -> Leg:
        if stage not in self._legs:
            self._legs[stage] = self._queues.leg(stage, self._slowdown)
        return self._legs[stage]

    def _crossed(
        self, start: int, stage: Stage, step: int, size: int, asked: int, then: Then, begun: Transfer | None
    ) -> None:
        if begun:
            begun.start_ps = start
        self._trace.hops.append(Hop(self.ends, stage, step, size, asked, start, self._clock.now))
        then()

    def _due(self) -> Transfer | None:
        """The slice that the receiver reads next, if it has landed."""
        landed = self._landed[self.recv_step % SLOTS]
        return landed if landed and landed.step == self.recv_step else None

    def _note_local(self, stage: Stage, transfer: Transfer) -> None:
        if stage.name:
            now = self._clock.now
            self._trace.hops.append(Hop(self.ends, stage, transfer.step, transfer.wire_size, now, now, now))

    def _tell_receiver(self) -> None:
        if wake := self.wake_receiver:
            self.wake_receiver = None
            wake()

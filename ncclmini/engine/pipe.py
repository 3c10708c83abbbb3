"""A connection in motion: carries slots along its route, and tail and head after them, on the clock."""

from collections.abc import Callable, Mapping

from ncclmini.engine.clock import Clock
from ncclmini.engine.history import FifoEvent, Transfer
from ncclmini.engine.links import Leg, LinkQueue
from ncclmini.engine.trace import Ends, Trace
from ncclmini.planning.chunks import SLOTS
from ncclmini.protocols import PROTOCOLS
from ncclmini.protocols.fifo import Bytes, Connection, torn
from ncclmini.transports.route import Route
from ncclmini.units import round_up, to_ps


class Pipe(Connection):
    def __init__(
        self,
        ends: Ends,
        route: Route,
        slot_sizes: Mapping[str, int],
        clock: Clock,
        queues: dict[str, LinkQueue],
        trace: Trace,
    ) -> None:
        super().__init__(slot_sizes)
        self.ends = ends
        # A team that finds no data, or no room, leaves word here, instead of spinning as a GPU would.
        self.wake_receiver: Callable[[], None] | None = None
        self.wake_sender: Callable[[], None] | None = None
        # Set where the receiver's proxy posts a buffer of just the size asked for, and fails if more arrives.
        self.on_overflow: Callable[[int, int], None] | None = None
        self.transport = route.transport
        self._sizes = [0] * SLOTS
        self._clock, self._trace = clock, trace
        self._log = trace.open_connection(ends, slot_sizes)
        self._legs = [Leg(stage, queues, route.slowdown) for stage in route.stages]
        self._fence, self._credit = to_ps(route.fence_us), to_ps(route.credit_us)
        self._overheads, self._atomic_bytes = route.overheads, route.atomic_bytes

    def send(self, protocol: str, payload: Bytes, slots: int, chunk: int, first_slice: bool) -> None:
        """Fill the next slots. The caller has checked that there is room, and does not wait for the wire."""
        wire = PROTOCOLS[protocol].write(self, payload)
        now = self._clock.now
        transfer = Transfer(
            *self.ends[:3], protocol, self.send_step, slots, chunk, payload.size, wire.size, now
        )
        self._sizes[self.send_step % SLOTS] = payload.size
        self.send_step += slots
        self._trace.add_transfer(transfer, wire)
        self._log.append(FifoEvent(now, "send", transfer.step, slots, transfer))
        self._travel(transfer, wire, 0, self._overheads or first_slice)

    def poll(self, protocol: str, size: int, slots: int) -> Bytes | None:
        """The next `size` bytes, or None if they are not there yet."""
        payload = PROTOCOLS[protocol].poll(self, size, slots)
        if self.on_overflow and payload is not None and (sent := self._sizes[self.recv_step % SLOTS]) > size:
            self.on_overflow(sent, size)
            return None
        return payload

    def release(self, slots: int) -> None:
        """The receiver has read the next slots: send the credit for them."""
        self._log.append(FifoEvent(self._clock.now, "read", self.recv_step, slots))
        self.recv_step += slots
        self._clock.after(self._credit, self._advance_head, self.recv_step)

    def align_sender(self, slots_per_chunk: int) -> None:
        """Both ends start a call at a multiple of the chunk, so that no slice wraps round the FIFO's end."""
        self.send_step = round_up(self.send_step, slots_per_chunk)

    def align_receiver(self, slots_per_chunk: int) -> None:
        if skipped := -self.recv_step % slots_per_chunk:
            self.release(skipped)

    def _travel(self, transfer: Transfer, wire: Bytes, leg: int, new_message: bool) -> None:
        now = self._clock.now
        size = wire.size if self._overheads else transfer.payload_size
        start, arrival = self._legs[leg].book(now, size, new_message)
        if leg == 0:
            transfer.start_ps = start
        if leg + 1 < len(self._legs):
            self._clock.after(arrival - now, self._travel, transfer, wire, leg + 1, new_message)
        else:
            self._clock.after(arrival - now, self._land, transfer, wire)

    def _land(self, transfer: Transfer, wire: Bytes) -> None:
        fifo, step, now = self.fifos[transfer.protocol], transfer.step, self._clock.now
        transfer.arrival_ps = now
        if self._atomic_bytes < min(128, wire.size):
            # The worst case, every time: the receiver looks just when half of the pieces are there.
            fifo.store(step, torn(fifo.load(step, wire.size), wire, self._atomic_bytes))
            transfer.torn_at = self._atomic_bytes
            self._log.append(FifoEvent(now, "tear", step, transfer.slots, transfer))
            self._tell_receiver()
        fifo.store(step, wire)
        self._log.append(FifoEvent(now, "land", step, transfer.slots, transfer))
        if PROTOCOLS[transfer.protocol].fenced:
            self._clock.after(self._fence, self._advance_tail, step + transfer.slots)
        else:
            self._tell_receiver()

    def _advance_tail(self, tail: int) -> None:
        self._log.append(FifoEvent(self._clock.now, "tail", self.tail, tail - self.tail))
        self.tail = tail
        self._tell_receiver()

    def _advance_head(self, head: int) -> None:
        self._log.append(FifoEvent(self._clock.now, "head", self.head, head - self.head))
        self.head = head
        if wake := self.wake_sender:
            self.wake_sender = None
            wake()

    def _tell_receiver(self) -> None:
        if wake := self.wake_receiver:
            self.wake_receiver = None
            wake()

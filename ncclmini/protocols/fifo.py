"""A one-way connection: for each protocol a FIFO of eight slots, and the counters that guard them."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ncclmini.planning.chunks import SLOTS

Bytes = NDArray[np.uint8]
BYTE = np.dtype(np.uint8)
NO_BYTES = np.empty(0, BYTE)  # one for all the empty slices, of which a large ring has millions


class Fifo:
    """Memory that starts as zeros and keeps whatever was last stored at each address, as real memory does.

    It holds on to the arrays stored in it instead of copying them, so an unused FIFO costs nothing.
    """

    def __init__(self, slot_size: int) -> None:
        self.slot_size = slot_size
        self._stores: dict[tuple[int, int], Bytes] = {}  # by start and stop; oldest first

    def store(self, step: int, data: Bytes) -> None:
        start = step % SLOTS * self.slot_size
        stop = start + data.size
        if start == stop:
            return
        # Let go of what this store hides. Mostly that is the last lap's, in just the same place.
        if self._stores.pop((start, stop), None) is None and self._stores:
            self._stores = {at: old for at, old in self._stores.items() if at[0] < start or at[1] > stop}
        self._stores[start, stop] = data

    def load(self, step: int, size: int) -> Bytes:
        """`size` bytes from the start of the slot of `step`."""
        start = step % SLOTS * self.slot_size
        stop = start + size
        if not size:
            return NO_BYTES
        for first, last in reversed(self._stores):
            if first == start and last == stop:
                return self._stores[first, last]
            if first < stop and last > start:
                break
        memory = np.zeros(size, np.uint8)
        for (first, last), data in self._stores.items():
            if (low := max(first, start)) < (high := min(last, stop)):
                memory[low - start : high - start] = data[low - first : high - first]
        return memory

    def forget(self, step: int, size: int) -> None:
        """Let go of a store that nobody will look at again."""
        start = step % SLOTS * self.slot_size
        self._stores.pop((start, start + size), None)


class Connection:
    """All four counters count slots since the communicator was made, whatever the protocol or the call.

    `tail` is how many the receiver knows to be filled, and `head` how many the sender knows to be consumed.
    Each has one writer, at the other end, and so lags behind the `send_step` or `recv_step` that it reports.
    """

    def __init__(self, slot_sizes: Mapping[str, int]) -> None:
        self.fifos = {protocol: Fifo(size) for protocol, size in slot_sizes.items()}
        self.send_step = self.recv_step = 0
        self.tail = self.head = 0

    def has_room(self, slots: int) -> bool:
        return self.head + SLOTS >= self.send_step + slots


def padded(payload: Bytes, multiple: int) -> Bytes:
    """The payload, with zeros added to fill its last line."""
    missing = -payload.size % multiple
    return np.concatenate([payload, np.zeros(missing, np.uint8)]) if missing else payload


def torn(old: Bytes, new: Bytes, atomic_bytes: int) -> Bytes:
    """What memory holds midway through a store that arrives out of order: every second piece has overtaken."""
    arrived = np.arange(new.size) // atomic_bytes % 2 == 1
    return np.where(arrived, new, old)

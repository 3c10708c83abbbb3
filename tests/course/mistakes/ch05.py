"""Wrong answers to chapter 05, each with words that its feedback must contain."""

import numpy as np


class Fifo:
    """Right, until a subclass changes it."""

    spare = 0

    def __init__(self, size):
        self.size, self.slots, self.head, self.tail = size, [None] * size, 0, 0

    def push(self, message):
        if self.tail - self.head >= self.size - self.spare:
            return False
        self.slots[self.tail % self.size] = message
        self.tail += 1
        return True

    def pop(self):
        if self.head == self.tail:
            return None
        self.head += 1
        return self.slots[(self.head - 1) % self.size]


class Overwrites(Fifo):
    spare = -1


class WastesASlot(Fifo):
    spare = 1


class WrapsItsTail(Fifo):
    def push(self, message):
        pushed = super().push(message)
        self.tail %= self.size
        return pushed


def flag_protocol(
    run, per_line, dtype, offset=1, arrived=lambda flags, flag: (flags == flag).all(), trim=True
):
    """A protocol with a flag after every `run` words. Right, until an optional argument changes it."""

    class Protocol:
        def pack(self, data, step):
            rows = np.pad(data, (0, -data.size % per_line)).reshape(-1, run)
            return np.insert(rows, run, step + offset, axis=1).ravel().astype(dtype)

        def poll(self, slot, step, count):
            rows = slot.reshape(-1, run + 1)[: (count + -count % per_line) // run if trim else None]
            return rows[:, :run].ravel()[:count] if arrived(rows[:, run], step + offset) else None

    return Protocol


def flag_mistakes(run, per_line, dtype):
    return [
        (flag_protocol(run, per_line, dtype, offset=0), "step + 1"),
        (flag_protocol(run, per_line, dtype, arrived=lambda flags, flag: flags[-1] == flag), "any order"),
        (flag_protocol(run, per_line, dtype, arrived=lambda flags, flag: flags.all()), "left over"),
        (flag_protocol(run, per_line, dtype, trim=False), "lines beyond"),
        (flag_protocol(run, per_line, np.int64), f"array of {dtype.__name__}"),
    ]


MISTAKES = {
    "place_the_fence": [
        (["data A", "fence", "ready A", "data B", "fence", "ready B"], "budget is 1"),
        (["data A", "fence", "ready A", "data B", "ready B"], "'ready B' can land before"),
        (["ready A", "ready B", "fence", "data A", "data B"], "'ready A' can land before"),
        (["data A", "fence", "ready A"], "exactly once"),
    ],
    "slot_fifo": [(Overwrites, "is full"), (WastesASlot, "free slot"), (WrapsItsTail, "never wraps")],
    "ll_protocol": [
        *flag_mistakes(1, 2, np.uint32),
        (flag_protocol(1, 1, np.uint32), "whole lines"),
        (flag_protocol(1, 2, np.uint32, arrived=lambda flags, flag: (flags >= flag).all()), "wrapped round"),
        (flag_protocol(1, 2, np.uint32, arrived=lambda flags, flag: flags[0] == flag), "[101, 1, 0, 0]"),
    ],
    "ll128_protocol": flag_mistakes(15, 15, np.uint64),
    "flag_crossover": [
        (lambda latency, bandwidth, share: 2 * latency * bandwidth / (1 / share - 1), "1,000 bytes"),
        (lambda latency, bandwidth, share: 3000 * latency * bandwidth / (1 / share - 1), "not all three"),
        (lambda latency, bandwidth, share: 2000 * latency * bandwidth, "share of 1/2"),
        (lambda latency, bandwidth, share: 2000 * latency * bandwidth / (1 - share), "only the data"),
    ],
    "words_at_risk": [
        (lambda line, atomic_bytes: line[: -atomic_bytes // 4].count("D"), "not only the last"),
        (lambda line, atomic_bytes: line.count("D"), "cannot arrive later"),
    ],
}

"""A ring AllReduce in SimPy: the baseline of `engine.py`, as lean as we could make it.

It has the engine's ranks, channels, steps, slices, FIFO credits, ports and data, and gives the same time and sums.
It has no planner, schedule, protocol, trace or hang report, and knows only this one algorithm.
"""

from collections.abc import Generator
from typing import Any

import numpy as np
import simpy
from numpy.typing import NDArray

Array = NDArray[np.float32]
Process = Generator[simpy.Event, Any, None]

SLICES_PER_CHUNK, SLICES_PER_FIFO = 2, 4
ALPHA_PS, PS_PER_BYTE = 1_000_000, 10  # those of Cluster.ideal


class Connection:
    def __init__(self, env: simpy.Environment, port: simpy.Resource) -> None:
        self.credits = simpy.Container(env, init=SLICES_PER_FIFO)
        self.sent, self.arrived = simpy.Store(env), simpy.Store(env)
        env.process(self._carry(env, port))

    def _carry(self, env: simpy.Environment, port: simpy.Resource) -> Process:
        """One process for all the messages, which is cheaper than one for each."""
        while True:
            value, alpha = yield self.sent.get()
            with port.request() as turn:
                yield turn
                yield env.timeout(alpha + value.nbytes * PS_PER_BYTE)
            self.arrived.put(value)


def kernel(
    me: int, ranks: int, source: Array, target: Array, chunk: int, left: Connection, right: Connection
) -> Process:
    last, length = 2 * ranks - 2, chunk // SLICES_PER_CHUNK
    for loop in range(0, source.size, ranks * chunk):
        for step in range(last + 1):
            first = loop + (me - 1 - step) % ranks * chunk
            for start in range(first, first + chunk, length):
                if step < last:
                    yield right.credits.get(1)
                value = (yield left.arrived.get()) if step else source[start : start + length]
                if 0 < step < ranks:
                    value = source[start : start + length] + value
                if step >= ranks - 1:
                    target[start : start + length] = value
                if step < last:
                    right.sent.put((value, ALPHA_PS if start == first else 0))
                if step:
                    left.credits.put(1)


def all_reduce(inputs: list[Array], channels: int, chunk: int) -> tuple[list[Array], float]:
    """The outputs, and the simulated time in µs. The inputs must be a whole number of loops on each channel."""
    env, ranks = simpy.Environment(), len(inputs)
    outputs = [np.empty_like(array) for array in inputs]
    # In a ring, a rank's outgoing port and the next one's incoming port are always busy together.
    ports = [simpy.Resource(env) for _ in range(ranks)]
    for channel in range(channels):
        connections = [Connection(env, port) for port in ports]
        for me in range(ranks):
            source, target = (arrays[me].reshape(channels, -1)[channel] for arrays in (inputs, outputs))
            env.process(kernel(me, ranks, source, target, chunk, connections[me - 1], connections[me]))
    env.run()
    return outputs, env.now / 1e6

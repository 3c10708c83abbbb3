"""The simulated world of one run: a clock, the links' queues, the streams, and the trace."""

from collections.abc import Mapping

import numpy as np

from ncclmini.engine.clock import Clock
from ncclmini.engine.hang import explain_hang
from ncclmini.engine.links import LinkQueue
from ncclmini.engine.pipe import Pipe
from ncclmini.engine.stream import Stream
from ncclmini.engine.trace import Ends, Trace
from ncclmini.transports.route import Route


class Engine:
    def __init__(self, keep_slots: bool = False) -> None:
        self.clock = Clock()
        self.trace = Trace(keep_slots)
        self._queues: dict[str, LinkQueue] = {}
        self._streams: list[Stream] = []

    def new_stream(self) -> Stream:
        self._streams.append(Stream(self.clock, self.trace))
        return self._streams[-1]

    def new_pipe(self, ends: Ends, route: Route, slot_sizes: Mapping[str, int]) -> Pipe:
        return Pipe(ends, route, slot_sizes, self.clock, self._queues, self.trace)

    def run(self) -> None:
        """Run until nothing is left to happen. If a kernel is unfinished then, it never will be."""
        with np.errstate(all="ignore"):  # a GPU overflows and makes NaNs without a word
            self.clock.run()
        if stuck := [stream.kernels[0] for stream in self._streams if stream.kernels]:
            raise explain_hang(stuck)

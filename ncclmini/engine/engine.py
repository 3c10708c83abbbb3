"""The simulated hardware of one run: a clock, the queues of links and GPUs, the unfinished tasks, and the trace."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ncclmini.engine.clock import Clock
from ncclmini.engine.links import Queues
from ncclmini.engine.pipe import Pipe
from ncclmini.engine.trace import Ends, Trace
from ncclmini.transports.costs import Costs
from ncclmini.transports.route import Way

if TYPE_CHECKING:
    from ncclmini.engine.gpu import GpuTask
    from ncclmini.engine.tasks import Task


class Engine:
    def __init__(
        self, keep_slots: bool = False, max_kernels: int | None = None, costs: Costs | None = None
    ) -> None:
        self.costs = costs
        self.clock = Clock()
        self.trace = Trace(keep_slots)
        self.max_kernels = max_kernels
        self.unfinished: dict[Task, None] = {}  # a set that keeps its order
        self.gpu_queues: dict[int, list[GpuTask]] = {}
        self.locks_free_at: dict[int, int] = {}
        self._queues = Queues(self.clock)

    def new_pipe(self, ends: Ends, way: Way, slot_sizes: Mapping[str, int], slowdown: float) -> Pipe:
        return Pipe(ends, way, slot_sizes, self.clock, self._queues, self.trace, slowdown)

    def run(self) -> None:
        """Run until nothing is left to happen. A task that is unfinished then never will be."""
        with np.errstate(all="ignore"):  # a GPU overflows and makes NaNs without a word
            self.clock.run()

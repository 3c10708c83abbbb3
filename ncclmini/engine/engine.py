"""The simulated hardware of one run: a clock, the queues of links and GPUs, the unfinished tasks, and the trace."""

from collections.abc import Callable, Mapping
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
    """`matched` promises that every receive has the size of its send, which lets the FIFOs save memory."""

    def __init__(
        self,
        keep_slots: bool = False,
        max_kernels: int | None = None,
        costs: Costs | None = None,
        matched: bool = False,
    ) -> None:
        self.costs, self._matched = costs, matched
        self.clock = Clock()
        self.trace = Trace(keep_slots)
        self.max_kernels = max_kernels
        self.unfinished: dict[Task, None] = {}  # a set that keeps its order
        self.gpu_queues: dict[int, list[GpuTask]] = {}
        self.locks_free_at: dict[int, int] = {}  # by node: see `Pause`
        self._queues = Queues(self.clock)

    def new_pipe(self, ends: Ends, way: Way, slot_sizes: Mapping[str, int], slowdown: float) -> Pipe:
        return Pipe(ends, way, slot_sizes, self.clock, self._queues, self.trace, slowdown, self._matched)

    def run(self, advance: Callable[[int], object] = lambda steps: None) -> None:
        """Run until nothing is left to happen. A task that is unfinished then never will be.

        Now and then `advance` hears how many more steps are done.
        """
        reported = 0

        def report() -> None:
            nonlocal reported
            advance(len(self.trace.step_journal) - reported)
            reported = len(self.trace.step_journal)

        with np.errstate(all="ignore"):  # a GPU overflows and makes NaNs without a word
            self.clock.run(report)

"""A stream is a GPU's to-do list: its kernels run one after another, while the host goes on."""

from collections import deque
from collections.abc import Callable

from ncclmini.engine.clock import Clock
from ncclmini.engine.kernel import Kernel
from ncclmini.engine.trace import Trace


class Stream:
    def __init__(self, clock: Clock, trace: Trace) -> None:
        self.kernels: deque[Kernel] = deque()  # the first one is running
        self._clock, self._trace = clock, trace
        self._when_idle: list[Callable[[], None]] = []

    def enqueue(self, kernel: Kernel) -> None:
        self.kernels.append(kernel)
        if len(self.kernels) == 1:
            self._clock.after(0, kernel.start, self._clock, self._trace, self._next)

    def when_idle(self, action: Callable[[], None]) -> None:
        if self.kernels:
            self._when_idle.append(action)
        else:
            self._clock.after(0, action)

    def _next(self) -> None:
        self.kernels.popleft()
        if self.kernels:
            self._clock.after(0, self.kernels[0].start, self._clock, self._trace, self._next)
        else:
            while self._when_idle:
                self._clock.after(0, self._when_idle.pop(0))

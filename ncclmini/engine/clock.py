"""The virtual clock: one heap of events. Time is a whole number of picoseconds."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from typing import Any


class Clock:
    def __init__(self) -> None:
        self.now = 0
        self._events: list[tuple[int, int, Callable[..., object], tuple[Any, ...]]] = []
        self._order = count()  # events at the same time happen in the order they were made

    def after(self, delay: int, action: Callable[..., object], *arguments: Any) -> None:
        heappush(self._events, (self.now + delay, next(self._order), action, arguments))

    def run(self) -> None:
        """Jump from each event to the next, until none is left."""
        events = self._events
        while events:
            self.now, _, action, arguments = heappop(events)
            action(*arguments)

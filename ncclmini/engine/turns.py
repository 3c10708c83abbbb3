"""Queueing on the textbook network: a port carries one message at a time, which books the earliest free turn."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

from ncclmini.engine.clock import Clock
from ncclmini.hardware.link import Link
from ncclmini.units import to_ps


class Diary:
    """A port's bookings. It keeps gaps, or a message that waits for its other port would hold this one idle."""

    def __init__(self) -> None:
        self._edges: list[int] = []  # when it gets busy, when it is free again, and so on

    def first_gap(self, start: int, duration: int) -> int:
        edges = self._edges
        index = bisect_right(edges, start)
        # An odd index lies within a booking, and an even one in the gap before it.
        while index < len(edges) and (index % 2 or start + duration > edges[index]):
            index |= 1  # on to that booking's end
            start, index = edges[index], index + 1
        return start

    def occupy(self, now: int, start: int, stop: int) -> None:
        edges = self._edges
        del edges[: bisect_right(edges, now) // 2 * 2]  # the bookings that are over
        for edge in (start, stop):
            index = bisect_right(edges, edge)
            if index and edges[index - 1] == edge:
                del edges[index - 1]  # two turns that touch become one
            else:
                edges.insert(index, edge)


class BookedLeg:
    """One connection's use of some ports, which are all like `port`. See `links.Leg`."""

    def __init__(
        self, clock: Clock, diaries: Sequence[Diary], port: Link, latency: int, slowdown: float
    ) -> None:
        self._clock, self._diaries, self._latency = clock, diaries, latency
        self._per_message, self._per_byte = to_ps(port.per_message_us), 1000 / port.bandwidth * slowdown
        self._free_at = 0

    def cross(
        self, size: int, messages: int, least: int, then: Callable[..., object], *arguments: Any
    ) -> None:
        """Take a turn on all the ports at once."""
        now, duration = self._clock.now, messages * self._per_message + round(size * self._per_byte)
        start, agreed = max(now, self._free_at), None
        if duration:
            while start != agreed:
                agreed = start
                for diary in self._diaries:
                    start = diary.first_gap(start, duration)
            for diary in self._diaries:
                diary.occupy(now, start, start + duration)
        self._free_at = start + max(duration, least)
        self._clock.after(self._free_at + self._latency - now, then, start, *arguments)

"""Queueing: a link carries one message at a time. A message books the earliest turn that nobody has yet."""

from bisect import bisect_right
from dataclasses import dataclass, field

from ncclmini.hardware.link import Link
from ncclmini.transports.route import Stage
from ncclmini.units import to_ps


class LinkQueue:
    """A link's diary. It keeps gaps, or a message that waits for its other link would hold this one idle."""

    def __init__(self, link: Link) -> None:
        self.per_message = to_ps(link.per_message_us)
        self.per_byte = 1000 / link.bandwidth
        self._edges: list[int] = []  # when it gets busy, when it is free again, and so on

    def first_gap(self, start: int, duration: int) -> int:
        edges = self._edges
        index = bisect_right(edges, start)
        while index < len(edges) and (index % 2 or start + duration > edges[index]):
            index |= 1
            start, index = edges[index], index + 1
        return start

    def occupy(self, now: int, start: int, stop: int) -> None:
        edges = self._edges
        del edges[: bisect_right(edges, now) & ~1]
        for edge in (start, stop):
            index = bisect_right(edges, edge)
            if index and edges[index - 1] == edge:
                del edges[index - 1]  # two turns that touch become one
            else:
                edges.insert(index, edge)


@dataclass
class Lane:
    """Messages that never overtake one another."""

    free_at: int = 0


@dataclass
class Queues:
    """What connections share, by name."""

    links: dict[str, LinkQueue] = field(default_factory=dict)
    lanes: dict[str, Lane] = field(default_factory=dict)


class Leg:
    """One connection's use of a stage. `slowdown` is a fault: its bytes take so many times as long."""

    def __init__(self, stage: Stage, shared: Queues, slowdown: float = 1.0) -> None:
        self._queues = [shared.links.setdefault(link.name, LinkQueue(link)) for link in stage.links]
        self._latency = to_ps(stage.latency_us) + sum(to_ps(link.latency_us) for link in stage.links)
        self._lane = shared.lanes.setdefault(stage.lane, Lane()) if stage.lane else Lane()
        self._slowdown = slowdown

    def book(self, now: int, size: int, messages: int) -> tuple[int, int]:
        """Take a turn on all the links at once. Returns when the bytes set out and when the last one arrives."""
        turns = [
            (queue, duration)
            for queue in self._queues
            if (duration := messages * queue.per_message + round(size * queue.per_byte * self._slowdown))
        ]
        start, agreed = max(now, self._lane.free_at), None
        while start != agreed:
            agreed = start
            for queue, duration in turns:
                start = queue.first_gap(start, duration)
        end = start
        for queue, duration in turns:
            queue.occupy(now, start, start + duration)
            end = max(end, start + duration)
        self._lane.free_at = end
        return start, end + self._latency

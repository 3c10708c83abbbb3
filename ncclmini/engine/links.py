"""Queueing: a link carries one message at a time, first come, first served."""

from ncclmini.hardware.link import Link
from ncclmini.transports.route import Stage
from ncclmini.units import to_ps


class LinkQueue:
    def __init__(self, link: Link) -> None:
        self.free_at = 0
        self.per_message = to_ps(link.per_message_us)
        self.per_byte = 1000 / link.bandwidth


class Leg:
    """A stage of a route, with the queues that it shares with other routes."""

    def __init__(self, stage: Stage, queues: dict[str, LinkQueue]) -> None:
        self.queues = [queues.setdefault(link.name, LinkQueue(link)) for link in stage.links]
        self.latency = sum(to_ps(link.latency_us) for link in stage.links)

    def book(self, now: int, size: int, messages: int) -> tuple[int, int]:
        """Take the next turn on all the links. Returns when the bytes set out and when the last one arrives."""
        start = finish = max(now, *[queue.free_at for queue in self.queues])
        for queue in self.queues:
            queue.free_at = start + messages * queue.per_message + round(size * queue.per_byte)
            finish = max(finish, queue.free_at)
        return start, finish + self.latency

"""Queueing on real links. A connection's messages wait for one another; different connections' interleave.

Packets are so much smaller than messages that the messages on a link at any moment share it equally.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from typing import Any, NamedTuple, Protocol

from ncclmini.engine.clock import Clock
from ncclmini.engine.turns import BookedLeg, Diary
from ncclmini.hardware.link import Link
from ncclmini.transports.route import Stage
from ncclmini.units import to_ps


class Leg(Protocol):
    """One connection's use of one stage."""

    def cross(
        self, size: int, messages: int, least: int, then: Callable[..., object], *arguments: Any
    ) -> None:
        """Carry `size` bytes, which the sender takes `least` picoseconds to write.

        When the last has arrived, call `then(start, *arguments)`, where `start` is when the first set out.
        """


class SharedLink:
    """`served` is how much of the link's time a message would have had if it had been there all along."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._served, self._since = 0.0, 0  # and when that was last brought up to date
        self._crowd = 0.0  # the weights of the messages on the link
        self._joined = 0  # numbers the messages, so that of two that end together the earlier leaves first
        self._messages: list[tuple[float, int, float, Lane]] = []  # a heap, by the `served` that ends each
        self._alarm: int | None = None

    def join(self, work: float, weight: float, lane: "Lane") -> None:
        """A message needs `work` picoseconds of the link's time. It counts as `weight` such messages."""
        now = self._clock.now
        if self._messages:
            self._served += (now - self._since) / max(self._crowd, 1)
        else:
            self._served = self._crowd = 0.0
        self._since, self._crowd, self._joined = now, self._crowd + weight, self._joined + 1
        heappush(self._messages, (self._served + work, self._joined, weight, lane))
        self._set_alarm(now)

    def _set_alarm(self, now: int) -> None:
        """A newcomer mostly delays the others. Then the old alarm stays, and rings early."""
        wait = int((self._messages[0][0] - self._served) * max(self._crowd, 1)) + 1
        if self._alarm is None or now + wait < self._alarm:
            self._alarm = now + wait
            self._clock.after(wait, self._ring)

    def _ring(self) -> None:
        now, messages = self._clock.now, self._messages
        if now != self._alarm:
            return
        self._served += (now - self._since) / max(self._crowd, 1)
        self._since, self._alarm = now, None
        through = []
        while messages and messages[0][0] <= self._served + 1:
            _, _, weight, lane = heappop(messages)
            self._crowd -= weight
            through.append(lane)
        for lane in through:
            lane.leave_link()
        if messages:
            self._set_alarm(now)


class Use(NamedTuple):
    """What a message asks of one link, in picoseconds."""

    link: SharedLink
    per_message: float
    per_byte: float
    weight: float = 1.0


# A message: its leg, its bytes, how many it counts as, when it will be written, and whom to call with what.
# A plain tuple, since a run makes millions.
Waiting = tuple["SharedLeg", int, int, int, Callable[..., object], tuple[Any, ...]]


class Lane:
    """Messages that never overtake one another. The first is on all its links at once, and the others wait."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._queue: deque[Waiting] = deque()
        self._start = self._links_left = self._written = 0

    def enter(self, message: Waiting) -> None:
        self._queue.append(message)
        if len(self._queue) == 1:
            self._set_out()

    def leave_link(self) -> None:
        self._links_left -= 1
        if not self._links_left:
            self._fly()
            self._set_out()

    def _set_out(self) -> None:
        while self._queue:
            leg, size, messages, _, _, _ = self._queue[0]
            self._start = self._clock.now
            for link, per_message, per_byte, weight in leg.uses:
                if work := messages * per_message + size * per_byte:
                    self._links_left += 1
                    link.join(work, weight, self)
            if self._links_left:
                return
            self._fly()

    def _fly(self) -> None:
        leg, _, _, written, then, arguments = self._queue.popleft()
        self._written = max(self._written, written, self._clock.now)  # never before the message ahead
        self._clock.after(self._written - self._clock.now + leg.latency, then, self._start, *arguments)


class SharedLeg:
    def __init__(self, clock: Clock, uses: Sequence[Use], latency: int, lane: Lane) -> None:
        self._clock, self.uses, self.latency, self._lane = clock, uses, latency, lane

    def cross(
        self, size: int, messages: int, least: int, then: Callable[..., object], *arguments: Any
    ) -> None:
        self._lane.enter((self, size, messages, self._clock.now + least, then, arguments))


class Queues:
    """What connections share, by name."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._diaries: dict[str, Diary] = defaultdict(Diary)
        self._links: dict[str, SharedLink] = defaultdict(lambda: SharedLink(clock))
        self._lanes: dict[str, Lane] = defaultdict(lambda: Lane(clock))

    def leg(self, stage: Stage, slowdown: float = 1.0) -> Leg:
        """`slowdown` is a fault: this connection's bytes take so many times as long."""
        clock, links = self._clock, stage.links
        if links and links[0].in_turns:
            diaries = [self._diaries[link.name] for link in links]
            return BookedLeg(clock, diaries, links[0], latency_of(stage), slowdown)
        uses = [Use(self._links[link.name], *time_on(link, slowdown)) for link in links]
        return SharedLeg(
            clock, uses, latency_of(stage), self._lanes[stage.lane] if stage.lane else Lane(clock)
        )


def time_on(link: Link, slowdown: float = 1.0) -> tuple[float, float]:
    """The picoseconds that a link needs for each message, and for each byte."""
    return to_ps(link.per_message_us), 1000 / link.bandwidth * slowdown


def latency_of(stage: Stage) -> int:
    return to_ps(stage.latency_us) + sum(to_ps(link.latency_us) for link in stage.links)

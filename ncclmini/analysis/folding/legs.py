"""Gives each line of a rehearsal the cheapest legs that time it correctly."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ncclmini.analysis.folding.itineraries import Crossing
from ncclmini.engine.clock import Clock
from ncclmini.engine.links import Lane, Leg, SharedLeg, SharedLink, Use
from ncclmini.engine.turns import BookedLeg, Diary


class Place(NamedTuple):
    """A crossing is on the fold's link `key`, where one of our messages counts as `weight` real ones."""

    key: Hashable
    weight: float
    crossing: Crossing


class LoneLeg:
    """A leg whose links no other line uses, so that its end is known as soon as it starts."""

    def __init__(self, clock: Clock, per_message: float, per_byte: float, latency: int) -> None:
        self._clock, self._per_message, self._per_byte, self._latency = clock, per_message, per_byte, latency
        self._free_at = 0

    def cross(
        self, size: int, messages: int, least: int, then: Callable[..., object], *arguments: Any
    ) -> None:
        now = self._clock.now
        duration = int(messages * self._per_message + size * self._per_byte)
        self._free_at = end = max(now, self._free_at) + duration
        self._clock.after(max(end - now, least) + self._latency, then, 0, *arguments)


class Legs:
    """`passages` has the places of every passage of every line. See `Rehearsal` for `in_turns`."""

    def __init__(self, clock: Clock, passages: Sequence[Sequence[Place]], in_turns: bool) -> None:
        self._clock, self._in_turns = clock, in_turns
        users: dict[Hashable, list[int]] = defaultdict(list)
        for number, places in enumerate(passages):
            for place in places:
                users[place.key].append(number)
        self._users = {key: tuple(numbers) for key, numbers in users.items()}
        self._links: dict[Hashable, SharedLink] = defaultdict(partial(SharedLink, clock))
        self._diaries: dict[Hashable, Diary] = defaultdict(Diary)

    def over(self, places: Sequence[Place], latency: int) -> Leg:
        clock = self._clock
        if not places:
            return LoneLeg(clock, 0, 0, latency)
        if self._in_turns:
            diaries = [self._diaries[place.key] for place in places]
            return BookedLeg(clock, diaries, places[0].crossing.link, latency, 1.0)
        places = self._slowest(places)
        key, weight, crossing = places[0]
        if len(places) == 1 == len(self._users[key]):
            per_message, per_byte = crossing.times
            return LoneLeg(clock, per_message * max(weight, 1), per_byte * max(weight, 1), latency)
        uses = [Use(self._links[key], *crossing.times, weight) for key, weight, crossing in places]
        return SharedLeg(clock, uses, latency, Lane(clock))

    def _slowest(self, places: Sequence[Place]) -> list[Place]:
        """Of several links that carry just the same messages, only the slowest can hold any of them up."""
        slowest: dict[Hashable, tuple[float, Place]] = {}
        for place in places:
            per_message, per_byte = place.crossing.times
            same, slowness = (self._users[place.key], per_message), per_byte * max(place.weight, 1)
            if same not in slowest or slowness > slowest[same][0]:
                slowest[same] = slowness, place
        return [place for _, place in slowest.values()]

"""A run without data: teams wait for room and for slices, and links are shared, just as in the engine."""

from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ncclmini.analysis.folding.itineraries import Crossing, Journey, Passage
from ncclmini.engine.clock import Clock
from ncclmini.engine.links import Lane, Leg, SharedLeg, SharedLink, Use, time_on
from ncclmini.engine.turns import BookedLeg, Diary
from ncclmini.planning.chunks import SLOTS

# Which of the fold's links a crossing stands for, and how many real messages one of ours counts as on it.
Placing = Callable[[Crossing], tuple[Hashable, float]]


class Move(NamedTuple):
    """One slice of one step. `size` is on the wire, and the team is `busy` with it for so many picoseconds."""

    sources: tuple["Line", ...]
    destinations: tuple["Line", ...]
    size: int
    busy: int
    messages: int = 1


class Line:
    """A connection, reduced to counting slices. One that no team reads takes whatever arrives."""

    def __init__(self, clock: Clock, journey: Journey, placing: Placing, capacity: int) -> None:
        self.journey, self.capacity, self._clock = journey, capacity, clock
        self.places = [[(*placing(one), one) for one in passage.crossings] for passage in journey.passages]
        self.legs: list[Leg] = []
        self.twin: Line | None = None  # carries a copy of whatever this line is given
        self.is_read = False
        self.sent = self.arrived = self.taken = 0
        self.room_at = [0] * capacity  # for each slice, as far as is known: when its sender has room for it
        self.wake_sender: Callable[[], object] | None = None
        self.wake_receiver: Callable[[], object] | None = None
        self._credit_at = self.room_at if journey.head is None else [journey.credit] * capacity
        self._held: list[tuple[int, int, Move]] = []

    def send(self, move: Move) -> None:
        self.legs[0].cross(move.size, move.messages, move.busy, self._onward, 1, self.sent, move)
        self.sent += 1
        if self.twin:
            self.twin.send(move)

    def release(self) -> None:
        self._credit_at.append(self._clock.now + self.journey.credit)
        if self._held:
            held, self._held = self._held, []
            for waiting in held:
                self._enter(*waiting)
        if self.wake_sender and self._credit_at is self.room_at:
            self._tell_sender()

    def _onward(self, _: int, index: int, number: int, move: Move) -> None:
        """Slice `number` has the passages before `index` behind it."""
        passages = self.journey.passages
        if passages[index - 1].frees_sender:
            self.room_at.append(self._clock.now + (self.journey.head or 0))
            if self.wake_sender:
                self._tell_sender()
        if index < len(passages):
            self._enter(index, number, move)
            return
        self.arrived += 1
        if wake := self.wake_receiver:
            self.wake_receiver = None
            wake()
        elif not self.is_read:
            self.release()

    def _enter(self, index: int, number: int, move: Move) -> None:
        passage, clock = self.journey.passages[index], self._clock
        if passage.gate is not None:
            earlier = max(0, number - passage.gate * self.capacity // SLOTS)
            if earlier >= len(self._credit_at):
                self._held.append((index, number, move))
                return
            opens = self._credit_at[earlier]
            if opens > clock.now:
                clock.after(opens - clock.now, self._enter, index, number, move)
                return
        if passage.needs_data and not move.size:
            self._onward(0, index + 1, number, move)
        else:
            self.legs[index].cross(move.size, move.messages, 0, self._onward, index + 1, number, move)

    def _tell_sender(self) -> None:
        wake, self.wake_sender = self.wake_sender, None
        assert wake
        wake()


class LoneLeg:
    """A leg whose links no other line uses, so that its end is known as soon as it starts."""

    def __init__(self, clock: Clock, per_message: float, per_byte: float, latency: int) -> None:
        self._clock, self._per_message, self._per_byte, self._latency = clock, per_message, per_byte, latency
        self._free_at = 0

    def cross(
        self, size: int, messages: int, least: int, then: Callable[..., object], *arguments: Any
    ) -> None:
        now = self._clock.now
        self._free_at = end = max(now, self._free_at) + int(
            messages * self._per_message + size * self._per_byte
        )
        self._clock.after(max(end - now, least) + self._latency, then, 0, *arguments)


class Rehearsal:
    """`in_turns` lets the textbook network's ports take turns. That needs every weight to be 1."""

    def __init__(self, in_turns: bool) -> None:
        self._clock, self._in_turns = Clock(), in_turns
        self._lines: list[Line] = []
        self._teams: list[tuple[Sequence[Move], list[int]]] = []

    def line(self, journey: Journey, placing: Placing, capacity: int) -> Line:
        self._lines.append(Line(self._clock, journey, placing, capacity))
        return self._lines[-1]

    def team(self, moves: Sequence[Move]) -> list[int]:
        """Returns a list that `run` fills with the time at which each move ended."""
        self._teams.append((moves, []))
        return self._teams[-1][1]

    def run(self) -> int:
        """When the last team ended."""
        self._lay_legs()
        for moves, ends in self._teams:
            team = _perform(self._clock, moves, ends)
            next(team)
            team.send(team.__next__)
        self._clock.run()
        assert all(len(ends) == len(moves) for moves, ends in self._teams), "a fold must not hang"
        return max((ends[-1] for _, ends in self._teams if ends), default=0)

    def _lay_legs(self) -> None:
        users: dict[Hashable, list[int]] = defaultdict(list)
        passages = [
            pair for line in self._lines for pair in zip(line.journey.passages, line.places, strict=True)
        ]
        for number, (_, places) in enumerate(passages):
            for key, _, _ in places:
                users[key].append(number)
        company = {key: tuple(numbers) for key, numbers in users.items()}
        links: dict[Hashable, SharedLink] = defaultdict(partial(SharedLink, self._clock))
        diaries: dict[Hashable, Diary] = defaultdict(Diary)
        for line in self._lines:
            for passage, places in zip(line.journey.passages, line.places, strict=True):
                if self._in_turns and places:
                    booked = [diaries[key] for key, _, _ in places]
                    line.legs.append(BookedLeg(self._clock, booked, places[0][2].link, passage.latency, 1.0))
                else:
                    line.legs.append(self._shared_leg(passage, places, company, links))

    def _shared_leg(
        self,
        passage: Passage,
        places: list[tuple[Hashable, float, Crossing]],
        company: dict[Hashable, tuple[int, ...]],
        links: dict[Hashable, SharedLink],
    ) -> Leg:
        """Of several links that carry just the same messages, only the slowest can hold any of them up."""
        slowest: dict[Hashable, tuple[float, Hashable, float, float, float]] = {}
        for key, weight, crossing in places:
            per_message, per_byte = time_on(crossing.link)
            same = company[key], per_message
            if same not in slowest or per_byte * weight > slowest[same][0]:
                slowest[same] = per_byte * weight, key, per_message, per_byte, weight
        if not slowest:
            return LoneLeg(self._clock, 0, 0, passage.latency)
        _, key, per_message, per_byte, weight = next(iter(slowest.values()))
        if len(slowest) == 1 == len(company[key]):
            return LoneLeg(
                self._clock, per_message * max(weight, 1), per_byte * max(weight, 1), passage.latency
            )
        uses = [Use(links[key], *rest) for _, key, *rest in slowest.values()]
        return SharedLeg(self._clock, uses, passage.latency, Lane(self._clock))


def _perform(clock: Clock, moves: Sequence[Move], ends: list[int]) -> Generator[None, Any, None]:
    """`Kernel._run_team` without the data. It is first sent the function that resumes it."""
    resume = yield
    for move in moves:
        sources, destinations, _, busy, _ = move
        for line in destinations:
            while line.sent >= len(line.room_at):
                line.wake_sender = resume
                yield
            if line.room_at[line.sent] > clock.now:
                clock.after(line.room_at[line.sent] - clock.now, resume)
                yield
        for line in sources:
            line.taken += 1
            while line.arrived < line.taken:
                line.wake_receiver = resume
                yield
        for line in destinations:
            line.send(move)
        if busy:
            clock.after(busy, resume)
            yield
        for line in sources:
            line.release()
        ends.append(clock.now)
    yield

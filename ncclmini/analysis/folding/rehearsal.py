"""A run without data: teams wait for room and for slices, and links are shared, just as in the engine."""

from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from ncclmini.analysis.folding.itineraries import Crossing, Journey
from ncclmini.analysis.folding.legs import Legs, Place
from ncclmini.engine.clock import Clock
from ncclmini.engine.links import Leg
from ncclmini.planning.chunks import SLOTS

# Gives a crossing its link's key and a weight, or None to leave the link out.
Placing = Callable[[Crossing], tuple[Hashable, float] | None]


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
        self.places = [
            [Place(*where, crossing) for crossing in passage.crossings if (where := placing(crossing))]
            for passage in journey.passages
        ]
        self.legs: list[Leg] = []
        self.twin: Line | None = None  # carries a copy of whatever this line is given
        self.is_read = False
        self.sent = self.arrived = self.taken = 0
        self.room_at = [0] * capacity  # for each slice, as far as is known: when its sender has room for it
        self.wake_sender: Callable[[], object] | None = None
        self.wake_receiver: Callable[[], object] | None = None
        # The same at the receiver. Without a FIFO at each end that is the same thing.
        self._credit_at = self.room_at if journey.head is None else []
        self._held: list[tuple[int, int, Move]] = []  # at a gate
        self._clear_at = 0  # when the passage that needs data is empty again

    def open(self) -> None:
        """The receiver has started. If it has a proxy, that now offers all its slots."""
        for _ in range(self.capacity if self._credit_at is not self.room_at else 0):
            self.release()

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
        if passage.needs_data and not move.size:  # it skips the passage, but overtakes nothing in it
            clock.after(max(0, self._clear_at - clock.now), self._onward, 0, index + 1, number, move)
            return
        if passage.needs_data:
            self._clear_at = clock.now + passage.latency
        self.legs[index].cross(move.size, move.messages, 0, self._onward, index + 1, number, move)

    def _tell_sender(self) -> None:
        wake, self.wake_sender = self.wake_sender, None
        assert wake
        wake()


def busiest(teams: Iterable[Sequence[Move]]) -> float:
    """The time for which some teams' moves occupy the link, or the team, that has the most to do."""
    links: dict[Hashable, float] = defaultdict(float)
    longest = 0
    for moves in teams:
        longest = max(longest, sum(move.busy for move in moves))
        for move in moves:
            for line in (*move.destinations, *(line.twin for line in move.destinations if line.twin)):
                for key, weight, crossing in chain.from_iterable(line.places):
                    per_message, per_byte = crossing.times
                    links[key] += weight * (move.messages * per_message + move.size * per_byte)
    return max([longest, *links.values()])


class Batch:
    """Teams that start together. The batch ends with the last of them, and then any that waits for it starts."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.teams: list[tuple[Sequence[Move], list[int]]] = []
        self.next: Batch | None = None
        self.duration = self._began = self._running = 0

    def team(self, moves: Sequence[Move]) -> list[int]:
        """Returns a list that the rehearsal fills with the time at which each move ended."""
        self.teams.append((moves, []))
        return self.teams[-1][1]

    @cached_property
    def lines_read(self) -> list[Line]:
        tuples = {move.sources: None for moves, _ in self.teams for move in moves}
        return list({line: None for lines in tuples for line in lines})

    def start(self) -> None:
        self._began, self._running = self._clock.now, len(self.teams) + 1
        for line in self.lines_read:
            line.open()
        for moves, ends in self.teams:
            team = self._perform(moves, ends)
            next(team)
            team.send(team.__next__)
        self._one_less()

    def _one_less(self) -> None:
        self._running -= 1
        if not self._running:
            self.duration = self._clock.now - self._began
            if self.next:
                self._clock.after(0, self.next.start)

    def _perform(self, moves: Sequence[Move], ends: list[int]) -> Generator[None, Any, None]:
        """A kernel's team without the data. It is first sent the function that resumes it."""
        clock = self._clock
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
        self._one_less()
        yield


class Rehearsal:
    """`in_turns` lets the textbook network's ports take turns. That needs every weight to be 1."""

    def __init__(self, in_turns: bool) -> None:
        self._clock, self._in_turns = Clock(), in_turns
        self._lines: list[Line] = []
        self._batches: list[Batch] = []
        self._first_batches: list[Batch] = []

    def line(self, journey: Journey, placing: Placing, capacity: int) -> Line:
        self._lines.append(Line(self._clock, journey, placing, capacity))
        return self._lines[-1]

    def batch(self, after: Batch | None = None) -> Batch:
        batch = Batch(self._clock)
        self._batches.append(batch)
        if after:
            after.next = batch
        else:
            self._first_batches.append(batch)
        return batch

    def run(self) -> int:
        """When the last team ended."""
        self._connect()
        for batch in self._first_batches:
            batch.start()
        self._clock.run()
        teams = [team for batch in self._batches for team in batch.teams]
        assert all(len(ends) == len(moves) for moves, ends in teams), "a fold must not hang"
        return max((ends[-1] for _, ends in teams if ends), default=0)

    def _connect(self) -> None:
        for batch in self._batches:
            for line in batch.lines_read:
                line.is_read = True
        legs = Legs(self._clock, [places for line in self._lines for places in line.places], self._in_turns)
        for line in self._lines:
            for passage, places in zip(line.journey.passages, line.places, strict=True):
                line.legs.append(legs.over(places, passage.latency))
            if not line.is_read:
                line.open()

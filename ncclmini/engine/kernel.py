"""One rank's share of one call: its buffers, and the teams that work through their steps on them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ncclmini.engine.arithmetic import Array, Reducer
from ncclmini.engine.clock import Clock
from ncclmini.engine.pipe import Pipe
from ncclmini.engine.trace import CallRecord, Trace
from ncclmini.errors import InvalidUsage
from ncclmini.planning.chunks import FIFO_VARIABLES
from ncclmini.planning.plan import Plan
from ncclmini.protocols.fifo import BYTE, NO_BYTES, Bytes
from ncclmini.schedule import INPUT, OUTPUT, SCRATCH, Span, Step, Team
from ncclmini.transports.costs import Costs
from ncclmini.units import to_ps

Connect = Callable[[int, int, int, int], Pipe]  # by sender, receiver, channel and connection
Pipes = dict[int, Pipe]  # by peer


@dataclass(slots=True)
class Wait:
    """Why a team cannot go on: it needs `size` bytes from a pipe, or room in it."""

    team: Team
    number: int
    pipe: Pipe
    size: int
    for_data: bool


class Slice(NamedTuple):
    """Elements `start` to `stop` of a chunk. They are `size` bytes, and keep a team `busy` for so many picoseconds."""

    start: int
    stop: int
    size: int
    busy: int
    first: bool


Layout = tuple[list[Pipe], list[Pipe], list[Slice]]  # a step's sources, destinations and slices


class Kernel:
    def __init__(
        self, record: CallRecord, send: Array, recv: Array, op: object, pipe: Connect, registered: bool
    ) -> None:
        self.record = record
        self.waits: dict[int, Wait] = {}  # by the index of the team
        self._slotting = record.plan.slotting
        self._dtype, self._is_switch = send.dtype, record.actors.is_switch
        self._reducer = Reducer(record.plan.call, op, send.dtype, self._slotting.protocol)
        self._pipe = pipe
        self._registered = registered and self._slotting.protocol == "Simple"
        self._buffers = {
            channel: {INPUT: send, OUTPUT: recv, SCRATCH: np.zeros(length, send.dtype)}
            for channel, length in _scratch_lengths(record.teams).items()
        }
        self._teams_left = len(record.teams)
        check_schedule(record.plan, record.teams)

    def begin(self, clock: Clock, trace: Trace, costs: Costs | None) -> None:
        self._clock, self._trace, self._costs = clock, trace, costs
        self.record.start_ps = clock.now
        self.record.end_ps = None if self._teams_left else clock.now
        trace.calls.append(self.record)

    def start_team(self, index: int, when_done: Callable[[], None]) -> None:
        """Let a team run until it must wait. A pipe resumes it when something has changed, or else the clock."""
        steps = self._run_team(self.record.teams[index])

        def resume() -> None:
            if not self._buffers:  # the kernel was stopped
                return
            wait = next(steps, None)
            if isinstance(wait, Wait):
                self.waits[index] = wait
                if wait.for_data:
                    wait.pipe.wake_receiver = resume
                else:
                    wait.pipe.wake_sender = resume
                return
            self.waits.pop(index, None)
            if wait:  # the team is busy for so long
                self._clock.after(wait, resume)
                return
            self._teams_left -= 1
            if not self._teams_left:
                self.record.end_ps = self._clock.now
            when_done()

        resume()

    def stop(self) -> None:
        """Never wake up again, and let go of the buffers."""
        for wait in self.waits.values():
            if wait.for_data:
                wait.pipe.wake_receiver = None
            else:
                wait.pipe.wake_sender = None
        self.waits, self._buffers = {}, {}

    def needs(self, wait: Wait) -> tuple[list[Pipe], list[Pipe]]:
        """All the pipes from which a waiting step still lacks data, and those in which it lacks room."""
        team, protocol, slots = wait.team, self._slotting.protocol, self._slotting.slots_per_slice
        step = team.steps[wait.number]
        incoming, outgoing = self._pipes(team, step.sources, step.destinations)
        return (
            [pipe for pipe in incoming.values() if pipe.poll(protocol, wait.size, slots) is None],
            [pipe for pipe in outgoing.values() if not pipe.has_room(slots)],
        )

    def _run_team(self, team: Team) -> Iterator[Wait | int]:
        """The heart of the simulator: for each slice of each step, wait, reduce, store, send and give credit.

        It yields what it waits for, or for how many picoseconds it is busy.
        """
        protocol, slots = self._slotting.protocol, self._slotting.slots_per_slice
        clock, record, note_step = self._clock, self.record, self._trace.step_journal.note
        who = record.number, record.actors.in_trace(team.rank), team.channel, team.name
        for number, step, (sources, destinations, slices) in self._laid_out(team):
            began = clock.now
            for start, stop, size, busy, first in slices:
                for pipe in destinations:
                    while not pipe.has_room(slots):
                        yield Wait(team, number, pipe, size, for_data=False)
                received = []
                for pipe in sources:
                    while (payload := pipe.poll(protocol, size, slots)) is None:
                        yield Wait(team, number, pipe, size, for_data=True)
                    received.append(payload)
                payload = self._compute(team, step, start, stop, received) if size else NO_BYTES
                for pipe in destinations:
                    pipe.send(protocol, payload, slots, step.chunk, first, self._registered, busy)
                del received, payload  # or hundreds of waiting teams would each hold on to two slices
                if busy:
                    yield busy
                for pipe in sources:
                    pipe.release(slots)
            note_step((who, team, number, began, clock.now))

    def _compute(self, team: Team, step: Step, start: int, stop: int, received: list[Bytes]) -> Bytes:
        """Reduce one slice, and store it if asked to. The result is the FIFOs' to keep, so it is in no buffer."""
        buffers = self._buffers[team.channel]
        # Even a lone message needs work if it is a switch's total: a switch cannot divide, as an average must.
        if step.reads or len(received) > 1 or self._is_switch(step.sources[0]):
            value = self._reduce(team, step, start, stop, [data.view(self._dtype) for data in received])
            payload = value.view(BYTE)
        else:  # passed on as it came
            payload = received[0]
            value = payload.view(self._dtype)
        if len(step.writes) == 1:
            name, first, _ = step.writes[0]
            buffers[name][first + start : first + stop] = value
        elif step.writes:
            stored = 0
            for _, piece in _pieces(step.writes, buffers, start, stop):
                piece[:] = value[stored : stored + piece.size]
                stored += piece.size
        # What came by a direct write lies in the user's output.
        return payload.copy() if self._registered and step.destinations else payload

    def _reduce(self, team: Team, step: Step, start: int, stop: int, received: list[Array]) -> Array:
        """The local value first, and then the sources in order."""
        reducer, buffers = self._reducer, self._buffers[team.channel]
        if team.rank != self.record.rank:  # the team is a switch's, which has no buffers
            return reducer.fold_in_switch(received)
        if not step.reads:
            value = reducer.fold(received)
        elif len(step.reads) == 1 and received and not reducer.scales:  # the usual case, and so kept short
            name, first, _ = step.reads[0]
            value = reducer.fold([buffers[name][first + start : first + stop], *received])
        else:
            pieces = list(_pieces(step.reads, buffers, start, stop))
            fused = reducer.fuses and bool(received) and all(name == INPUT for name, _ in pieces)
            local = np.concatenate(
                [reducer.prepare(piece) if name == INPUT and not fused else piece for name, piece in pieces]
            )
            value = (
                reducer.prepare_and_fold([local, *received]) if fused else reducer.fold([local, *received])
            )
        # Whoever reduces into the output has the finished total.
        if received and step.writes and step.writes[0].buffer == OUTPUT:
            value = reducer.finish(value)
        return value

    def _laid_out(self, team: Team) -> Iterator[tuple[int, Step, Layout]]:
        """Each step with its number, its pipes and its slices. Most steps share those with an earlier one."""
        incoming, outgoing = self._connect(team)
        layouts: dict[object, Layout] = {}
        for number, step in enumerate(team.steps):
            shape = step.sources, step.destinations, step.length
            if (layout := layouts.get(shape)) is None:
                sources = [incoming[peer] for peer in step.sources]
                destinations = [outgoing[peer] for peer in step.destinations]
                layout = layouts[shape] = sources, destinations, list(self._slices(team, step))
            yield number, step, layout

    def _slices(self, team: Team, step: Step) -> Iterator[Slice]:
        costs = self._costs if team.rank == self.record.rank else None  # a switch keeps up with its links
        plan, peers = self.record.plan, len(step.sources) + len(step.destinations)
        for index, (start, stop) in enumerate(self._slotting.slices(step.length, self._dtype.itemsize)):
            size = (stop - start) * self._dtype.itemsize
            busy = (
                to_ps(costs.work_us(plan.protocol, size, plan.threads, peers, team.together)) if costs else 0
            )
            yield Slice(start, stop, size, busy, index == 0)

    def _pipes(self, team: Team, sources: Iterable[int], destinations: Iterable[int]) -> tuple[Pipes, Pipes]:
        incoming = {peer: self._pipe(peer, team.rank, team.channel, team.connection) for peer in sources}
        outgoing = {peer: self._pipe(team.rank, peer, team.channel, team.connection) for peer in destinations}
        return incoming, outgoing

    def _connect(self, team: Team) -> tuple[Pipes, Pipes]:
        incoming, outgoing = self._pipes(team, *_peers(team))
        for peer, pipe in incoming.items():
            pipe.align_receiver(self._slotting.slots_per_chunk)
            steps = [step for step in team.steps if peer in step.sources]
            addresses = list(self._addresses(steps, team.channel)) if self._registered else []
            pipe.expect(
                len(steps) * self._slotting.slices_per_chunk, self._slotting.slots_per_slice, addresses
            )
        for pipe in outgoing.values():
            pipe.align_sender(self._slotting.slots_per_chunk)
        return incoming, outgoing

    def _addresses(self, steps: list[Step], channel: int) -> Iterator[Array | None]:
        """For each slice: its place in the output, if it goes there just as it arrives."""
        for step in steps:
            as_it_is = (
                len(step.sources) == 1
                and not step.reads
                and [span.buffer for span in step.writes] == [OUTPUT]
            )
            for start, stop in self._slotting.slices(step.length, self._dtype.itemsize):
                if as_it_is:
                    _, place = next(_pieces(step.writes, self._buffers[channel], start, stop))
                    yield place.view(BYTE)
                else:
                    yield None


def _pieces(
    spans: tuple[Span, ...], buffers: dict[str, Array], start: int, stop: int
) -> Iterator[tuple[str, Array]]:
    """Views of elements `start` to `stop` of the spans laid end to end."""
    for name, first, length in spans:
        yield name, buffers[name][first : first + length][max(start, 0) : max(stop, 0)]
        start, stop = start - length, stop - length


def _peers(team: Team) -> tuple[list[int], list[int]]:
    sources = {peer for step in team.steps for peer in step.sources}
    destinations = {peer for step in team.steps for peer in step.destinations}
    return sorted(sources), sorted(destinations)


def _scratch_lengths(teams: list[Team]) -> dict[int, int]:
    lengths = dict.fromkeys((team.channel for team in teams), 0)
    for team in teams:
        for step in team.steps:
            for span in step.reads + step.writes:
                if span.buffer == SCRATCH:
                    lengths[team.channel] = max(lengths[team.channel], span.start + span.length)
    return lengths


def check_schedule(plan: Plan, teams: Iterable[Team]) -> None:
    """Refuse, before anything moves, a schedule that the FIFOs cannot carry."""
    slotting, element_size = plan.slotting, plan.call.element_size
    owners: dict[tuple[int, int, int, str, int], str] = {}
    for team in teams:
        size = element_size * max(
            step.length if step.sources or step.destinations else 0 for step in team.steps
        )
        if size > slotting.largest_chunk:
            raise InvalidUsage(
                f"Rank {team.rank} moves {size:,} bytes in one step, but a chunk holds {slotting.largest_chunk:,}. "
                f"Use smaller chunks, or raise {FIFO_VARIABLES[slotting.protocol]}."
            )
        for verb, peers in zip(("receive from", "send to"), _peers(team), strict=True):
            for peer in peers:
                end = team.rank, team.channel, team.connection, verb, peer
                if (other := owners.setdefault(end, team.name)) != team.name:
                    raise InvalidUsage(
                        f"Rank {team.rank}'s teams {other!r} and {team.name!r} both {verb} rank {peer}. "
                        "Each end of a FIFO serves one team: give that peer to one of them."
                    )

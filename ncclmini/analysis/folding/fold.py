"""What all folds do: record the algorithm for a few ranks and channels of a miniature cluster, and rehearse it."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from ncclmini.algorithms import algorithm_for
from ncclmini.analysis.folding.itineraries import Crossing, Itineraries
from ncclmini.analysis.folding.rehearsal import Line, Move, Rehearsal
from ncclmini.analysis.folding.symmetry import Group, Symmetry, by_classes, by_key, each_alone, refine
from ncclmini.engine.links import time_on
from ncclmini.hardware.link import Link
from ncclmini.loop import Loop
from ncclmini.planning.channels import Channel
from ncclmini.planning.chunks import SLOTS
from ncclmini.planning.plan import Plan
from ncclmini.planning.planner import Planner
from ncclmini.primitives import Rank
from ncclmini.protocols import ll, ll128
from ncclmini.schedule import Step, Team
from ncclmini.transports.costs import Costs
from ncclmini.units import to_ps

Edge = tuple[int, int]  # a sender and a receiver


@dataclass
class Script:
    """One team's moves in a full loop and in a shorter last one, and when each move of the rehearsal ended."""

    rank: int
    group: Group
    full: list[Move]
    last: list[Move]
    ends: Sequence[int] = ()

    def pace(self, first: int, last: int) -> float:
        """The time for each full loop, from the end of loop `first` to the end of loop `last`, counted from 1."""
        moves = len(self.full)
        return (self.ends[last * moves - 1] - self.ends[first * moves - 1]) / (last - first)


class Fold:
    """As it stands this simulates every rank of the miniature. A subclass says who can stand in for whom."""

    def __init__(self, itineraries: Itineraries, small: Planner, plan: Plan) -> None:
        call = plan.call
        root = call.root and call.root % itineraries.period % len(small.gpus)
        self.plan = replace(plan, call=replace(call, ranks=len(small.gpus), root=root))
        self.itineraries, self.small = itineraries, small
        self.is_ideal = small.topology is None
        self.rehearsal = Rehearsal(self.is_ideal)
        self.lines: dict[Hashable, Line] = {}
        self.full_loops = max(part.count // (part.chunk_count * plan.chunks_per_loop) for part in plan.parts)
        self._channels: dict[int, Channel] = {}

    # What a subclass may change

    def cast(self, group: Group) -> Iterable[int]:
        """The ranks that are simulated."""
        return self.small.gpus

    def hops(self, channel: int) -> Sequence[Edge]:
        """Every kind of hop that a channel makes in and out of a machine, in the same order on every channel."""
        raise NotImplementedError

    def colour(self, channel: int) -> Hashable:
        """Channels of different colours are never alike."""
        return 0

    def identity(self, sender: int, receiver: int) -> Hashable:
        """Connections with the same identity are one line."""
        return sender, receiver

    def site(self, machine: int, group: Group) -> Hashable:
        """Machines with the same site have their links in common."""
        return machine

    def link_name(self, machine: int, name: str) -> Hashable:
        """What a link is called in the search for symmetry."""
        return name

    def depth(self, sender: int, receiver: int) -> int:
        """How many connections' FIFOs, one after another, a line stands for."""
        return 1

    def record(self, rank: int, group: Group, elements: range) -> Iterable[Team]:
        plan, channel = self.plan, self.channel(group.channel)
        heads = self.small.heads(plan.algorithm, rank, group.channel)
        recorder = Rank(plan.call, rank, group.channel, channel, False, heads)
        algorithm_for(plan)(recorder, Loop(plan.call, rank, channel.ring, elements, group.part))
        return recorder.teams

    @cached_property
    def symmetry(self) -> Symmetry:
        plan, lanes, memory = self.plan, self.small.lanes, self.itineraries.memory
        if self.is_ideal:
            return each_alone(plan)
        if self.itineraries.is_split:
            return by_key(plan, lambda channel: (lanes[channel].route, self.colour(channel)))
        # A few idle channels would spoil the symmetry, so they are counted in, with nothing to carry.
        used, routes = plan.parts[-1].channel + 1, len({lane.route for lane in lanes})
        count = used if used <= 2 else routes if used <= routes else len(lanes)
        # Among a few, a last channel with less to do matters too much to be taken for one of the others.
        odd_one = used - 1 if used <= 4 and plan.parts[-1].count < 0.98 * plan.parts[0].count else None
        key = "classes", plan.algorithm, plan.protocol, count, odd_one, plan.call.collective, plan.call.root
        if key not in memory:
            hops = [
                [link for hop in self.hops(channel) for link in self._links_of(*hop, channel)]
                for channel in range(count)
            ]
            memory[key] = refine(
                hops, [(self.colour(channel), channel == odd_one) for channel in range(count)]
            )
        return by_classes(plan, memory[key])

    # Recording and rehearsing

    def channel(self, number: int) -> Channel:
        if number not in self._channels:
            self._channels[number] = self.small.channel_of(self.small.lanes[number % len(self.small.lanes)])
        return self._channels[number]

    @cached_property
    def scripts(self) -> list[Script]:
        """In the order in which the engine starts their teams."""
        actors = sorted((rank, group) for group in self.symmetry.groups for rank in self.cast(group))
        scripts = [script for rank, group in actors for script in self._scripts_of(rank, group)]
        for script in scripts:
            for move in (*script.full, *script.last):
                for line in move.sources:
                    line.is_read = True
        return scripts

    def run(self, full_loops: int) -> int:
        """Rehearse so many full loops, and then the last. A channel with less work than others skips as many."""
        skipped = self.full_loops - full_loops
        for script in self.scripts:
            part = script.group.part
            own = max(0, part.count // (part.chunk_count * self.plan.chunks_per_loop) - skipped)
            script.ends = self.rehearsal.team(script.full * own + script.last)
        return self.rehearsal.run()

    def busiest(self) -> float:
        """The time for which one full loop occupies the link or the team that has the most to do."""
        load: dict[Hashable, float] = {}
        for script in self.scripts:
            load[id(script)] = sum(move.busy for move in script.full)
            for move in script.full:
                for line in move.destinations:
                    for copy in filter(None, (line, line.twin)):
                        for key, weight, crossing in (place for places in copy.places for place in places):
                            per_message, per_byte = time_on(crossing.link)
                            work = move.messages * per_message + move.size * per_byte
                            load[key] = load.get(key, 0) + weight * work
        return max(load.values())

    def line(self, sender: int, receiver: int, group: Group, connection: int = 0) -> Line:
        if max(sender, receiver) >= len(self.small.gpus):
            connection = 0  # a rank has only one each way with a switch
        key = self.identity(sender, receiver), group.channel, connection
        if key not in self.lines:
            plan, ends = self.plan, (self.small, sender, receiver)
            journey = self.itineraries.journey(*ends, group.channel, plan.algorithm, plan.protocol)
            placing = partial(self._place, group, self.itineraries.machines(*ends))
            capacity = SLOTS // plan.slotting.slots_per_slice * self.depth(sender, receiver)
            self.lines[key] = self.rehearsal.line(journey, placing, capacity)
        return self.lines[key]

    def _place(self, group: Group, machines: Edge, crossing: Crossing) -> tuple[Hashable, float]:
        machine = machines[crossing.at_receiver]
        kind, weight = self.symmetry.place(group, self.link_name(machine, crossing.name))
        return (self.site(machine, group), kind), weight

    def _links_of(self, sender: int, receiver: int, channel: int) -> list[tuple[Hashable, Link]]:
        ends = self.small, sender, receiver
        journey = self.itineraries.journey(*ends, channel, self.plan.algorithm, self.plan.protocol)
        machines = self.itineraries.machines(*ends)
        return [(self.link_name(machines[one.at_receiver], one.name), one.link) for one in journey.crossings]

    def _scripts_of(self, rank: int, group: Group) -> Iterable[Script]:
        length = group.part.chunk_count * self.plan.chunks_per_loop
        full_loops, rest = divmod(group.part.count, length)
        scripts: dict[str, Script] = {}
        for is_last, count in enumerate((length if full_loops else 0, rest)):
            for team in self.record(rank, group, range(count)) if count else ():
                script = scripts.setdefault(team.name, Script(rank, group, [], []))
                (script.last if is_last else script.full).extend(self._moves(team, rank, group))
        return scripts.values()

    def _moves(self, team: Team, rank: int, group: Group) -> Iterator[Move]:
        costs = self.itineraries.costs if team.rank == rank else None  # a switch keeps up with its links
        previous, moves = None, []
        for step in team.steps:
            if step is not previous:
                previous, moves = step, self.slices(step, team, group, costs)
            yield from moves

    def slices(self, step: Step, team: Team, group: Group, costs: Costs | None) -> list[Move]:
        sources = tuple([self.line(peer, team.rank, group, team.connection) for peer in step.sources])
        targets = tuple([self.line(team.rank, peer, group, team.connection) for peer in step.destinations])
        return moves_of(self.plan, step.length, sources, targets, costs)


def moves_of(
    plan: Plan, length: int, sources: tuple[Line, ...], destinations: tuple[Line, ...], costs: Costs | None
) -> list[Move]:
    """The slices of a step that moves `length` elements."""
    protocol, element_size, peers = plan.protocol, plan.call.element_size, len(sources) + len(destinations)
    overheads = not destinations or destinations[0].journey.overheads
    moves = []
    for index, (start, stop) in enumerate(plan.slotting.slices(length, element_size)):
        size = (stop - start) * element_size
        busy = to_ps(costs.work_us(protocol, size, plan.threads, peers)) if costs else 0
        if overheads and protocol != "Simple":
            size = ll.wire_size(size) if protocol == "LL" else ll128.wire_size(size)
        moves.append(Move(sources, destinations, size, busy, int(overheads or not index)))
    return moves

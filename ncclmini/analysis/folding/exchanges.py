"""AlltoAll, Gather, Scatter and a round of sends: many like messages at once, which one line can stand for."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial

from ncclmini.analysis.folding.fold import Edge, moves_of
from ncclmini.analysis.folding.itineraries import Crossing, Itineraries, Journey
from ncclmini.analysis.folding.rehearsal import Rehearsal
from ncclmini.engine.links import time_on
from ncclmini.planning.call import Call
from ncclmini.planning.chunks import SLOTS
from ncclmini.planning.messages import MessagePlanner
from ncclmini.planning.plan import SEND_RECV, Plan
from ncclmini.runtime.work import PAIRS_PER_BATCH
from ncclmini.units import ceil_div

CHUNKS_KEPT = 32


@dataclass
class Stream:
    """The messages that cross the same kinds of link. `loads` counts them on each link, for each kind.

    It counts those inside a machine, or to one other machine. `grows` are the kinds that carry those to every other.
    """

    journey: Journey
    by_network: bool
    loads: dict[Hashable, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    grows: set[Hashable] = field(default_factory=set)


class Exchange:
    def __init__(self, itineraries: Itineraries, collective: str, call: Call) -> None:
        self._itineraries, self._collective, self._call = itineraries, collective, call
        planner = itineraries.planner
        messages = MessagePlanner(planner)
        self._plans = {by_network: messages.plan_over(call, by_network) for by_network in (False, True)}
        self.plan = messages.plan_exchange(call)
        pieces, rounds = self.plan.channels, 1 if collective == "send_recv" else call.ranks
        # A block takes its messages in batches, so only so many are under way at once.
        self._waves = ceil_div(rounds * pieces, PAIRS_PER_BATCH * messages.channels)
        spread = rounds if planner.nodes == 1 else min(rounds, planner.nodes)
        self.channels = min(messages.channels, spread * pieces)

    def time(self) -> float:
        """The picoseconds from when the blocks start until the last one ends."""
        streams = self._streams()
        if self._itineraries.planner.cluster.nodes == 1 or self._waves == 1:
            return self._waves * self._wave(streams, 1 / self._waves)
        far = [stream for stream in streams if stream.grows]
        return self._wave(streams, 1 / self._waves) + (self._waves - 1) * self._wave(far, 1 / self._waves)

    def _wave(self, streams: list[Stream], share: float) -> float:
        chunks = max(_chunks(self._plans[stream.by_network]) for stream in streams)
        if chunks <= 2 * CHUNKS_KEPT:
            return self._rehearse(streams, share, 1.0)
        some, more = (
            self._rehearse(streams, share, kept / chunks) for kept in (CHUNKS_KEPT, 2 * CHUNKS_KEPT)
        )
        return more + (more - some) * (chunks / CHUNKS_KEPT - 2)

    def _rehearse(self, streams: list[Stream], share: float, scale: float) -> float:
        """With `share` of the messages, each `scale` times its size. Each kind of link is its busiest one."""
        machines = self._itineraries.planner.cluster.nodes
        others = 1 if self._collective == "send_recv" else (machines - 1) * share
        counts = [
            {
                (kind, name): count * (others if kind in stream.grows else share if machines == 1 else 1)
                for kind, load in stream.loads.items()
                for name, count in load.items()
            }
            for stream in streams
        ]
        totals: Counter[tuple[Hashable, str]] = Counter()
        for own in counts:
            totals.update(own)
        busiest = {kind: (kind, name) for (kind, name), _ in reversed(totals.most_common())}
        rehearsal, costs = Rehearsal(in_turns=False), self._itineraries.costs
        for stream, own in zip(streams, counts, strict=True):
            plan = self._plans[stream.by_network]
            part = plan.parts[0]
            weights = {
                kind: own.get(link, 0) * plan.call.elements / part.count for kind, link in busiest.items()
            }
            line = rehearsal.line(stream.journey, partial(self._place, weights), SLOTS)
            line.is_read = True
            full, rest = divmod(round(part.count * scale), part.chunk_count)
            for sources, destinations in (((), (line,)), ((line,), ())):
                last = moves_of(plan, rest, sources, destinations, costs) if rest else []
                rehearsal.team(moves_of(plan, part.chunk_count, sources, destinations, costs) * full + last)
        return rehearsal.run()

    def _place(self, weights: dict[Hashable, float], crossing: Crossing) -> tuple[Hashable, float]:
        return self._kind(crossing), weights[self._kind(crossing)]

    def _kind(self, crossing: Crossing) -> Hashable:
        """Where there is a root, its machine's links are apart from the others'."""
        return re.sub(r"\d", "", crossing.name), time_on(crossing.link), self._is_far(crossing)

    def _is_far(self, crossing: Crossing) -> bool:
        return self._call.root is not None and self._collective != "send_recv" and crossing.at_receiver

    def _streams(self) -> list[Stream]:
        itineraries, call = self._itineraries, self._call
        root = (call.root or 0) % itineraries.gpus_per_machine
        key = "streams", self._collective, root, *(plan.protocol for plan in self._plans.values())
        if key not in itineraries.memory:
            itineraries.memory[key] = self._find_streams(root)
        streams: list[Stream] = itineraries.memory[key]
        return streams

    def _find_streams(self, root: int) -> list[Stream]:
        itineraries = self._itineraries
        small = itineraries.planner.miniature(min(itineraries.planner.cluster.nodes, 2))
        streams: dict[Hashable, Stream] = {}
        for sender, receiver in self._pairs(root, len(small.gpus)):
            by_network = (
                bool(small.topology) and small.transport(sender, receiver, 0, SEND_RECV).kind == "NET"
            )
            journey = itineraries.journey(
                small, sender, receiver, 0, SEND_RECV, self._plans[by_network].protocol
            )
            leaves = max(sender, receiver) >= itineraries.gpus_per_machine
            if leaves and self._collective == "gather":
                journey = _seen_from_receiver(journey)
            stream = streams.setdefault(
                (leaves, *map(self._kind, journey.crossings)), Stream(journey, by_network)
            )
            for crossing in journey.crossings:
                stream.loads[self._kind(crossing)][crossing.name] += 1
                if leaves and not self._is_far(crossing):
                    stream.grows.add(self._kind(crossing))
        return list(streams.values())

    def _pairs(self, root: int, ranks: int) -> Iterator[Edge]:
        """The messages of the first machine of two, or of the only one."""
        local = range(self._itineraries.gpus_per_machine)
        if self._collective == "send_recv":
            yield from ((rank, (rank + 1) % ranks) for rank in local)
            return
        for rank in local if self._collective == "all_to_all" else [root]:
            for peer in range(ranks):
                if peer != rank:
                    yield (peer, rank) if self._collective == "gather" else (rank, peer)


def _chunks(plan: Plan) -> float:
    return plan.parts[0].count / plan.parts[0].chunk_count


def _seen_from_receiver(journey: Journey) -> Journey:
    """In a Gather the root receives, so it is the sender's links that are in another machine."""
    passages = [
        passage._replace(
            crossings=tuple(one._replace(at_receiver=not one.at_receiver) for one in passage.crossings)
        )
        for passage in journey.passages
    ]
    return journey._replace(passages=tuple(passages))

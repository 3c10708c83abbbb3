"""The itineraries of a cluster's connections, boiled down to numbers and remembered between predictions."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from ncclmini.engine.links import latency_of, time_on
from ncclmini.hardware.link import Link
from ncclmini.planning.heads import RANK
from ncclmini.planning.planner import Planner
from ncclmini.transports import Wiring
from ncclmini.transports.costs import Costs
from ncclmini.transports.route import Itinerary
from ncclmini.units import to_ps

Found = TypeVar("Found")


class Crossing(NamedTuple):
    """A link, under the `name` that it has in every machine. It is in the sender's machine or the receiver's."""

    name: str
    at_receiver: bool
    link: Link
    times: tuple[float, float]  # the picoseconds that it needs for each message, and for each byte


class Passage(NamedTuple):
    """A stage, with the mere delays that follow it. The last three fields are as in `Itinerary`."""

    crossings: tuple[Crossing, ...]
    latency: int
    gate: int | None = None
    needs_data: bool = False
    frees_sender: bool = False


class Journey(NamedTuple):
    """`head` is None if the sending kernel itself waits for the `credit`. Times are in picoseconds."""

    passages: tuple[Passage, ...]
    credit: int
    head: int | None
    overheads: bool

    @property
    def crossings(self) -> list[Crossing]:
        return [crossing for passage in self.passages for crossing in passage.crossings]


@lru_cache(maxsize=32)
def memory_of(*what_decides_connections: Hashable) -> dict[Hashable, Any]:
    """A slider asks about one cluster again and again. Nothing in here depends on a size or a node count."""
    return {}


class Itineraries:
    def __init__(self, planner: Planner, costs: Costs | None) -> None:
        self.planner, self.costs = planner, costs
        cluster = planner.cluster
        self._memory = memory_of(replace(cluster, nodes=min(cluster.nodes, 2)), planner.settings, costs)
        self.gpus_per_machine = cluster.gpus_per_node
        self.is_split = planner.nodes != cluster.nodes  # NCCL sees several nodes in one machine
        # The ranks after which a ring repeats itself: odd nodes may swap their routes.
        swaps = planner.graphs["Ring"].cross_nic == 2 and cluster.nodes > 1
        self.period = cluster.gpus_per_node * (2 if swaps else 1)

    def remember(self, key: Hashable, find: Callable[[], Found]) -> Found:
        if key not in self._memory:
            self._memory[key] = find()
        found: Found = self._memory[key]
        return found

    def machines(self, small: Planner, sender: int, receiver: int) -> tuple[int, int]:
        """Where a connection's ends are. All the links to a switch are in the machine of the rank."""
        ranks = len(small.gpus)
        if max(sender, receiver) >= ranks:
            sender = receiver = min(sender, receiver)
        return sender // self.gpus_per_machine, receiver // self.gpus_per_machine

    def journey(
        self, small: Planner, sender: int, receiver: int, channel: int, algorithm: str, protocol: str
    ) -> Journey:
        """The way from one actor of a miniature to another."""
        here, there = self.machines(small, sender, receiver)
        ends = [
            (kind, actor % self.period if kind == RANK else 0)
            for actor in (sender, receiver)
            for kind in [small.actors.kind(actor)]
        ]
        # The channel decides only which NICs are used.
        route = small.lanes[channel % len(small.lanes)].route if here != there else None

        def find() -> Journey:
            way = Wiring(small, "prediction", self.costs).way(sender, receiver, channel, algorithm, "")
            return _boiled_down(way.itinerary(protocol), here, way.overheads)

        return self.remember((*ends, route, algorithm, protocol), find)


def _boiled_down(itinerary: Itinerary, senders_machine: int, overheads: bool) -> Journey:
    passages: list[Passage] = []
    for index, stage in enumerate(itinerary.stages):
        crossings = []
        for link in stage.links:
            _, machine, name = link.name.split(" ", 2)  # such as "node 3 nic0 out"
            crossings.append(Crossing(name, int(machine) != senders_machine, link, time_on(link)))
        rules = itinerary.gates.get(index), index in itinerary.needs_data, index + 1 == itinerary.sent_after
        passage = Passage(tuple(crossings), latency_of(stage), *rules)
        if passages and passage == Passage((), passage.latency) and not any(passages[-1][3:]):
            passages[-1] = passages[-1]._replace(latency=passages[-1].latency + passage.latency)
        else:
            passages.append(passage)
    head = None if itinerary.sent_after is None else to_ps(itinerary.head_us)
    return Journey(tuple(passages), to_ps(itinerary.credit_us), head, overheads)

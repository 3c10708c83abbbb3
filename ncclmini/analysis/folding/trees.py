"""Tree and NVLSTree. A small tree is simulated whole, and of a large one only the longest way from root to leaf."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise

from ncclmini.analysis.folding.fold import Edge, Fold, Script
from ncclmini.analysis.folding.itineraries import Itineraries
from ncclmini.analysis.folding.pipelines import pipeline_time
from ncclmini.analysis.folding.switches import NvlsFold
from ncclmini.analysis.folding.symmetry import Group
from ncclmini.planning.graphs import PLAIN_TREE
from ncclmini.planning.plan import Plan
from ncclmini.planning.trees import Family
from ncclmini.schedule import Team
from ncclmini.units import ceil_div

WHOLE_TREE_RANKS = 128


def tree_time(itineraries: Itineraries, plan: Plan) -> float:
    planner, in_switch = itineraries.planner, plan.algorithm == "NVLSTree"
    if planner.nodes <= 8 or plan.call.ranks <= WHOLE_TREE_RANKS:
        whole = NvlsTreeFold if in_switch else TreeFold
        return pipeline_time(whole(itineraries, planner.miniature(planner.cluster.nodes), plan))
    return pipeline_time((NvlsSpineFold if in_switch else SpineFold)(itineraries, plan))


class TreeFold(Fold):
    """With an even number of nodes the second tree is the first one's mirror image, and need not be simulated."""

    def colour(self, channel: int) -> int:
        return channel % 2 if self.plan.algorithm == "NVLSTree" else self.small.lanes[channel].tree

    def chain(self, channel: int, node: int) -> list[int]:
        route = self.small.graphs["Tree"].routes[self.small.lanes[channel].route]
        return [self.small.seats[node][gpu] for gpu in route.gpus]

    def hops(self, channel: int) -> Sequence[Edge]:
        chain = self.chain(channel, 0)
        down = list(pairwise(chain))
        if self.small.nodes > 1:
            exits = 1 if self.small.graphs["Tree"].pattern == PLAIN_TREE else 2
            down += [(gpu, self.chain(channel, 1)[0]) for gpu in chain[:exits]]
        return down + [(lower, upper) for upper, lower in down]

    def cast(self, group: Group) -> Iterable[int]:
        return () if self.is_mirrored and self.colour(group.channel) else super().cast(group)

    def site(self, machine: int, group: Group) -> Hashable:
        return min(machine, self.small.nodes - 1 - machine) if self.is_mirrored else machine

    @cached_property
    def is_mirrored(self) -> bool:
        return self.small.nodes % 2 == 0 and self.has_equal_trees

    @cached_property
    def has_equal_trees(self) -> bool:
        """Whether each group of channels on the first tree has its like on the second."""
        if self.is_ideal or self.itineraries.is_split:
            return False
        lanes, in_switch = self.small.lanes, self.plan.algorithm == "NVLSTree"
        largest = max(part.count for part in self.plan.parts)
        on_tree: tuple[list[Hashable], list[Hashable]] = [], []
        for group in self.symmetry.groups:
            route = 0 if in_switch else lanes[group.channel].route
            on_tree[self.colour(group.channel)].append(
                (route, round(group.size), round(group.part.count / largest, 1))
            )
        return on_tree[0] == on_tree[1]


class SpineFold(TreeFold):
    """Nodes 0 to `leaf` are the spine. Each one's sibling is a stub that repeats what that node sends up.

    The chains inside the upper nodes finish early on the way up and start early on the way down, so they are cut off.
    """

    def __init__(self, itineraries: Itineraries, plan: Plan) -> None:
        planner = itineraries.planner
        self.leaf = (planner.nodes - 1).bit_length()
        self._top_has_sibling = planner.nodes > (1 << self.leaf - 1) + 1
        self._is_complete = planner.nodes > 7 << self.leaf - 3
        machines = ceil_div(2 * self.leaf * planner.gpus_per_node, itineraries.gpus_per_machine)
        super().__init__(itineraries, planner.miniature(machines, (self._family, self._family)), plan)

    def _family(self, node: int, nodes: int) -> Family:
        """The stub beside node n is node n + leaf - 1."""
        if node == 0:
            return Family(None, (None, 1))
        if node >= self.leaf:
            return Family(node - 1 if node == self.leaf else node - self.leaf, (None, None))
        stub = node + self.leaf if node > 1 or self._top_has_sibling else None
        # The first child is a hop farther inside its parent's node. But where ports take turns, the second waits.
        second = self.is_ideal and (node > 1 or self._is_complete)
        return Family(node - 1, (stub, node + 1) if second else (node + 1, stub))

    @cached_property
    def is_mirrored(self) -> bool:
        return self.has_equal_trees

    def cast(self, group: Group) -> Iterable[int]:
        if self.is_mirrored and self.colour(group.channel):
            return ()
        return [rank for node in range(self.leaf + 1) for rank in self.ranks_in(node, group)]

    def ranks_in(self, node: int, group: Group) -> Sequence[int]:
        chain = self.chain(group.channel, node)
        return chain if node >= self.leaf - 1 else chain[:2]

    def site(self, machine: int, group: Group) -> Hashable:
        """A leaf of one tree is an inner node of the other: there, it is taken to be a leaf's parent."""
        tree = self.colour(group.channel)
        if self.itineraries.is_split or machine not in (self.leaf - 1, self.leaf):
            return machine, tree
        return self.is_mirrored or (machine == self.leaf) == tree

    @cached_property
    def scripts(self) -> list[Script]:
        scripts = super().scripts
        for group in {script.group for script in scripts}:
            for node in range(2 if self._top_has_sibling else 3, self.leaf + 1):
                self.line(*self._edge_up(node, group), group).twin = self.line(
                    *self._edge_up(node + self.leaf - 1, group), group
                )
        moves = [script_moves for script in scripts for script_moves in (script.full, script.last)]
        fed = {line for some in moves for move in some for line in move.destinations}
        fed |= {line.twin for line in fed if line.twin}
        for some in moves:
            some[:] = [move._replace(sources=tuple(filter(fed.__contains__, move.sources))) for move in some]
        return scripts

    def _edge_up(self, node: int, group: Group) -> Edge:
        first = self.chain(group.channel, node)[0]
        return first, self.channel(group.channel).parent[first]


class NvlsTreeFold(TreeFold, NvlsFold):
    """The tree joins the nodes' heads, and one head stands for all."""


class NvlsSpineFold(SpineFold, NvlsFold):
    def ranks_in(self, node: int, group: Group) -> Sequence[int]:
        return [self.small.seats[node][self._heads[0]]]

    def record(self, rank: int, group: Group, elements: range) -> Iterable[Team]:
        in_full = rank // self.small.gpus_per_node >= self.leaf - 1
        return [
            team for team in super().record(rank, group, elements) if in_full or team.name in _IN_THE_TREE
        ]

    def _edge_up(self, node: int, group: Group) -> Edge:
        parent = self._family(node, 0).parent or 0
        return self.ranks_in(node, group)[0], self.ranks_in(parent, group)[0]


_IN_THE_TREE = ("reduce", "up", "down")

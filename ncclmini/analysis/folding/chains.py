"""Ring Broadcast and Reduce: a pipeline, in which every machine in the middle adds the same delay."""

from collections import defaultdict
from collections.abc import Sequence

from ncclmini.analysis.folding.fold import Edge, Fold
from ncclmini.analysis.folding.itineraries import Itineraries
from ncclmini.analysis.folding.pipelines import pipeline_time
from ncclmini.analysis.folding.rings import hops_of_ring
from ncclmini.analysis.folding.symmetry import Group
from ncclmini.planning.plan import Plan

MACHINES_KEPT = 4  # the root's, in which the chain starts and may end, and three that it passes right through


def chain_time(itineraries: Itineraries, plan: Plan) -> float:
    machines = itineraries.planner.cluster.nodes
    fold = ChainFold(itineraries, itineraries.planner.miniature(min(machines, MACHINES_KEPT)), plan)
    time = pipeline_time(fold)
    return time + (machines - MACHINES_KEPT) * fold.delay_per_machine() if machines > MACHINES_KEPT else time


class ChainFold(Fold):
    """The root is at another place in each ring, and that is ignored in telling channels apart."""

    exact_channels = 7

    def hops(self, channel: int) -> Sequence[Edge]:
        hops = hops_of_ring(self.small, channel, 1)
        if self.small.nodes > 1:
            return hops
        start = [sender for sender, _ in hops].index(self.plan.call.root or 0)
        from_root = hops[start:] + hops[:start]
        return from_root[:-1] if self.plan.call.collective == "broadcast" else from_root[1:]

    def delay_per_machine(self) -> float:
        """How long the first slice takes from machine to machine. It is timed over two, as odd ones may differ."""
        gpus = self.itineraries.gpus_per_machine
        roots_machine = (self.plan.call.root or 0) // gpus
        passed: dict[tuple[Group, int], list[int]] = defaultdict(list)
        for script in self.scripts:
            passed[script.group, (script.rank // gpus - roots_machine) % MACHINES_KEPT] += script.ends[:1]
        # The chain's first rank waits for no slice. If it is all there is in its machine, start one further on.
        near, far = (2, 0) if gpus == 1 and self.plan.call.collective == "reduce" else (1, 3)
        return max(min(passed[group, far]) - min(passed[group, near]) for group in self.symmetry.groups) / 2

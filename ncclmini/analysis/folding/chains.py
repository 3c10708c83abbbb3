"""Ring Broadcast and Reduce: a pipeline, in which every machine in the middle adds the same delay."""

from collections.abc import Sequence

from ncclmini.analysis.folding.fold import Edge, Fold
from ncclmini.analysis.folding.itineraries import Itineraries
from ncclmini.analysis.folding.pipelines import pipeline_time
from ncclmini.analysis.folding.rings import hops_of_ring
from ncclmini.planning.plan import Plan


def chain_time(itineraries: Itineraries, plan: Plan) -> float:
    machines, gpus = itineraries.planner.cluster.nodes, itineraries.gpus_per_machine
    kept = min(machines, 4)
    fold = ChainFold(itineraries, itineraries.planner.miniature(kept), plan)
    time = pipeline_time(fold)
    if kept == machines:
        return time
    # The chain may start and end in the root's machine, so the delay is taken between the two after it.
    first = ((fold.plan.call.root or 0) // gpus + 1) * gpus
    ends = {(script.rank, script.group): script.ends[0] for script in fold.scripts if script.ends}
    delay = max(ends[first + gpus, group] - end for (rank, group), end in ends.items() if rank == first)
    return time + (machines - kept) * delay


class ChainFold(Fold):
    """The root is at another place in each ring, and that is ignored in telling channels apart."""

    def hops(self, channel: int) -> Sequence[Edge]:
        hops = hops_of_ring(self.small, channel, 1)
        if self.small.nodes > 1:
            return hops
        start = [sender for sender, _ in hops].index(self.plan.call.root or 0)
        from_root = hops[start:] + hops[:start]
        return from_root[:-1] if self.plan.call.collective == "broadcast" else from_root[1:]

"""What each rank does: one plain function of a rank and a loop for each algorithm and collective."""

from ncclmini.algorithms import ring
from ncclmini.loop import Loop
from ncclmini.planning.plan import COPY, Plan
from ncclmini.primitives import Algorithm, Rank

_ALGORITHMS: dict[tuple[str, str], Algorithm] = {
    ("Ring", "all_reduce"): ring.ring_all_reduce,
    ("Ring", "reduce_scatter"): ring.ring_reduce_scatter,
    ("Ring", "all_gather"): ring.ring_all_gather,
    ("Ring", "broadcast"): ring.ring_broadcast,
    ("Ring", "reduce"): ring.ring_reduce,
}


def algorithm_for(plan: Plan) -> Algorithm:
    return _alone if plan.algorithm == COPY else _ALGORITHMS[plan.algorithm, plan.call.collective]


def _alone(rank: Rank, loop: Loop) -> None:
    """With one rank, every collective is a copy."""
    rank.copy(loop.whole)

"""A job that hangs, seen only through each rank's log of its calls. The job's source gives an exercise away."""

from itertools import zip_longest

import numpy as np

from ncclmini.communicator import Communicator
from ncclmini.course.symptoms import Outcome, attempt
from ncclmini.engine.trace import Trace
from ncclmini.viz.table import Table

_GRADIENT_LENGTHS = (4096, 4096, 4608)


async def _train(comm: Communicator, unused: set[tuple[int, int]]) -> None:
    """`unused` holds a (step, layer) for each layer that this rank's batch gave no gradient."""
    for step in range(3):
        for layer, length in enumerate(_GRADIENT_LENGTHS):
            if (step, layer) not in unused:
                gradient = np.ones(length, np.float32)
                comm.all_reduce(gradient, gradient)
        await comm.synchronize()


def mystery_job() -> Outcome:
    return attempt(_train, [set(), set(), {(1, 0)}, set()])


def call_logs(trace: Trace) -> Table:
    """A column for each rank, with its calls in the order in which it made them."""
    ranks = sorted({call.rank for call in trace.calls})
    logs = [
        [
            call.name.partition(", ")[2].replace(" × float32, op=sum", "")
            for call in trace.calls
            if call.rank == rank
        ]
        for rank in ranks
    ]
    rows = [[number, *calls] for number, calls in enumerate(zip_longest(*logs, fillvalue=""), 1)]
    return Table(
        ["Call", *(f"Rank {rank}" for rank in ranks)], rows, "Each rank's calls and counts (simulated)"
    )

"""The time of a pipeline with any number of loops, from a rehearsal of the first few."""

from ncclmini.analysis.folding.fold import Fold

MOVES = 1500  # about as many as a slider can wait for
FEWEST_LOOPS, MOST_LOOPS = 12, 64


def pipeline_time(fold: Fold) -> float:
    """Once the pipeline is full, every further loop adds the same time."""
    moves = sum(len(script.full) for script in fold.scripts)
    loops = min(fold.full_loops, max(FEWEST_LOOPS, min(MOST_LOOPS, MOVES // max(moves, 1))))
    time = fold.run(loops)
    if loops == fold.full_loops:
        return time
    steady = [script for script in fold.scripts if len(script.ends) >= loops * len(script.full) > 0]
    pace = max(script.pace(loops // 4, loops - loops // 4) for script in steady)
    # In a deep pipeline, the way up and the way down may not have met on their shared links yet.
    return max(time + (fold.full_loops - loops) * pace, fold.full_loops * fold.busiest())

"""What `nm.plan` costs at 100,000 ranks, against 64 in the same run. Nothing is kept between calls."""

import statistics
import sys
import time

import ncclmini as nm
from ncclmini.planning.planner import remembered_topology
from ncclmini.viz.table import Table

TARGET = 3
TRIALS = 21
MACHINES = (("dgx-h100", 8), ("dgx-a100", 8), ("gh200", 4), ("h100-tcp", 1), ("dgx-h100", 4))


def milliseconds(preset: str, gpus_per_node: int, ranks: int) -> float:
    remembered_topology.cache_clear()
    began = time.perf_counter()
    nm.plan("all_reduce", "1GiB", nm.Cluster.preset(preset, ranks // gpus_per_node, gpus_per_node))
    return 1000 * (time.perf_counter() - began)


def main() -> int:
    rows = []
    for preset, gpus in MACHINES:
        trials = [[milliseconds(preset, gpus, ranks) for ranks in (64, 100_000)] for _ in range(TRIALS)]
        small, large = map(statistics.median, zip(*trials, strict=True))
        rows.append((preset, gpus, small, large, large / small))
    headers = ["Preset", "GPUs per node", "64 ranks (ms)", "100,000 ranks (ms)", "Ratio"]
    print(
        Table(headers, rows, f"Median of {TRIALS}, the cluster's creation included. Target: at most {TARGET}")
    )
    return int(any(row[-1] > TARGET for row in rows))


if __name__ == "__main__":
    sys.exit(main())

"""The figures in NCCL 2.28.9's cost model (src/graph/tuning.cc). Latencies are in µs, bandwidths in GB/s."""

from typing import NamedTuple


class Latencies(NamedTuple):
    """What a call costs to start, and what one hop costs on each medium."""

    base: float
    nvlink: float
    pci: float
    network: float


LATENCIES = {
    ("Tree", "LL"): Latencies(6.8, 0.6, 1.0, 5.0),
    ("Tree", "LL128"): Latencies(14.0, 1.25, 1.9, 8.5),
    ("Tree", "Simple"): Latencies(8.4, 4.0, 4.0, 14.0),
    ("Ring", "LL"): Latencies(6.6, 0.6, 1.0, 2.7),
    ("Ring", "LL128"): Latencies(14.0, 1.9, 2.5, 4.0),
    ("Ring", "Simple"): Latencies(8.4, 3.4, 5.7, 14.0),
    ("CollNetDirect", "Simple"): Latencies(0.0, 3.7, 3.7, 31.0),
    ("CollNetChain", "Simple"): Latencies(0.0, 2.8, 2.8, 30.0),
    ("NVLS", "Simple"): Latencies(0.0, 25.0, 0.0, 18.0),
    ("NVLSTree", "Simple"): Latencies(0.0, 25.0, 0.0, 20.9),
    ("PAT", "Simple"): Latencies(8.0, 4.0, 4.0, 14.0),
}

# Ceilings on bandwidth. A row is a generation (Volta, Ampere, Hopper, Blackwell), for 1, 2, and more nodes.
# LL's is for the whole communicator, and the others are for each route.
CEILINGS = {
    "LL": ((39, 39, 20.4), (87.7, 22.5, 19), (141, 45, 35), (282, 90, 70)),
    "Ring LL128": ((20, 20, 20), (20, 20, 20), (36.7, 36.7, 36.7), (73.4, 34.6, 73.4)),
    "Tree LL128": ((20, 20, 20), (20, 20, 20), (36.7, 36.7, 29), (55.6, 31.67, 20)),
    "Tree": ((26.5, 18.5, 10), (24, 23.6, 17.8), (38.7, 41.4, 36), (70, 42.8, 24)),
    "NVLSTree": ((26.5, 18.5, 10), (24, 23.6, 17.8), (0, 57.7, 45.5), (0, 96, 43.8)),
}
NVLS_EFFICIENCY = (0.0, 0.0, 0.85, 0.74)

# The share of its bandwidth that Tree reaches at middling sizes: for 64 B, 128 B and so on up to 256 MiB.
TREE_CORRECTIONS = {
    "LL":     (1, 1, 1, 1, .9, .8, .7, .7, .7, .7, .6, .5, .4, .4, .5, .6, .7, .8, .9, 1, 1, 1, 1),
    "LL128":  (1, 1, 1, 1, 1, .9, .8, .8, .8, .7, .6, .6, .6, .6, .6, .6, .8, .9, .9, .9, .9, 1, 1),
    "Simple": (.9, .9, .9, .9, .9, .9, .9, .8, .7, .6, .6, .5, .5, .5, .5, .6, .7, .8, .7, .7, .8, .9, .9),
}  # fmt: skip

# The graph of the route search that each algorithm runs on.
GRAPH_OF = {
    "Tree": "Tree",
    "Ring": "Ring",
    "CollNetDirect": "CollNet",
    "CollNetChain": "CollNet",
    "NVLS": "NVLS",
    "NVLSTree": "NVLS",
    "PAT": "Tree",
}

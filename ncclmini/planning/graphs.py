"""A graph is what NCCL's search finds for one algorithm: parallel routes through the GPUs of one node."""

from dataclasses import dataclass

# What a route is used as. The two tree patterns differ in which GPUs carry the links to other nodes.
RING, BALANCED_TREE, PLAIN_TREE, HEADS = "ring", "balanced tree", "plain tree", "heads"


@dataclass(frozen=True)
class Route:
    """A node's GPUs in order, entered by one NIC and left by another or the same. On one node there is no NIC.

    In a graph of `HEADS`, for the algorithms that reduce inside a switch, the first GPU is the head.
    """

    gpus: tuple[int, ...]
    nic_in: int | None = None
    nic_out: int | None = None


@dataclass(frozen=True)
class Graph:
    """Speeds are GB/s for each route. A type is the worst kind of path used: between GPUs, or to a NIC."""

    pattern: str
    routes: tuple[Route, ...]
    intra_speed: float
    inter_speed: float
    intra_type: str
    inter_type: str
    same_routes: bool  # NCCL's sameChannels: every route has the same order of GPUs
    cross_nic: int = 0  # 2: routes come in pairs that swap NICs, and odd nodes swap the pair
    latency_us: float = 0.0  # what the NIC says of itself

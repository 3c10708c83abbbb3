"""The wires that Blink and SCCL fit their schedules to."""

from collections.abc import Iterable

from ncclmini.errors import InvalidArgument
from ncclmini.hardware.cluster import Cluster
from ncclmini.units import whole_number

Links = list[list[int]]  # links[a][b] is how many links lead from rank a to rank b


def dgx1_subset(gpus: Iterable[int]) -> Cluster:
    """The part of a DGX-1 that a scheduler might give a job, such as [0, 1, 2, 5]. Ranks follow that order."""
    node = Cluster.preset("dgx-1").node
    assert node
    chosen = [whole_number("A GPU's number", gpu) for gpu in gpus] if isinstance(gpus, Iterable) else []
    if not chosen or max(chosen) >= len(node.gpus) or len(set(chosen)) < len(chosen):
        raise InvalidArgument(f"List some of a DGX-1's GPUs, from 0 to 7, once each, not {gpus!r}.")
    return Cluster.of(node.keeping(chosen), name=f"dgx-1, GPUs {' '.join(map(str, chosen))}")


def nvlinks_of(cluster: Cluster) -> Links:
    """The NVLinks that run straight from one GPU to another. Those to an NVSwitch do not count."""
    if not isinstance(cluster, Cluster):
        raise InvalidArgument(f"Expected a cluster such as dgx1_subset([0, 1, 2, 5]), not {cluster!r}.")
    links = [[0] * cluster.ranks for _ in range(cluster.ranks)]
    for link in cluster.node.nvlinks if cluster.node else ():
        if link.to.startswith("gpu"):
            for first in range(0, cluster.ranks, cluster.gpus_per_node):
                a, b = (first + int(end.removeprefix("gpu")) for end in (link.gpu, link.to))
                links[a][b] = links[b][a] = int(link.count)
    return links

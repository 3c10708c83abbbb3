"""The costs that tools/calibrate.py fitted to each preset's measurements, and which of them a cluster gets."""

import json
from functools import cache
from typing import Any

from ncclmini.datafiles import data_path
from ncclmini.hardware.cluster import Cluster
from ncclmini.transports.costs import Costs

# A machine without measurements borrows from the preset with the newest GPU that is no newer than its own.
_LENDERS = ((100, "dgx-b200"), (90, "dgx-h100"), (80, "dgx-a100"), (0, "dgx-1"))


def costs_of(cluster: Cluster) -> Costs | None:
    """None on the ideal cluster, where only messages cost time."""
    if cluster.node is None:
        return None
    gpu = min(cluster.node.gpus, key=lambda gpu: gpu.compute_capability)
    lender = next(name for oldest, name in _LENDERS if gpu.compute_capability >= oldest)
    return Costs(**_fits()["gh200" if gpu.c2c_bandwidth else lender]["costs"])


def is_calibrated(cluster: Cluster) -> bool:
    """Whether such a machine was measured: a preset, perhaps with fewer GPUs. The ideal cluster needs no fit."""
    if cluster.node is None:
        return True
    fit = _fits().get(cluster.name)
    if fit is None or (cluster.nodes > 1 and not fit["several_nodes"]):
        return False
    preset = _preset(cluster.name)
    assert preset.node
    return cluster.gpus_per_node <= preset.gpus_per_node and cluster.node == preset.node.with_gpus(
        cluster.gpus_per_node
    )


def time_label(cluster: Cluster) -> str:
    """What to say wherever one of this cluster's times is shown."""
    return "simulated" if is_calibrated(cluster) else "simulated, uncalibrated"


_preset = cache(Cluster.preset)


@cache
def _fits() -> dict[str, Any]:
    fits: dict[str, Any] = json.loads(data_path("presets", "fitted", "costs.json").read_bytes())["presets"]
    return fits

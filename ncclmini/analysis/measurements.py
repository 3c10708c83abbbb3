"""Times that other people measured on real machines. `data/README.md` gives the method and the credit."""

import json
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ncclmini.datafiles import data_path
from ncclmini.errors import InvalidArgument, unknown_name


@dataclass(frozen=True, eq=False)
class Sweep:
    """One collective on one machine. `sizes` rise, and are in bytes as nccl-tests counts them."""

    sizes: NDArray[np.int64] = field(repr=False)
    times_us: NDArray[np.float64] = field(repr=False)
    ranks: int
    collective: str
    description: str
    source: str


def sweep(name: str) -> Sweep:
    """The sweep of this name, such as "h100x8-dgxc-all_reduce"."""
    sweeps = json.loads(data_path("measurements", "sweeps.json").read_text(encoding="utf-8"))["sweeps"]
    if not isinstance(name, str) or name not in sweeps:
        raise InvalidArgument(unknown_name("sweep", name, sweeps))
    entry = sweeps[name]
    nodes = entry["nodes"]
    ranks = nodes * entry["gpus_per_node"]
    description = f"{ranks} × {entry['gpu']} in {nodes} node{'s' * (nodes > 1)}"
    if "nccl_version" in entry:
        description += f", NCCL {entry['nccl_version']}"
    if forced := [entry[key] for key in ("algo", "proto") if key in entry]:
        description += f", forced to {' and '.join(forced)}"
    sizes, times_us = np.array(entry["sizes"], np.int64), np.array(entry["times_us"], np.float64)
    return Sweep(sizes, times_us, ranks, entry["collective"], description, entry["source"])

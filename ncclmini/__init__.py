"""ncclmini: a small NCCL that moves real NumPy data between simulated GPUs, on a virtual clock."""

from ncclmini.api import build_channels, plan, run
from ncclmini.errors import Hang, InvalidArgument, InvalidUsage, NcclError
from ncclmini.hardware.cluster import Cluster
from ncclmini.hardware.machine import Machine
from ncclmini.simulation import Simulation

__all__ = [
    "Cluster",
    "Hang",
    "InvalidArgument",
    "InvalidUsage",
    "Machine",
    "NcclError",
    "Simulation",
    "build_channels",
    "plan",
    "run",
]

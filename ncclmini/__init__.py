"""ncclmini: a small NCCL that moves real NumPy data between simulated GPUs, on a virtual clock."""

from ncclmini.analysis.prediction import predict
from ncclmini.analysis.reading import read
from ncclmini.api import build_channels, plan, run, transport
from ncclmini.communicator import init_all
from ncclmini.errors import Hang, InvalidArgument, InvalidUsage, NcclError, NcclWarning, RemoteError, Timeout
from ncclmini.formats.chrome import save_chrome_trace
from ncclmini.hardware.cluster import Cluster
from ncclmini.hardware.fabric import Fabric
from ncclmini.hardware.machine import Machine
from ncclmini.runtime.faults import Faults
from ncclmini.runtime.founding import UniqueId
from ncclmini.simulation import Simulation

__all__ = [
    "Cluster",
    "Fabric",
    "Faults",
    "Hang",
    "InvalidArgument",
    "InvalidUsage",
    "Machine",
    "NcclError",
    "NcclWarning",
    "RemoteError",
    "Simulation",
    "Timeout",
    "UniqueId",
    "build_channels",
    "init_all",
    "plan",
    "predict",
    "read",
    "run",
    "save_chrome_trace",
    "transport",
]

"""A real cluster's wires as links that messages queue for, and what crossing them costs.

Bandwidths are NCCL's planning figures. The other costs are round figures of our own, and are not calibrated.
"""

from ncclmini.hardware.link import Link
from ncclmini.hardware.node import Node
from ncclmini.hardware.paths import Path

NVLINK_US, PCIE_US, NETWORK_US = 0.6, 1.0, 1.5  # one flight


def links_of(path: Path, node: int) -> tuple[Link, ...]:
    return tuple(Link(f"node {node} {wire.source} → {wire.target}", wire.bandwidth) for wire in path.wires)


def flight_us(path: Path) -> float:
    kinds = {wire.kind for wire in path.wires}
    return 0.0 if not kinds else NVLINK_US if kinds <= {"NVLink", "C2C"} else PCIE_US


def nic_port(hardware: Node, node: int, nic: int, way: str) -> Link:
    """A NIC's cable, "out" or "in"."""
    return Link(f"node {node} nic{nic} {way}", hardware.nics[nic].bandwidth)

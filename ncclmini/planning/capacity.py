"""The bandwidth that is left on every wire of a node, as one number.

The route search reserves bandwidth and takes it back up to a million times. So the amounts of all the wires lie
side by side in one long integer, each with a guard bit on top. Reserving a whole path is then one subtraction,
an overdrawn wire shows as a guard bit that was borrowed, and going back is just using the earlier number.
"""

from collections.abc import Iterable

from ncclmini.hardware.devices import LOCAL_BANDWIDTH, Gpu
from ncclmini.hardware.node import Node
from ncclmini.hardware.paths import Path, Wire, kind_of

_BITS = 25  # for one wire: an amount in MB/s, and the guard


class Capacity:
    """Start from `full` and subtract costs. What is left is enough if `left & guards == guards`."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._ports = {}
        for number, nic in enumerate(node.nics):
            name = f"nic{number}"
            self._ports[name, "in"] = Wire("network", name, nic.bandwidth, "port")
            self._ports[name, "out"] = Wire(name, "network", nic.bandwidth, "port")
        wires = (*node.wires, *self._ports.values())
        self._shift = {wire: place * _BITS for place, wire in enumerate(wires)}
        self.guards = sum(1 << (shift + _BITS - 1) for shift in self._shift.values())
        self.full = self.guards + sum(
            self._on([wire], min(wire.bandwidth, LOCAL_BANDWIDTH)) for wire in wires
        )

    def cost(self, path: Path, speed: float) -> int:
        """What one route of `speed` GB/s takes from the wires along a path."""
        source, target = path.devices[0], path.devices[-1]
        ports = [self._ports[end] for end in ((source, "in"), (target, "out")) if end in self._ports]
        cost = self._on([*path.wires, *ports], speed)
        cpu, gpu = self._node.cpus[0], self._node.devices.get(target)
        if path.type == "PHB" and kind_of(source) == "gpu" and (cpu.arch, cpu.vendor) == ("x86_64", "intel"):
            # An Intel host bridge cuts a GPU's traffic into small packets, each with a header.
            cost += self._on([wire for wire in path.wires if wire.kind == "PCIe"], speed / 5)
        if kind_of(source) == "nic" and isinstance(gpu, Gpu) and gpu.compute_capability < 80:
            # Before Ampere, receiving from a NIC also causes some traffic out of the GPU.
            last = path.wires[-1]
            cost += self._on([Wire(last.target, last.source, last.bandwidth, last.kind)], speed / 8)
        return cost

    def _on(self, wires: Iterable[Wire], speed: float) -> int:
        return sum(round(speed * 1000) << self._shift[wire] for wire in wires)

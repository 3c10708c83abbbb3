"""The way between two GPUs of a real cluster: every wire of the transport's paths, held at once.

The wires run at NCCL's planning bandwidths, and a hop has the latency of NCCL's model. Neither is calibrated.
"""

from dataclasses import replace

from ncclmini.hardware.cluster import Cluster
from ncclmini.hardware.link import Link
from ncclmini.hardware.paths import Path
from ncclmini.planning.constants import LATENCIES
from ncclmini.planning.transport import Transport
from ncclmini.transports.route import Route, Stage


def wired_route(cluster: Cluster, transport: Transport, sender: int, receiver: int) -> Route:
    assert cluster.node
    here, there = sender // cluster.gpus_per_node, receiver // cluster.gpus_per_node
    links = _links(transport.paths[0], here) + _links(transport.paths[-1], there)
    if transport.nic_out is not None and transport.nic_in is not None:
        for node, nic, way in ((here, transport.nic_out, "out"), (there, transport.nic_in, "in")):
            links.append(Link(f"node {node} nic{nic} {way}", cluster.node.nics[nic].bandwidth))
    medium = "network" if transport.kind == "NET" else "nvlink" if transport.paths[0].type == "NVL" else "pci"
    flight_us, fenced_us = (getattr(LATENCIES["Ring", protocol], medium) for protocol in ("LL", "Simple"))
    first, *others = dict.fromkeys(links)
    stage = Stage(transport.kind, (replace(first, latency_us=flight_us), *others))
    return Route((stage,), fenced_us - flight_us, flight_us, transport=transport.name)


def _links(path: Path, node: int) -> list[Link]:
    return [Link(f"node {node} {wire.source} → {wire.target}", wire.bandwidth) for wire in path.wires]

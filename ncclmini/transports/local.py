"""Inside a node: P2P, where one GPU reaches another's memory, and SHM, where both reach the host's."""

from ncclmini.hardware.link import Link
from ncclmini.hardware.paths import Path
from ncclmini.planning.transport import Transport
from ncclmini.transports.costs import Costs
from ncclmini.transports.route import RECEIVER, SENDER, Stage
from ncclmini.transports.shared_fifo import FifoRoute
from ncclmini.transports.wires import flight_us, links_of

# A CPU is built to serve its own memory. It passes one device's traffic on to another at a fraction of that rate.
PEER_SHARE_ACROSS_SOCKETS = 1 / 3


def p2p_route(transport: Transport, node: int, name: str, costs: Costs) -> FifoRoute:
    (path,) = transport.paths
    links = links_of(path, node, costs.nvlink_share) + _forwarding(path, node)
    flight = flight_us(path, costs)
    shortcut = Stage("sender writes the receiver's buffer", links, flight, lane=name)
    read = Stage("receiver reads the FIFO in the sender's memory", links, flight, lane=name)
    last_copy = ""
    stages: tuple[Stage, ...]
    if transport.relay is not None:
        stages = (
            Stage("sender writes the FIFO in the relay GPU", links[:1], flight, SENDER, "relay GPU"),
            Stage("receiver reads the FIFO in the relay GPU", links[1:], flight, "relay GPU", RECEIVER),
        )
    else:
        stages = (Stage("sender writes the FIFO in the receiver's memory", links, flight, lane=name),)
        last_copy = "receiver reads the FIFO in its own memory"
    return FifoRoute(
        transport=transport.name,
        stages=stages,
        # The shortcut shares the lane of the usual crossing, so that it cannot overtake an earlier slice.
        shortcut=shortcut if transport.relay is None else None,
        read=read if transport.read else None,
        last_copy=last_copy,
        fence_us=costs.fence_us + 2 * flight,
        credit_us=flight,
    )


def shm_route(transport: Transport, node: int, costs: Costs) -> FifoRoute:
    """No CPU copies anything: the two kernels write and read the host's memory themselves."""
    there, onward = transport.paths
    out, back = flight_us(there, costs), flight_us(onward, costs)
    stages = (
        Stage(
            "sender writes the FIFO in host memory",
            links_of(there, node, costs.nvlink_share),
            out,
            SENDER,
            "host memory",
        ),
        Stage(
            "receiver reads the FIFO in host memory",
            links_of(onward, node, costs.nvlink_share),
            back,
            "host memory",
        ),
    )
    return FifoRoute(
        transport=transport.name, stages=stages, fence_us=costs.fence_us + 2 * out, credit_us=out + back
    )


def _forwarding(path: Path, node: int) -> tuple[Link, ...]:
    return tuple(
        Link(
            f"node {node} {wire.source} forwarding to {wire.target}",
            wire.bandwidth * PEER_SHARE_ACROSS_SOCKETS,
        )
        for wire in path.wires
        if wire.kind == "CPU"
    )

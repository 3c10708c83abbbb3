"""Between a GPU and a switch that reduces. The switch keeps a FIFO as a rank does, and needs no proxy."""

from ncclmini.hardware.devices import NVSWITCH
from ncclmini.hardware.node import Node
from ncclmini.planning.transport import Transport
from ncclmini.transports.costs import Costs
from ncclmini.transports.route import RECEIVER, SENDER, Stage
from ncclmini.transports.shared_fifo import FifoRoute
from ncclmini.transports.wires import flight_us, links_of, nic_port

SWITCH = "switch"


def nvswitch_route(hardware: Node, node: int, gpu: int, to_switch: bool, costs: Costs) -> FifoRoute:
    """Half of the way from one GPU to another."""
    ends = f"gpu{gpu}", NVSWITCH
    path = hardware.path(*(ends if to_switch else ends[::-1]))
    links, flight = links_of(path, node, costs.switch_share), (flight_us(path, costs) + costs.switch_us) / 2
    if to_switch:
        return _route("NVLS", Stage("GPU to the NVSwitch", links, flight, SENDER, SWITCH), costs)
    return _route("NVLS", Stage("NVSwitch to the GPU", links, flight, SWITCH, RECEIVER), costs)


def sharp_route(hardware: Node, node: int, transport: Transport, to_switch: bool, costs: Costs) -> FifoRoute:
    """Half of `transport`, which leads from this GPU to its like in another node."""
    path = transport.paths[0 if to_switch else 1]
    links, flight = links_of(path, node, costs.nvlink_share), flight_us(path, costs) + costs.network_us / 2
    if to_switch:
        links = (*links, nic_port(hardware, node, transport.nic_out or 0, "out", costs))
        stage = Stage("GPU to the network's switch", links, flight, SENDER, SWITCH)
    else:
        links = (nic_port(hardware, node, transport.nic_in or 0, "in", costs), *links)
        stage = Stage("network's switch to the GPU", links, flight, SWITCH, RECEIVER)
    return _route("COLLNET/SHARP", stage, costs)


def _route(name: str, stage: Stage, costs: Costs) -> FifoRoute:
    """Only a GPU fences."""
    fence_us = 2 * stage.latency_us + (costs.fence_us if stage.source == SENDER else 0)
    return FifoRoute(transport=name, stages=(stage,), fence_us=fence_us, credit_us=stage.latency_us)

"""The stages that a slot passes through on its way from one GPU to another."""

from ncclmini.planning.planner import Planner
from ncclmini.transports.ideal import ideal_route
from ncclmini.transports.route import Route
from ncclmini.transports.wired import wired_route


def route_between(planner: Planner, sender: int, receiver: int, channel: int, algorithm: str) -> Route:
    ends = planner.gpus[sender], planner.gpus[receiver]
    if planner.cluster.network:
        return ideal_route(planner.cluster.network, *ends)
    return wired_route(planner.cluster, planner.transport(sender, receiver, channel, algorithm), *ends)

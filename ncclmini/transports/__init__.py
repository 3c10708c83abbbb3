"""The stages that a slot passes through on its way from one GPU to another."""

from dataclasses import dataclass

from ncclmini.hardware.fabric import Fabric
from ncclmini.planning.heads import NETWORK
from ncclmini.planning.planner import Planner
from ncclmini.transports.costs import Costs
from ncclmini.transports.ideal import ideal_route
from ncclmini.transports.local import p2p_route, shm_route
from ncclmini.transports.net import NetConnection
from ncclmini.transports.route import Way
from ncclmini.transports.switches import nvswitch_route, sharp_route


@dataclass(frozen=True)
class Wiring:
    """Makes the connections of one communicator. `name` tells its queue pairs from another's."""

    planner: Planner
    name: str
    costs: Costs | None  # none on the ideal cluster
    fabric: Fabric | None = None
    shared_qp: bool = False

    def way(self, sender: int, receiver: int, channel: int, algorithm: str, purpose: str) -> Way:
        planner, cluster = self.planner, self.planner.cluster
        if planner.actors.is_switch(sender) or planner.actors.is_switch(receiver):
            return self._way_of_switch(sender, receiver, algorithm)
        source, target = planner.gpus[sender], planner.gpus[receiver]
        if cluster.network:
            return ideal_route(cluster.network, source, target)
        assert cluster.node
        assert self.costs
        transport = planner.transport(sender, receiver, channel, algorithm)
        name, node = f"channel {channel} for {purpose} of {self.name}", source // cluster.gpus_per_node
        if transport.kind == "P2P":
            return p2p_route(transport, node, f"P2P from {source} to {target}, {name}", self.costs)
        if transport.kind == "SHM":
            return shm_route(transport, node, self.costs)
        return NetConnection(
            cluster.node,
            transport,
            source,
            target,
            name,
            planner.settings,
            self.costs,
            self.fabric,
            self.shared_qp,
        ).route()

    def _way_of_switch(self, sender: int, receiver: int, algorithm: str) -> Way:
        planner, (rank, switch) = self.planner, sorted((sender, receiver))
        hardware = planner.cluster.node
        assert hardware
        assert self.costs
        node, gpu = divmod(planner.gpus[rank], len(hardware.gpus))
        to_switch = switch == receiver
        if planner.actors.kind(switch) == NETWORK:
            return sharp_route(hardware, node, planner.uplink(rank, algorithm), to_switch, self.costs)
        return nvswitch_route(hardware, node, gpu, to_switch, self.costs)

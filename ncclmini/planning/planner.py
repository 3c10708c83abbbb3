"""Turns calls into plans, for one cluster and one set of variables."""

from dataclasses import replace
from functools import cached_property, lru_cache

from ncclmini.errors import InvalidArgument
from ncclmini.hardware.cluster import Cluster
from ncclmini.planning.call import Call
from ncclmini.planning.channels import Channel, build_channel, ring_route
from ncclmini.planning.chunk_size import Chunking
from ncclmini.planning.chunks import FIFO_VARIABLES, Slotting, slot_size
from ncclmini.planning.constants import GRAPH_OF
from ncclmini.planning.costs import CostModel
from ncclmini.planning.graphs import PLAIN_TREE, Graph, Route
from ncclmini.planning.lanes import ideal_lanes, lanes_of, nvls_channels
from ncclmini.planning.plan import COPY, CUSTOM, Part, Plan
from ncclmini.planning.split import interleave, split
from ncclmini.planning.threads import channels_and_threads
from ncclmini.planning.topology import Topology
from ncclmini.planning.transport import Transport
from ncclmini.planning.tuner import best, candidates_for
from ncclmini.settings import PROTOCOLS, Settings
from ncclmini.units import round_up

# On the ideal cluster every GPU counts as a node, so there is nothing to search.
_LONE_GPU = Graph(PLAIN_TREE, (Route((0,)),), float("inf"), float("inf"), "LOC", "LOC", True)


@lru_cache(maxsize=32)
def topology_of(cluster: Cluster, settings: Settings) -> Topology:
    """Remembered because a search can take a second, and a slider asks again and again. Nothing in it changes."""
    return Topology(cluster, settings)


class Planner:
    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        if not isinstance(cluster, Cluster):
            raise InvalidArgument(f"Expected a cluster such as nm.Cluster.ideal(4), not {cluster!r}.")
        self.cluster, self.settings = cluster, settings
        self.topology = topology = None if cluster.network else topology_of(cluster, settings)
        self.nodes = topology.nodes if topology else cluster.ranks
        self.gpus_per_node = cluster.ranks // self.nodes
        self.graphs = topology.graphs if topology else {"Ring": _LONE_GPU, "Tree": _LONE_GPU}
        self.lanes = lanes_of(topology, settings) if topology else ideal_lanes(settings)

    @cached_property
    def channels(self) -> list[Channel]:
        """Built only when data moves or somebody asks: a plan needs no list of ranks."""
        ring, tree = self.graphs["Ring"], self.graphs["Tree"]
        built = {lane: build_channel(ring, tree, lane, self.nodes) for lane in dict.fromkeys(self.lanes)}
        return [built[lane] for lane in self.lanes]

    def transport(self, sender: int, receiver: int, channel: int, algorithm: str) -> Transport:
        assert self.topology, "the ideal cluster has no transports"
        nics = (self._nic(rank, channel, algorithm) for rank in (sender, receiver))
        return self.topology.transport(sender, receiver, *nics)

    def _nic(self, rank: int, channel: int, algorithm: str) -> int | None:
        """The NIC that a rank uses on a channel. None: the graph does not say, so take the nearest."""
        node, gpu = divmod(rank, self.gpus_per_node)
        if algorithm not in ("Ring", "Tree", "PAT"):
            return None
        lane, graph = self.lanes[channel], self.graphs[GRAPH_OF[algorithm]]
        route = ring_route(graph, lane, node) if algorithm == "Ring" else graph.routes[lane.route]
        return route.nic_in if gpu == route.gpus[0] else route.nic_out

    def slot_sizes(self) -> dict[str, int]:
        return {protocol: slot_size(protocol, self.settings) for protocol in PROTOCOLS}

    def plan(self, call: Call) -> Plan:
        if (
            call.op
            and call.dtype.startswith("float8")
            and self.topology
            and self.topology.compute_capability < 90
        ):
            raise InvalidArgument(
                f"Reducing {call.dtype} needs compute capability 90, and these GPUs have "
                f"{self.topology.compute_capability}. Use a wider type, or a cluster such as dgx-h100."
            )
        candidates = (
            [] if call.ranks == 1 else candidates_for(call, self.topology, self.settings, len(self.lanes))
        )
        if call.ranks == 1 or (not call.count and all(candidate.disabled for candidate in candidates)):
            whole = (Part(0, 0, call.elements, call.elements),) if call.count else ()
            note = "With nothing to exchange, NCCL consults no algorithm, protocol or channel."
            return Plan(call, COPY, Slotting("Simple", 0), 0, 1, whole, notes=(note,))
        winner = best(call, candidates, self.settings)
        plan = self._lay_out(call, winner.algorithm, winner.protocol)
        return replace(
            plan, estimate_us=winner.estimate_us, candidates=tuple(candidates), notes=self._notes(plan)
        )

    def plan_custom(self, call: Call) -> Plan:
        """For an algorithm of the user's: Ring's protocol and split, but each part in a single loop.

        Its slots hold the whole buffer, flags and all, unless the user has chosen their size.
        """
        ring = Planner(self.cluster, self.settings.with_variable("NCCL_ALGO", "Ring")).plan(call)
        if ring.algorithm == COPY:
            return ring
        slotting = Slotting.of(call, CUSTOM, ring.protocol, self.settings)
        if not self.settings.text(FIFO_VARIABLES[ring.protocol]):
            slotting = replace(
                slotting, slot_size=max(slotting.slot_size, round_up(2 * call.size + 2048, 2048))
            )
        parts = tuple(
            replace(part, chunk_count=slotting.largest_chunk // call.element_size) for part in ring.parts
        )
        note = "The algorithm is your own. The protocol and the channels are those that Ring would get."
        return Plan(call, CUSTOM, slotting, ring.threads, ring.channel_target, parts, notes=(note,))

    def _lay_out(self, call: Call, algorithm: str, protocol: str) -> Plan:
        """The channels, threads, parts and chunks that follow from the tuner's choice."""
        pool, ring = self._pool(algorithm), self.graphs["Ring"]
        heads = len(self.graphs[GRAPH_OF[algorithm]].routes)
        slow_ring = len(ring.routes) * ring.intra_speed <= 12
        target, threads = channels_and_threads(
            call, algorithm, protocol, pool, self.settings, heads=heads, slow_ring=slow_ring
        )
        slotting = Slotting.of(call, algorithm, protocol, self.settings)
        slow_nvls = algorithm == "NVLS" and self._nvls_is_slow()
        chunking = Chunking(
            call.collective,
            algorithm,
            slotting,
            self.nodes,
            self.gpus_per_node,
            heads,
            slow_nvls,
            self.settings,
        )
        sharing = {"Ring": call.ranks, "NVLS": heads, "NVLSTree": heads, "CollNetDirect": heads}
        chunks_per_loop = sharing.get(algorithm, 1) if call.collective == "all_reduce" else 1
        if algorithm.startswith("CollNet") or (algorithm == "NVLS" and self.nodes > 1):
            parts = interleave(call, target, chunking, chunks_per_loop)
        else:
            parts = split(call, target, pool, chunking)
        return Plan(call, algorithm, slotting, threads, target, parts, chunks_per_loop)

    def _pool(self, algorithm: str) -> int:
        if self.topology is None or not algorithm.startswith("NVLS"):
            return len(self.lanes)
        own = nvls_channels(self.topology, self.settings)
        return min(own, len(self.lanes)) if algorithm == "NVLS" and self.nodes > 1 else own

    def _nvls_is_slow(self) -> bool:
        if self.topology is None or self.nodes == 1:
            return False
        return CostModel(self.topology, self.settings, "all_reduce", "NVLS").bandwidth("Simple") < 150

    def _notes(self, plan: Plan) -> tuple[str, ...]:
        used = f"It uses {plan.channels} of the {self._pool(plan.algorithm)} channels that {plan.algorithm} has here."
        if self.topology is None:
            return used, "NCCL's model does not cover the ideal cluster, which prefers Ring and Simple."
        graph = self.graphs[GRAPH_OF[plan.algorithm]]
        origin = (
            "come from ncclmini's own search, so NCCL's may order the GPUs differently"
            if self.topology.searched
            else "are those that NCCL's own search finds on this machine"
        )
        return (
            "The estimates are NCCL's own: latency + size / bandwidth, with corrections for some sizes.",
            used,
            f"The routes ({len(graph.routes)} × {graph.intra_speed:g} GB/s inside a node) {origin}.",
        )

"""Turns calls into plans, for one cluster and one set of variables."""

from dataclasses import replace
from functools import cached_property

from ncclmini.errors import InvalidArgument, InvalidUsage
from ncclmini.hardware.cluster import Cluster
from ncclmini.planning.call import Call
from ncclmini.planning.channels import Channel, channel_count
from ncclmini.planning.chunks import FIFO_VARIABLES, Slotting, slot_size
from ncclmini.planning.plan import COPY, CUSTOM, Part, Plan
from ncclmini.planning.split import split
from ncclmini.planning.threads import channels_and_threads
from ncclmini.settings import PROTOCOLS, Settings
from ncclmini.units import round_up


class Planner:
    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        if not isinstance(cluster, Cluster):
            raise InvalidArgument(f"Expected a cluster such as nm.Cluster.ideal(4), not {cluster!r}.")
        self.cluster = cluster
        self.settings = settings
        self.pool = channel_count(1, settings)

    @cached_property
    def channels(self) -> list[Channel]:
        return [Channel(list(range(self.cluster.ranks)))] * self.pool

    def slot_sizes(self) -> dict[str, int]:
        return {protocol: slot_size(protocol, self.settings) for protocol in PROTOCOLS}

    def plan(self, call: Call, *, custom: bool = False) -> Plan:
        """`custom` plans for an algorithm of the user's: Ring's split, but each part in a single loop."""
        if call.ranks == 1:
            whole = (Part(0, 0, call.elements, call.elements),) if call.count else ()
            return Plan(call, COPY, Slotting("Simple", 0), 0, 1, whole)
        algorithm, protocol = self._choose(call)
        target, threads = channels_and_threads(call, protocol, self.pool, self.settings)
        slotting = (
            self._roomy(call, protocol) if custom else Slotting.of(call, algorithm, protocol, self.settings)
        )
        parts = tuple(
            Part(channel, elements.start, len(elements), slotting.largest_chunk // call.element_size)
            for channel, elements in enumerate(split(call, protocol, target, self.pool))
        )
        return Plan(call, CUSTOM if custom else algorithm, slotting, threads, target, parts)

    def _choose(self, call: Call) -> tuple[str, str]:
        """On the ideal cluster flags are free, so nothing beats Simple, which has the largest chunks."""
        algorithms = self.settings.allowed("NCCL_ALGO", call.nccl_name)
        protocols = self.settings.allowed("NCCL_PROTO", call.nccl_name)
        if (algorithms is not None and "Ring" not in algorithms) or protocols == frozenset():
            raise InvalidUsage(f"NCCL_ALGO and NCCL_PROTO leave {call.nccl_name} nothing to run. Allow Ring.")
        return "Ring", next(name for name in reversed(PROTOCOLS) if protocols is None or name in protocols)

    def _roomy(self, call: Call, protocol: str) -> Slotting:
        """Slots that hold the whole buffer, flags and all, unless the user has chosen their size."""
        slotting = Slotting.of(call, CUSTOM, protocol, self.settings)
        if self.settings.text(FIFO_VARIABLES[protocol]):
            return slotting
        return replace(slotting, slot_size=max(slotting.slot_size, round_up(2 * call.size + 2048, 2048)))

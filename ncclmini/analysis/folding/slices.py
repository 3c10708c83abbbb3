"""Turns a step into moves: what each of its slices costs its team and its links."""

from typing import NamedTuple

from ncclmini.analysis.folding.rehearsal import Line, Move
from ncclmini.planning.plan import Plan
from ncclmini.protocols import PROTOCOLS
from ncclmini.transports.costs import Costs
from ncclmini.units import to_ps


class Slice(NamedTuple):
    """The fields are as in `Move`."""

    size: int
    busy: int
    messages: int


class Slicer:
    def __init__(self, plan: Plan, costs: Costs | None) -> None:
        self._plan, self._costs = plan, costs
        self._known: dict[tuple[int, int, bool, bool, int], list[Slice]] = {}

    def moves(
        self,
        length: int,
        sources: tuple[Line, ...],
        destinations: tuple[Line, ...],
        is_switch: bool = False,
        together: int = 1,
    ) -> list[Move]:
        """Those of a step of `length` elements."""
        overheads = not destinations or destinations[0].journey.overheads
        key = length, len(sources) + len(destinations), overheads, is_switch, together
        if key not in self._known:
            self._known[key] = self.slices(*key)
        return [Move(sources, destinations, *one) for one in self._known[key]]

    def slices(
        self, length: int, peers: int, overheads: bool = True, is_switch: bool = False, together: int = 1
    ) -> list[Slice]:
        """Without `overheads` flags are free, and a chunk is one message. A switch keeps up with its links."""
        plan, costs, slices = self._plan, None if is_switch else self._costs, []
        protocol, element_size = plan.protocol, plan.call.element_size
        for index, (start, stop) in enumerate(plan.slotting.slices(length, element_size)):
            size = (stop - start) * element_size
            busy = to_ps(costs.work_us(protocol, size, plan.threads, peers, together)) if costs else 0
            if overheads:
                size = PROTOCOLS[protocol].wire_size(size)
            slices.append(Slice(size, busy, int(overheads or not index)))
        return slices

"""A plan: everything that NCCL decides about one call."""

from dataclasses import dataclass

from ncclmini.planning.call import Call
from ncclmini.planning.chunks import Slotting
from ncclmini.units import format_size

COPY = "Copy"  # what a lone rank does in place of an algorithm
CUSTOM = "Custom"  # an algorithm that the user passed as a function


@dataclass(frozen=True)
class Part:
    """One channel's share of the buffer, in elements. In AllGather and ReduceScatter: of every rank's block."""

    channel: int
    start: int
    count: int
    chunk_count: int  # the most that one primitive moves


@dataclass(frozen=True, repr=False)
class Plan:
    call: Call
    algorithm: str
    slotting: Slotting
    threads: int
    channel_target: int
    parts: tuple[Part, ...]

    @property
    def protocol(self) -> str:
        return self.slotting.protocol

    @property
    def channels(self) -> int:
        """The channels really used."""
        return len(self.parts)

    def loops(self, part: Part) -> list[range]:
        """The elements of each pass of the algorithm: a chunk per rank in Ring AllReduce, otherwise one chunk."""
        ring_all_reduce = (self.algorithm, self.call.collective) == ("Ring", "all_reduce")
        length = part.chunk_count * (self.call.ranks if ring_all_reduce else 1)
        stop = part.start + part.count
        return [range(start, min(start + length, stop)) for start in range(part.start, stop, length)]

    def __repr__(self) -> str:
        return (
            f"<plan for {self.call.nccl_name} of {format_size(self.call.size)} on {self.call.ranks} ranks: "
            f"{self.algorithm}, {self.protocol}, {self.channels} × {self.threads} threads>"
        )

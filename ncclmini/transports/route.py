"""What a transport tells the engine about a connection."""

from dataclasses import dataclass

from ncclmini.hardware.link import Link


@dataclass(frozen=True)
class Stage:
    """One leg of the way. A message holds all its links at once, and arrives whole before the next leg starts.

    Links with the same name are the same link, whichever connections use them.
    """

    name: str
    links: tuple[Link, ...]


@dataclass(frozen=True)
class Route:
    stages: tuple[Stage, ...]
    fence_us: float = 0.0  # how long after the data a new tail arrives
    credit_us: float = 0.0  # how long a new head takes to reach the sender
    overheads: bool = True  # False: only payload takes bandwidth, and a chunk's slices are one message
    transport: str = "ideal"  # as in NCCL's log
    slowdown: float = 1.0  # a fault: its bytes take so many times as long

    @property
    def atomic_bytes(self) -> int:
        return min(link.atomic_bytes for stage in self.stages for link in stage.links)

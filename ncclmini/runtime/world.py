"""What all the hosts of one simulation share."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from ncclmini.engine.engine import Engine
from ncclmini.engine.ledger import Finding, Ledger
from ncclmini.engine.tasks import Venue
from ncclmini.errors import InvalidArgument
from ncclmini.hardware.fabric import Fabric
from ncclmini.planning.planner import Planner
from ncclmini.runtime.faults import Faults
from ncclmini.units import quantity, to_ps

# Our own round figures. On the ideal cluster the host costs nothing.
LAUNCH_US, CONNECT_US = 4.0, 10_000.0

# The share of a launch for which a host has its node's CUDA driver to itself.
_LOCKED_SHARE = {"process": 0.0, "thread": 0.25, "single": 1.0}


@dataclass(frozen=True)
class HostCosts:
    """In picoseconds: a kernel's launch, the part of it that excludes the node's other launches, and a set-up."""

    launch: int
    locked: int
    connect: int

    @classmethod
    def of(
        cls, planner: Planner, launch_us: float | None = None, connect_us: float | None = None
    ) -> "HostCosts":
        real = planner.topology is not None
        launch = to_ps(quantity("launch_us", LAUNCH_US * real if launch_us is None else launch_us))
        connect = to_ps(quantity("connect_us", CONNECT_US * real if connect_us is None else connect_us))
        return cls(launch, round(launch * _LOCKED_SHARE[planner.settings.launch]), connect)


@dataclass
class World:
    """`connected` starts with every connection up, as after a benchmark's warm-up."""

    engine: Engine
    planner: Planner
    costs: HostCosts
    faults: Faults = field(default_factory=Faults)
    connected: bool = False
    fabric: Fabric | None = None
    ledgers: list[Ledger] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # to become warnings
    fates: dict[int, str] = field(default_factory=dict)  # by GPU, once its program is over
    ranks_taken: dict[object, dict[int, int]] = field(default_factory=dict)  # by unique id: each GPU's rank
    _venues: dict[Hashable, Venue] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.fabric, Fabric | None):
            raise InvalidArgument(f"fabric must be such as nm.Fabric(spines=4), not {self.fabric!r}.")
        if self.fabric and self.planner.cluster.network:
            raise InvalidArgument(
                "The ideal cluster has no NICs for a fabric to join. Use a preset or a Machine."
            )

    def venue(self, key: Hashable, invited: Sequence[int], size: int | None = None) -> Venue:
        """The place where the hosts that know the same `key` meet."""
        if key not in self._venues:
            self._venues[key] = Venue(invited, size or len(invited), self.costs.connect)
        return self._venues[key]

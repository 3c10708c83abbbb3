"""A cluster: some GPUs and the wires between them."""

from dataclasses import dataclass

from ncclmini.errors import InvalidArgument
from ncclmini.hardware.link import Link
from ncclmini.units import quantity, whole_number


@dataclass(frozen=True)
class IdealNetwork:
    """The textbook network: every GPU has one outgoing and one incoming `port`, and reaches any other."""

    port: Link
    overheads: bool


@dataclass(frozen=True, repr=False)
class Cluster:
    """Make one with `Cluster.ideal`."""

    name: str
    ranks: int
    network: IdealNetwork

    @classmethod
    def ideal(
        cls,
        ranks: int,
        alpha_us: float = 1.0,
        bandwidth: float = 100.0,
        *,
        latency_us: float = 0.0,
        overheads: bool = False,
        atomic_bytes: int = 128,
    ) -> "Cluster":
        """The textbook network, on which simulated times equal the hand formulas.

        A message occupies its sender's outgoing and its receiver's incoming port for α + bytes/B, where α is
        `alpha_us` and B is `bandwidth` in GB/s. The other arguments each let some reality in:

        - `latency_us`: the time of flight, during which the ports are free again.
        - `overheads`: flags take up bandwidth, a fence waits for a round trip, and a credit has to fly back.
        - `atomic_bytes`: the largest store that arrives in one piece. 64 tears the lines of LL128.
        """
        if atomic_bytes not in (4, 8, 16, 32, 64, 128):
            raise InvalidArgument(f"atomic_bytes must be 4, 8, 16, 32, 64 or 128, not {atomic_bytes!r}.")
        port = Link(
            "port",
            quantity("bandwidth (in GB/s)", bandwidth, may_be_zero=False),
            quantity("latency_us", latency_us),
            quantity("alpha_us", alpha_us),
            int(atomic_bytes),
        )
        return cls("ideal", whole_number("ranks", ranks, minimum=1), IdealNetwork(port, bool(overheads)))

    def __repr__(self) -> str:
        port = self.network.port
        return (
            f"<ideal cluster: {self.ranks} GPUs, α = {port.per_message_us:g} µs, B = {port.bandwidth:g} GB/s>"
        )

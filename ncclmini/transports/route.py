"""What a transport is to the engine: stages that a slot passes through, and a carrier that takes it along them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from ncclmini.hardware.link import Link
from ncclmini.protocols.fifo import Bytes

SENDER, SEND_PROXY, RECV_PROXY, RECEIVER = "sender GPU", "sender proxy", "receiver proxy", "receiver GPU"

Then = Callable[[], object]


@dataclass(frozen=True, eq=False)
class Stage:
    """One leg of the way. A message is on all its links at once, and arrives whole before the next leg starts.

    Links with the same name are the same link, whichever connections use them. Messages in one `lane` never
    overtake one another; by default a stage is its own lane. A stage that is no `copy` only carries a signal.
    """

    name: str
    links: tuple[Link, ...] = ()
    latency_us: float = 0.0
    source: str = SENDER
    target: str = RECEIVER
    lane: str = ""
    copy: bool = True


@dataclass(eq=False, slots=True)
class Parcel:
    """A slice in transit. `size` is what it costs the links, and `direct` says that its buffers are registered.

    The sending kernel takes `writing` picoseconds over it, while its first bytes are already on their way.
    """

    protocol: str
    step: int
    end: int  # the step after its last slot
    wire: Bytes
    size: int
    first_slice: bool
    direct: bool
    record: Any  # its `Transfer` in the trace, which only the engine looks at
    writing: int


class Port(Protocol):
    """What the engine lets a carrier do with its connection."""

    after: Callable[..., None]  # the clock's: a delay in picoseconds, an action, and its arguments

    def move(self, stage: Stage, step: int, size: int, then: Then, messages: int = 1) -> None:
        """Queue for a stage, and cross it."""

    def set_out(
        self, stage: Stage, parcel: Parcel, then: Callable[[Parcel], object], messages: int = 1
    ) -> None:
        """The same for a parcel's first stage, which cannot end before the kernel has written it all."""

    def aim(self, parcel: Parcel) -> None:
        """Note that a parcel is on its way to its slot in the receiver's FIFO."""

    def has_address(self, parcel: Parcel) -> bool:
        """Whether the receiver has named the place in its output where this parcel belongs."""

    def land(self, parcel: Parcel) -> None:
        """Store a parcel where the receiver looks for it."""

    def advance_tail(self, tail: int) -> None: ...

    def free_slots(self, head: int) -> None:
        """Note that the receiver's FIFO may be written again, up to `head`."""

    def advance_head(self, head: int) -> None:
        """Tell the sending kernel that it has room."""


class Carrier(Protocol):
    def send(self, parcel: Parcel) -> None:
        """The sending kernel has filled a slot."""

    def expect(self, steps: range) -> None:
        """The receiving kernel has started, and will want a slice at each of these steps."""

    def consumed(self, step: int) -> None:
        """The receiving kernel has read everything before `step`."""


@dataclass(frozen=True)
class Itinerary:
    """What a carrier does with a slice, as a table. It is all that a prediction needs to know of a connection.

    - `gates`: the stages, by index, that wait for a free slot at the receiver, and how many slots they may be ahead.
    - `credit_us`: how long the news of a free slot takes to get there.
    - `sent_after`: the sender has a FIFO of its own, and hears `head_us` after so many stages that a slot is free.
      None: there is one FIFO, and the sending kernel itself waits for the credit.
    - `needs_data`: the stages that an empty slice skips.
    """

    stages: tuple[Stage, ...]
    credit_us: float = 0.0
    gates: dict[int, int] = field(default_factory=dict)
    sent_after: int | None = None
    head_us: float = 0.0
    needs_data: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Way:
    """How one connection runs. `transport` is its name in NCCL's log.

    `last_copy` names the receiving kernel's read of the FIFO, if that is in its own memory and so crosses no link.
    """

    transport: str
    last_copy: str = ""
    atomic_bytes: int = 128
    overheads: bool = True  # False: only payload takes bandwidth, and a chunk's slices are one message
    tail_follows_data: bool = True  # False: the receiver may hear of a slice before its bytes have landed

    def local_copies(self, protocol: str) -> tuple[str, str]:
        """The names of the sender's write and the receiver's read, where they cross no link."""
        return "", self.last_copy

    def open(self, port: Port) -> Carrier:
        raise NotImplementedError

    def itinerary(self, protocol: str) -> Itinerary:
        raise NotImplementedError

"""A communicator from the inside: what all its ranks share, and what each has of its own."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property, partial

from numpy.lib.array_utils import byte_bounds

from ncclmini.engine.arithmetic import Array
from ncclmini.engine.ledger import Ledger
from ncclmini.engine.pipe import Pipe
from ncclmini.engine.tasks import Task
from ncclmini.engine.trace import Ends
from ncclmini.errors import InvalidUsage, RemoteError
from ncclmini.planning.call import Call
from ncclmini.planning.chunks import slot_size
from ncclmini.planning.layout import plan_custom, plan_group
from ncclmini.planning.messages import MessagePlanner
from ncclmini.planning.plan import CUSTOM, SEND_RECV, Plan
from ncclmini.planning.planner import Planner
from ncclmini.primitives import Algorithm
from ncclmini.runtime.world import World
from ncclmini.settings import PROTOCOLS
from ncclmini.transports import Wiring


class Clique:
    """The planner's decisions, and connections that outlive any call.

    Nothing matches calls up. Two ranks' calls pair only because their bytes meet in the same FIFO.
    """

    def __init__(self, world: World, planner: Planner, custom: Algorithm | None = None) -> None:
        self.world, self.planner, self.custom = world, planner, custom
        self.ledger = Ledger(len(world.ledgers), planner.gpus)
        world.ledgers.append(self.ledger)
        world.engine.trace.planners.append(planner)
        self._wiring = Wiring(
            planner,
            f"communicator {self.ledger.number}",
            world.engine.costs,
            world.fabric,
            world.faults.shared_qp,
        )
        self._slot_sizes = {protocol: slot_size(protocol, planner.settings) for protocol in PROTOCOLS}
        self._pipes: dict[tuple[int, int, int, bool, int], Pipe] = {}
        self.steps = 0  # recorded so far, by all ranks
        self._plans: dict[tuple[Call, ...], dict[int, Plan]] = {}

    @cached_property
    def messages(self) -> MessagePlanner:
        return MessagePlanner(self.planner)

    def plan(self, *calls: Call) -> dict[int, Plan]:
        """The plans of collectives that are launched together, by index, in the order that they run."""
        if calls not in self._plans:
            if self.custom:
                plan = plan_custom(self.planner, *calls)
                if plan.algorithm == CUSTOM:
                    self._slot_sizes[plan.protocol] = plan.slotting.slot_size
                self._plans[calls] = {0: plan}
            else:
                self._plans[calls] = plan_group(self.planner, calls)
        return self._plans[calls]

    def pipe(self, algorithm: str, sender: int, receiver: int, channel: int, connection: int) -> Pipe:
        """The algorithm that first uses a connection decides its NICs."""
        actors, for_messages = self.planner.actors, algorithm == SEND_RECV
        if actors.is_switch(sender) or actors.is_switch(receiver):
            connection = 0  # a rank has only one each way with a switch, whichever it uses with other ranks
        key = sender, receiver, channel, for_messages, connection
        if key not in self._pipes:
            gpus = actors.in_trace(sender), actors.in_trace(receiver)
            ends = Ends(*gpus, channel, self.ledger.number, for_messages, connection)
            purpose = "messages" if for_messages else "collectives"
            if connection:
                purpose += f" ({connection})"
            way = self._wiring.way(sender, receiver, channel, algorithm, purpose)
            slowdown = self.world.faults.slow_links.get(gpus, 1.0)
            slot_sizes = self.messages.slot_sizes if for_messages else self._slot_sizes
            pipe = self._pipes[key] = self.world.engine.new_pipe(ends, way, slot_sizes, slowdown)
            if for_messages and way.transport.startswith("NET/Socket"):
                pipe.on_overflow = partial(self._report_overflow, ends)
        return self._pipes[key]

    def notice_death(self, gpu: int) -> None:
        """Only a network connection breaks when its other end goes. Over NVLink or host memory, nobody notices."""
        for pipe in self._pipes.values():
            sender, receiver = pipe.ends.sender, pipe.ends.receiver
            if gpu in (sender, receiver) and pipe.transport.startswith("NET"):
                survivor = receiver if gpu == sender else sender
                error = RemoteError(f"Rank {survivor}'s network connection to rank {gpu} was closed.")
                self.ledger.errors.setdefault(survivor, error)

    def _report_overflow(self, ends: Ends, sent: int, posted: int) -> None:
        error = InvalidUsage(
            f"Rank {ends.receiver}'s proxy got {sent:,} bytes from rank {ends.sender} for a buffer of {posted:,}, "
            "and stopped. Give the send and the receive the same size."
        )
        self.ledger.errors.setdefault(ends.receiver, error)


@dataclass(eq=False)
class Member:
    """One rank of a communicator."""

    clique: Clique
    rank: int
    last: Task | None = None  # a communicator's launches run in order, whichever streams they are in
    tasks: dict[Task, None] = field(default_factory=dict)  # the unfinished ones
    connected: set[Hashable] = field(default_factory=set)  # the set-ups that it has taken part in
    turns: Counter[Hashable] = field(default_factory=Counter)  # how many times it has split, or shrunk
    registered: list[Array] = field(default_factory=list)

    @property
    def gpu(self) -> int:
        return self.clique.planner.gpus[self.rank]

    def has_registered(self, *buffers: Array) -> bool:
        """Whether each buffer that is used lies within one that this rank has registered."""
        known = [byte_bounds(array) for array in self.registered]
        wanted = (byte_bounds(buffer) for buffer in buffers if buffer.size)
        return bool(known) and all(
            any(low <= start and stop <= high for low, high in known) for start, stop in wanted
        )

    def own(self, task: Task) -> None:
        self.tasks[task] = None
        task.when_done(self.tasks.pop)

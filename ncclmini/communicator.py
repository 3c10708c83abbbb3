"""NCCL's API as one rank sees it. A call only enqueues a kernel: `await comm.synchronize()` for the result."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import partial

from ncclmini.algorithms import algorithm_for
from ncclmini.buffers import describe_call, is_in_place
from ncclmini.engine.arithmetic import Array
from ncclmini.engine.engine import Engine
from ncclmini.engine.kernel import Kernel
from ncclmini.engine.pipe import Pipe
from ncclmini.engine.stream import Stream
from ncclmini.engine.trace import CallRecord, Ends
from ncclmini.planning.call import Call, PreMulSum
from ncclmini.planning.plan import CUSTOM, Plan
from ncclmini.planning.planner import Planner
from ncclmini.primitives import Algorithm, record
from ncclmini.transports import route_between
from ncclmini.units import PS_PER_US


class Clique:
    """What the ranks of one communicator share: the planner's decisions, and connections that outlive any call.

    There is no table of calls. Two ranks' calls pair up only because their bytes meet in the same FIFO.
    """

    def __init__(self, engine: Engine, planner: Planner, custom: Algorithm | None = None) -> None:
        self.engine, self.planner, self.custom = engine, planner, custom
        self.slot_sizes = planner.slot_sizes()
        self._pipes: dict[Ends, Pipe] = {}
        self._plans: dict[Call, Plan] = {}

    def plan(self, call: Call) -> Plan:
        if call not in self._plans:
            plan = self._plans[call] = (
                self.planner.plan_custom(call) if self.custom else self.planner.plan(call)
            )
            if plan.algorithm == CUSTOM:
                self.slot_sizes[plan.protocol] = plan.slotting.slot_size
        return self._plans[call]

    def pipe(self, algorithm: str, ends: Ends) -> Pipe:
        """The algorithm that first uses a connection decides its NICs."""
        if ends not in self._pipes:
            route = route_between(self.planner, *ends, algorithm)
            self._pipes[ends] = self.engine.new_pipe(ends, route, self.slot_sizes)
        return self._pipes[ends]


@dataclass(frozen=True)
class Synchronize:
    """What a program hands to the simulation when it awaits: wake me when this stream is idle."""

    stream: Stream

    def __await__(self) -> Generator["Synchronize", None, None]:
        yield self


class Communicator:
    def __init__(self, clique: Clique, rank: int) -> None:
        self.rank = rank
        self.size = clique.planner.cluster.ranks
        self._clique = clique
        self._stream = clique.engine.new_stream()
        self._calls = 0

    @property
    def time_us(self) -> float:
        """The time on the virtual clock."""
        return self._clique.engine.clock.now / PS_PER_US

    def all_reduce(self, sendbuff: Array, recvbuff: Array, *, op: str | PreMulSum = "sum") -> None:
        """Every rank gets the reduction of all the `sendbuff`s."""
        self._enqueue("all_reduce", sendbuff, recvbuff, op=op)

    def broadcast(self, sendbuff: Array | None, recvbuff: Array, *, root: int = 0) -> None:
        """Every rank gets the root's `sendbuff`."""
        self._enqueue("broadcast", sendbuff, recvbuff, root=root)

    def reduce(
        self, sendbuff: Array, recvbuff: Array | None, *, op: str | PreMulSum = "sum", root: int = 0
    ) -> None:
        """The root gets the reduction of all the `sendbuff`s. No other `recvbuff` is touched."""
        self._enqueue("reduce", sendbuff, recvbuff, op=op, root=root)

    def all_gather(self, sendbuff: Array, recvbuff: Array) -> None:
        """Every rank gets all the `sendbuff`s, in rank order."""
        self._enqueue("all_gather", sendbuff, recvbuff)

    def reduce_scatter(self, sendbuff: Array, recvbuff: Array, *, op: str | PreMulSum = "sum") -> None:
        """Rank r gets block r of the reduction of all the `sendbuff`s."""
        self._enqueue("reduce_scatter", sendbuff, recvbuff, op=op)

    def premul_sum(self, scalar: float) -> PreMulSum:
        """An operator for `op=`: a sum in which this rank's input is first multiplied by `scalar`."""
        return PreMulSum(scalar)

    def synchronize(self) -> Synchronize:
        """Await this to wait until everything that this rank has enqueued is done."""
        return Synchronize(self._stream)

    def _enqueue(
        self, collective: str, sendbuff: object, recvbuff: object, op: object = "sum", root: object = 0
    ) -> None:
        clique = self._clique
        call, send, recv = describe_call(collective, sendbuff, recvbuff, self.rank, self.size, op, root)
        plan = clique.plan(call)
        in_place = is_in_place(call, self.rank, send, recv)
        algorithm = clique.custom if clique.custom and plan.algorithm == CUSTOM else algorithm_for(plan)
        teams = record(algorithm, plan, clique.planner.channels, self.rank, in_place)
        entry = CallRecord(self.rank, self._calls + 1, plan, in_place, teams)
        self._stream.enqueue(Kernel(entry, send, recv, op, partial(clique.pipe, plan.algorithm)))
        self._calls += 1

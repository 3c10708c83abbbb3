"""Expands each rank's items into GOAL. The package's docstring describes them."""

from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain

from ncclmini.algorithms import algorithm_for
from ncclmini.engine.fitted import costs_of
from ncclmini.errors import InvalidArgument
from ncclmini.formats.goal.connections import Desk
from ncclmini.formats.goal.hops import hop_between
from ncclmini.formats.goal.items import Calc, Collective, Item, Recv, Send
from ncclmini.formats.goal.numbering import Cpus, Tags
from ncclmini.formats.goal.parameters import LogGOPS
from ncclmini.formats.goal.schedules import ChannelWriter, Launch
from ncclmini.formats.goal.writer import WRITTEN_FOR, Block, Needs, file_lines
from ncclmini.hardware.cluster import Cluster
from ncclmini.planning.call import EXCHANGES, TIMED, Call, collective_named
from ncclmini.planning.layout import plan_call, plan_copy, plan_custom
from ncclmini.planning.membership import Membership
from ncclmini.planning.messages import MessagePlanner
from ncclmini.planning.plan import CUSTOM, Plan
from ncclmini.planning.planner import Planner
from ncclmini.primitives import Algorithm
from ncclmini.runtime.work import PAIRS_PER_BATCH
from ncclmini.settings import Environment, Settings
from ncclmini.units import parse_size, quantity, whole_number

ItemsOf = Callable[[int], Iterable[Item]]
Lines = Generator[str, None, list[str]]  # it returns the labels with which the work ends


def export(
    collective: str,
    size: int | str,
    cluster: Cluster,
    *,
    dtype: object = "float32",
    op: str = "sum",
    root: int = 0,
    algo: str | Algorithm | None = None,
    proto: str | None = None,
    channels: int | None = None,
    launch: str = "process",
    env: Environment | None = None,
) -> Iterator[str]:
    """The lines of GOAL for one call, made as they are asked for. No data moves.

    The arguments are those of `nm.predict`, and `algo` may also be a function `(rank, loop)` of your own.
    """
    call = Collective(collective, size, None, dtype, op, root, algo, proto, channels)
    return export_program(cluster, lambda rank: [call], launch=launch, env=env)


def export_program(
    cluster: Cluster, items_of: ItemsOf, *, launch: str = "process", env: Environment | None = None
) -> Iterator[str]:
    """The lines of GOAL for a program. `items_of(rank)` is called once for each rank, in order."""
    if not callable(items_of):
        raise InvalidArgument(f"items_of must be a function that lists a rank's items, not {items_of!r}.")
    program = _Program(cluster, Settings.read(env, launch=launch))
    lines = file_lines(cluster.ranks, lambda block: _RankWriter(program, block).write(items_of(block.rank)))
    # Going as far as the first operation shows most mistakes here, before the caller has written anything.
    head = []
    for line in lines:
        head.append(line)
        if ": calc " in line or line == "}\n":
            break
    return chain(head, lines)


class _Program:
    """What all ranks share. It remembers recent decisions, since rank after rank asks for the same."""

    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self.cluster, self.settings = cluster, settings
        self.parameters, self.costs, self.tags = LogGOPS.of(cluster), costs_of(cluster), Tags()
        self.planner = lru_cache(maxsize=64)(self._planner)
        self.messages = lru_cache(maxsize=64)(MessagePlanner)
        self.plan = lru_cache(maxsize=256)(self._plan)
        self.hop = lru_cache(maxsize=1024)(hop_between)

    def _planner(
        self,
        ranks: Sequence[int],
        algo: str | None = None,
        proto: str | None = None,
        channels: int | None = None,
    ) -> Planner:
        env, launch = dict(self.settings.variables), self.settings.launch
        settings = Settings.read(env, algo=algo, proto=proto, channels=channels, launch=launch)
        return Planner(self.cluster, settings, None if isinstance(ranks, range) else ranks)

    def _plan(self, planner: Planner, call: Call, is_custom: bool) -> Plan:
        if not is_custom:
            return plan_call(planner, call)
        members = Membership(self.cluster, None if isinstance(planner.gpus, range) else planner.gpus)
        return plan_custom(Planner(members.model, planner.settings), call)


class _RankWriter:
    def __init__(self, program: _Program, block: Block) -> None:
        self._program, self._block, self._rank = program, block, block.rank
        self._everyone = range(program.cluster.ranks)
        self._desk = Desk(block, Cpus(), program.tags, program.parameters.L)
        self._turns: Counter[Hashable] = Counter()  # the calls so far on each communicator, and to each peer

    def write(self, items: Iterable[Item]) -> Iterator[str]:
        if self._rank == 0:
            self._block.comment(f"{WRITTEN_FOR} {self._program.parameters}")
        named: dict[Hashable, str] = {}
        streams: dict[str, str] = {}
        for item in items:
            if not isinstance(item, Calc | Collective | Send | Recv):
                raise InvalidArgument(
                    f"Rank {self._rank} lists {item!r}. Use Calc, Collective, Send or Recv."
                )
            needs = [streams.get(item.stream), *self._labels_before(item, named)]
            if isinstance(item, Calc):
                ns = round(quantity("A Calc's ns", item.ns))
                end = self._block.calc(ns, self._desk.cpus.of_stream(item.stream), needs)
            else:
                end = yield from self._kernel(item, needs)
            streams[item.stream] = end
            if item.name is not None and named.setdefault(item.name, end) != end:
                raise InvalidArgument(f"Rank {self._rank} has two items named {item.name!r}. Rename one.")
            yield from self._block.drain()

    def _labels_before(self, item: Item, named: dict[Hashable, str]) -> Iterator[str]:
        for name in [item.after] if isinstance(item.after, str) else item.after:
            if name not in named:
                raise InvalidArgument(
                    f"An item of rank {self._rank} comes after {name!r}, but no earlier item has that name."
                )
            yield named[name]

    def _kernel(self, item: Collective | Send | Recv, needs: Needs) -> Generator[str, None, str]:
        """A calc that starts the kernel, the work of its channels, and an empty calc that waits for them all."""
        work = self._collective(item) if isinstance(item, Collective) else self._message(item)
        costs, cpu = self._program.costs, self._desk.cpus.of_team(item.stream)
        start = self._block.calc(round(1000 * costs.kernel_us) if costs else 0, cpu, needs)
        ends = yield from work(start)
        return self._block.calc(0, cpu, ends or [start])

    def _collective(self, item: Collective) -> Callable[[str], Lines]:
        program, ranks = self._program, self._members(item.ranks)
        custom, algo = (item.algo, None) if callable(item.algo) else (None, item.algo)
        planner = program.planner(ranks, algo, item.proto, item.channels)
        name = collective_named(item.collective, TIMED)
        as_called = "broadcast" if name == "send_recv" else name
        call = Call.of_size(as_called, item.size, item.dtype, len(ranks), item.op, item.root)
        call = replace(call, collective=name)
        colour = program.tags.colour(ranks)
        launch = self._launch(planner, (colour, self._turn(colour)), item)
        if name not in (*EXCHANGES, "send_recv"):
            plan = program.plan(planner, call, bool(custom))
            self._block.comment(str(plan))
            algorithm = custom if custom and plan.algorithm == CUSTOM else algorithm_for(plan)
            return partial(_channels, launch, plan, algorithm)
        if custom:
            raise InvalidArgument(
                f"{call.nccl_name} has no algorithm to replace. Write it with Send and Recv."
            )
        self._block.comment(f"{call.nccl_name} of {call.size} bytes")
        return partial(_exchange, launch, program.messages(planner), _messages_of(call, launch.rank))

    def _message(self, item: Send | Recv) -> Callable[[str], Lines]:
        kind, planner = "send" if isinstance(item, Send) else "recv", self._program.planner(self._everyone)
        call = Call.checked(kind, parse_size(item.size), "uint8", len(self._everyone), "sum", item.peer)
        if call.root == self._rank:
            raise InvalidArgument(f"Rank {self._rank} is its own peer. Write a copy within a GPU as a Calc.")
        launch = self._launch(planner, ("message", item.tag, self._turn((kind, call.root, item.tag))), item)
        self._block.comment(f"{call.nccl_name} of {call.size} bytes, with rank {call.root}")
        return partial(_exchange, launch, self._program.messages(planner), [call])

    def _launch(self, planner: Planner, name: Hashable, item: Item) -> Launch:
        return Launch(
            self._desk, planner, planner.gpus.index(self._rank), name, item.stream, self._program.hop
        )

    def _turn(self, series: Hashable) -> int:
        self._turns[series] += 1
        return self._turns[series]

    def _members(self, ranks: Sequence[int] | None) -> Sequence[int]:
        """All ranks in order are always a range, and any others a tuple."""
        if ranks is None or (isinstance(ranks, range) and ranks == self._everyone):
            return self._everyone
        listed = tuple(whole_number("A rank", rank) for rank in ranks) if isinstance(ranks, Iterable) else ()
        if self._rank not in listed or len(set(listed)) < len(listed) or max(listed) not in self._everyone:
            raise InvalidArgument(
                f"Rank {self._rank} calls a collective on {ranks!r}. List ranks from 0 to {self._everyone[-1]}, "
                "once each, and the caller among them."
            )
        is_everyone = len(listed) == len(self._everyone) and listed == tuple(self._everyone)
        return self._everyone if is_everyone else listed


def _channels(launch: Launch, plan: Plan, algorithm: Algorithm, start: str) -> Lines:
    ends = []
    for part in plan.parts:
        ends += yield from ChannelWriter(launch, plan, part, start).write(algorithm)
    return ends


def _messages_of(call: Call, rank: int) -> list[Call]:
    """The sends and receives that an exchange is made of."""
    everyone, root = range(call.ranks), call.root or 0
    if call.collective == "send_recv":
        sides: list[Sequence[int]] = [[(rank + 1) % call.ranks], [(rank - 1) % call.ranks]]
    else:
        sides = [
            (everyone if call.input_blocks > 1 else [root]) if call.has_input(rank) else [],
            (everyone if call.output_blocks > 1 else [root]) if call.has_output(rank) else [],
        ]
    return [
        replace(call, collective=kind, root=peer)
        for kind, peers in zip(("send", "recv"), sides, strict=True)
        for peer in peers
        if call.count
    ]


def _exchange(launch: Launch, messages: MessagePlanner, calls: list[Call], start: str) -> Lines:
    """As in `runtime.work`: a channel takes its messages in batches of rounds, one batch after another."""
    rank, desk = launch.rank, launch.desk
    starts: dict[int, str] = {}  # of each channel's open batch
    rounds: dict[int, list[int]] = {}
    ends: dict[int, list[str]] = {}
    numbered = [(messages.round_of(*call.ends(rank)), call) for call in calls]
    for number, call in sorted(numbered, key=lambda pair: pair[0]):
        if call.root != rank:
            plan = messages.plan(call, *call.ends(rank))
        elif call.collective == "send":
            plan = plan_copy(Call("broadcast", call.elements, "uint8", call.ranks, root=rank))
        else:
            continue
        for part in plan.parts:
            channel = part.channel
            batch = rounds.setdefault(channel, [])
            if number not in batch:
                if len(batch) == PAIRS_PER_BATCH:
                    starts[channel] = desk.block.calc(0, desk.cpus.of_team(launch.stream), ends.pop(channel))
                    batch.clear()
                batch.append(number)
            writer = ChannelWriter(
                launch, plan, part, starts.get(channel, start), (call.collective, len(batch))
            )
            ends.setdefault(channel, []).extend((yield from writer.write(algorithm_for(plan))))
    return [label for labels in ends.values() for label in labels]

"""NCCL's primitives, as a recorder: calling one moves nothing and never blocks, but adds a step to a schedule.

A name lists what the primitive does, in order. *recv*: take a message from each source. *reduce*: combine it with
this rank's input. *copy*: store the value in this rank's output. *send*: pass it to each destination.
Several chunks in one call travel as one message.
"""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from inspect import iscoroutinefunction, isgeneratorfunction
from numbers import Integral
from typing import Self

from ncclmini.errors import InvalidUsage
from ncclmini.loop import Chunk, Loop
from ncclmini.planning.call import Call
from ncclmini.planning.channels import Channel
from ncclmini.planning.heads import ADDER, MULTICASTER, NETWORK, Heads
from ncclmini.planning.plan import Plan
from ncclmini.schedule import Span, Step, Team

_SWITCH_TEAMS = {ADDER: "adding", MULTICASTER: "multicast", NETWORK: "network"}


@dataclass
class _Recording:
    """What all of one rank's teams on one channel share while they are recorded."""

    teams: dict[str, Team]
    loop: int = 0


class Rank:
    """One rank on one channel, as an algorithm sees it. It receives from and sends to its ring neighbours."""

    def __init__(
        self,
        call: Call,
        number: int,
        channel_number: int,
        channel: Channel,
        in_place: bool,
        heads: Heads | None = None,
    ) -> None:
        ring = channel.ring
        self.size = len(ring)
        self.number = number
        self.channel = channel_number
        self.position = ring.index(number)
        self.root = call.root or 0
        self.root_position = ring.index(self.root)
        self.in_place = in_place
        self.parent = channel.parent[number] if channel.parent[number] >= 0 else None
        self.children = tuple(channel.children[number])
        self._sources: tuple[int, ...] = (ring[self.position - 1],)
        self._destinations: tuple[int, ...] = (ring[(self.position + 1) % self.size],)
        self._call, self._heads = call, heads
        self._team = Team(number, channel_number, "main")
        self._recording = _Recording({"main": self._team})

    @property
    def heads(self) -> Heads:
        """The heads and the switches, for an algorithm that reduces inside a switch."""
        if self._heads is None:
            raise InvalidUsage(
                "Only NVLS and CollNet have heads and switches. Use rank.peers to reach ranks."
            )
        return self._heads

    @property
    def teams(self) -> list[Team]:
        """What has been recorded so far."""
        return [team for team in self._recording.teams.values() if team.steps]

    def send(self, *chunks: Chunk) -> None:
        self._record("send", chunks, read=True, send=True)

    def copy_send(self, *chunks: Chunk) -> None:
        self._record("copy_send", chunks, read=True, write=True, send=True)

    def recv(self, *chunks: Chunk) -> None:
        self._record("recv", chunks, receive=True, write=True)

    def recv_copy_send(self, *chunks: Chunk) -> None:
        self._record("recv_copy_send", chunks, receive=True, write=True, send=True)

    def recv_reduce_send(self, *chunks: Chunk) -> None:
        self._record("recv_reduce_send", chunks, receive=True, read=True, send=True)

    def recv_reduce_copy(self, *chunks: Chunk) -> None:
        self._record("recv_reduce_copy", chunks, receive=True, read=True, write=True)

    def recv_reduce_copy_send(self, *chunks: Chunk) -> None:
        self._record("recv_reduce_copy_send", chunks, receive=True, read=True, write=True, send=True)

    def send_from_output(self, *chunks: Chunk) -> None:
        """Send what an earlier step stored."""
        self._record("send_from_output", chunks, read=True, send=True, from_output=True)

    def recv_send(self, *chunks: Chunk) -> None:
        """Pass a message on without touching a buffer. Several sources are reduced, as a switch would."""
        self._record("recv_send", chunks, receive=True, send=True)

    def copy(self, *chunks: Chunk) -> None:
        """From input to output, without any peer."""
        self._record("copy", chunks, read=True, write=True)

    def range(self, *bounds: int) -> Iterable[int]:
        """Like `range`, and a promise that every turn uses the same primitives, peers and sizes."""
        return range(*bounds)

    def peers(self, sources: Iterable[int] = (), destinations: Iterable[int] = ()) -> Self:
        """The same team, talking to other ranks. Sources are reduced in the order given."""
        other = copy(self)
        other._sources, other._destinations = self._checked(sources), self._checked(destinations)
        return other

    def team(
        self, name: str, sources: Iterable[int] = (), destinations: Iterable[int] = (), *, connection: int = 0
    ) -> Self:
        """The team of this name, whose steps run concurrently with those of the rank's other teams."""
        other = self.peers(sources, destinations)
        team = Team(self.number, self._team.channel, name, connection=connection)
        other._team = self._recording.teams.setdefault(name, team)
        return other

    def together(self, steps: int) -> Self:
        """So many of this team's steps, one for each head, are a single primitive in NCCL: its threads meet once."""
        if self._heads is None:
            raise InvalidUsage(
                "Only NVLS and CollNet scatter to heads, or gather from them. Leave out together()."
            )
        self._team.together = steps
        return self

    def switch(self, number: int, sources: Iterable[int], destinations: Iterable[int]) -> Self:
        """The team of a switch, which runs beside this rank's own. It reduces its sources in rank order."""
        if not self._is_switch(number):
            raise InvalidUsage(f"{number!r} is no switch. Only NVLS and CollNet have any: see rank.heads.")
        other = copy(self)
        other.number = number
        return other.team(_SWITCH_TEAMS[number // self.size], sorted(sources), destinations)

    def begin_loop(self, number: int) -> None:
        """For whoever calls the algorithm: the steps from now on belong to this loop."""
        self._recording.loop = number

    def _is_switch(self, actor: int) -> bool:
        return self._heads is not None and actor // self.size in _SWITCH_TEAMS

    def _record(
        self,
        primitive: str,
        chunks: tuple[Chunk, ...],
        *,
        receive: bool = False,
        read: bool = False,
        write: bool = False,
        send: bool = False,
        from_output: bool = False,
    ) -> None:
        single = len(chunks) == 1 and isinstance(chunks[0], Chunk)
        if not (single or (chunks and all(isinstance(chunk, Chunk) for chunk in chunks))):
            raise InvalidUsage(
                f"{primitive} takes a chunk, such as loop.whole or loop.chunk(0), not {chunks!r}."
            )
        if receive and not self._sources:
            raise InvalidUsage(f"Rank {self.number} calls {primitive} but has no source to receive from.")
        if send and not self._destinations:
            raise InvalidUsage(f"Rank {self.number} calls {primitive} but has no destination to send to.")
        if receive and (read or len(self._sources) > 1) and not self._call.op:
            raise InvalidUsage(f"{self._call.nccl_name} has no operator, so this {primitive} cannot reduce.")
        step = Step(
            primitive,
            self._sources if receive else (),
            self._places(primitive, chunks, in_output=from_output) if read else (),
            self._places(primitive, chunks, in_output=True) if write else (),
            self._destinations if send else (),
            chunks[0].length if single else sum(chunk.length for chunk in chunks),
            self._recording.loop,
            chunks[0].number,
        )
        self._team.steps.append(step)

    def _places(self, primitive: str, chunks: tuple[Chunk, ...], in_output: bool) -> tuple[Span, ...]:
        spans = []
        for chunk in chunks:
            span = chunk.write if in_output else chunk.read
            if span is None:
                raise self._no_place(primitive, chunk, "output" if in_output else "input")
            spans.append(span)
        return tuple(spans)

    def _no_place(self, primitive: str, chunk: Chunk, where: str) -> InvalidUsage:
        if self._call.blocks > 1:
            what, lack = f"block {chunk.number}", f"its {where} holds only its own block, block {self.number}"
        else:
            what, lack = "a chunk", f"only the root, rank {self.root}, has an {where}"
        return InvalidUsage(f"Rank {self.number}'s {primitive} needs {what} in its {where}, but {lack}.")

    def _checked(self, peers: Iterable[int]) -> tuple[int, ...]:
        listed = tuple(peers) if isinstance(peers, Iterable) else (peers,)
        for peer in listed:
            exists = isinstance(peer, Integral) and (0 <= peer < self.size or self._is_switch(int(peer)))
            if not exists or peer == self.number or listed.count(peer) > 1:
                raise InvalidUsage(
                    f"Rank {self.number} cannot use the peers {list(listed)}. "
                    f"List other ranks, from 0 to {self.size - 1}, once each."
                )
        return tuple(map(int, listed))


Algorithm = Callable[[Rank, Loop], None]


def record(
    algorithm: Algorithm,
    plan: Plan,
    channels: list[Channel],
    rank: int,
    in_place: bool,
    heads_on: Callable[[int], Heads | None],
) -> list[Team]:
    """One rank's schedule: the algorithm, called once for each loop of each channel's part."""
    if iscoroutinefunction(algorithm) or isgeneratorfunction(algorithm):  # calling one would record nothing
        raise InvalidUsage(
            "An algorithm is a plain function, and never waits. Leave out `async` and `yield`."
        )
    teams: list[Team] = []
    for part in plan.parts:
        channel = channels[part.channel % len(channels)]  # send and recv may have more, and use no ring
        recorder = Rank(plan.call, rank, part.channel, channel, in_place, heads_on(part.channel))
        for number, elements in enumerate(plan.loops(part)):
            recorder.begin_loop(number)
            algorithm(recorder, Loop(plan.call, rank, channel.ring, elements, part))
        teams += recorder.teams
    return teams

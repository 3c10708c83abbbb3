"""An order is one call as the user made it. Exchanges such as AlltoAll are unpacked into sends and receives."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ncclmini.engine.arithmetic import Array
from ncclmini.engine.ledger import Entry
from ncclmini.engine.site import Site
from ncclmini.engine.tasks import Task
from ncclmini.planning.call import EXCHANGES, MESSAGES, Call
from ncclmini.runtime.clique import Member


@dataclass(eq=False)
class Lane:
    """A stream from the inside. Its next task comes after the `last`."""

    gpu: int
    name: str
    last: Task | None = None


class Message(NamedTuple):
    call: Call
    buffer: Array
    order: "Order"


@dataclass(eq=False)
class Order:
    """`send` and `recv` are flat views of the buffers, and empty if this rank does not use them."""

    member: Member
    call: Call
    send: Array
    recv: Array
    op: object
    lane: Lane
    site: Site | None
    number: int = 0  # given when its group ends

    @property
    def is_collective(self) -> bool:
        return self.call.collective not in (*EXCHANGES, *MESSAGES)

    @property
    def name(self) -> str:
        return f"call {self.number}{self.member.clique.ledger.suffix}, {self.call}"

    @cached_property
    def messages(self) -> list[Message]:
        call, rank = self.call, self.member.rank
        if call.collective in MESSAGES:
            return [Message(call, self.send if call.collective == "send" else self.recv, self)]
        if self.is_collective or not call.count:
            return []
        messages = []
        sides = (
            ("send", self.send, call.input_blocks, call.has_input(rank)),
            ("recv", self.recv, call.output_blocks, call.has_output(rank)),
        )
        for kind, buffer, blocks, used in sides:
            peers = range(blocks) if blocks > 1 else [call.root or 0]
            for peer, block in zip(peers, buffer.reshape(blocks, -1), strict=True) if used else ():
                messages.append(Message(replace(call, collective=kind, root=peer), block, self))
        return messages

    def entry(self) -> Entry:
        return Entry(
            self.member.gpu, self.number, self.call, self.site, tuple(sent.call for sent in self.messages)
        )

"""A schedule is what an algorithm records and the engine runs: teams of steps, for each rank and channel."""

from dataclasses import dataclass, field
from typing import NamedTuple

INPUT, OUTPUT, SCRATCH = "input", "output", "scratch"


class Span(NamedTuple):
    """A range of elements in a rank's input, output or scratch."""

    buffer: str
    start: int
    length: int


class Step(NamedTuple):
    """One primitive. Every primitive is the same three moves, with some of them left out:

    1. take the local value (`reads`, end to end), and one message from each of the `sources`;
    2. reduce them, in that order, to one value;
    3. store that value (`writes`), and send it to each of the `destinations`.
    """

    primitive: str
    sources: tuple[int, ...]
    reads: tuple[Span, ...]
    writes: tuple[Span, ...]
    destinations: tuple[int, ...]
    length: int
    loop: int
    chunk: int  # only a label, for pictures and messages


@dataclass
class Team:
    """Some of a block's threads. They take their steps in order, while other teams run beside them.

    A team may be a switch's: then `rank` is the switch's number, which is beyond those of the ranks.
    Two ranks can have several connections on a channel, and `connection` says which of them the team uses.
    Where one primitive of NCCL serves several heads, we record a step for each: so many steps go `together`.
    """

    rank: int
    channel: int
    name: str
    steps: list[Step] = field(default_factory=list)
    connection: int = 0
    together: int = 1

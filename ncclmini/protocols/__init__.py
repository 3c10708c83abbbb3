"""How a receiver knows that data has arrived: Simple, LL and LL128, and the FIFOs that they fill."""

from collections.abc import Callable
from typing import NamedTuple

from ncclmini.protocols import ll, ll128, simple
from ncclmini.protocols.fifo import Bytes, Connection


class Protocol(NamedTuple):
    """`write` turns a payload into wire bytes. `poll` returns the next payload, or None if it is not there yet."""

    write: Callable[[Connection, Bytes], Bytes]
    poll: Callable[[Connection, int, int], Bytes | None]
    wire_size: Callable[[int], int]
    fenced: bool  # the sender follows the data with a fence and a new tail


PROTOCOLS = {
    "Simple": Protocol(simple.write, simple.poll, lambda size: size, fenced=True),
    "LL": Protocol(ll.write, ll.poll, ll.wire_size, fenced=False),
    "LL128": Protocol(ll128.write, ll128.poll, ll128.wire_size, fenced=False),
}

"""One direction of one wire."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Link:
    """A message occupies the link for `per_message_us` + bytes / `bandwidth`, then flies for `latency_us`.

    Messages share the link, or take it `in_turns`, and any number can be in flight. `bandwidth` is in GB/s.
    A store of more than `atomic_bytes` may arrive in pieces, out of order.
    """

    name: str
    bandwidth: float
    latency_us: float = 0.0
    per_message_us: float = 0.0
    atomic_bytes: int = 128
    in_turns: bool = False

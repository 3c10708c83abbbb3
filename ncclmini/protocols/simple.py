"""Simple: a slot is pure data. The sender fences and then advances `tail`, which the receiver watches."""

from ncclmini.protocols.fifo import Bytes, Connection


def write(connection: Connection, payload: Bytes) -> Bytes:
    return payload


def poll(connection: Connection, size: int, slots: int) -> Bytes | None:
    """Nothing in the slot says whether it is fresh. Only the tail does."""
    if connection.tail < connection.recv_step + slots:
        return None
    return connection.fifos["Simple"].load(connection.recv_step, size)

"""Explains why nothing can move."""

from ncclmini.engine.kernel import Kernel
from ncclmini.errors import Hang

_LINES_SHOWN = 12


def explain_hang(stuck: list[Kernel]) -> Hang:
    waiting: dict[int, set[int]] = {}
    lines = []
    for kernel in sorted(stuck, key=lambda kernel: kernel.record.rank):
        record = kernel.record
        waiting.setdefault(record.rank, set()).update(wait.peer for wait in kernel.waits.values())
        wait = next(iter(kernel.waits.values()))
        need = "data from" if wait.for_data else "room in its FIFO to"
        lines.append(
            f"  rank {record.rank}, in call {record.number}, {record.plan.call}, at step {wait.number} "
            f"({wait.team.steps[wait.number].primitive}) of channel {wait.team.channel}, "
            f"waits for {need} rank {wait.peer}"
        )
    if len(lines) > _LINES_SHOWN:
        lines[_LINES_SHOWN:] = [f"  and {len(lines) - _LINES_SHOWN} more"]
    message = "\n".join(["Nothing can move. Real NCCL would wait here for ever, in silence.", *lines])
    return Hang(message, {rank: sorted(peers) for rank, peers in waiting.items()})

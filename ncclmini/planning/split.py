"""Splitting a buffer into one part per channel (`scheduleCollTasksToPlan` in NCCL's src/enqueue.cc)."""

from ncclmini.planning.call import Call
from ncclmini.units import KiB, ceil_div, round_up

MIN_TRAFFIC = 16 * KiB  # less than this is not worth a channel


def split(call: Call, protocol: str, target: int, pool: int) -> list[range]:
    """The elements of each channel. Parts are whole cells, so their number can miss the `target`."""
    traffic_per_byte = (2 if call.collective == "all_reduce" else call.blocks) * (
        4 if protocol == "LL" else 1
    )
    cell_bytes = round_up(ceil_div(MIN_TRAFFIC, traffic_per_byte), 16)
    quota = max(MIN_TRAFFIC, call.elements * call.element_size * traffic_per_byte // target)
    length = ceil_div(quota, cell_bytes * traffic_per_byte) * cell_bytes // call.element_size
    starts = range(0, call.elements, length)[:pool]
    return [range(start, call.elements if start == starts[-1] else start + length) for start in starts]

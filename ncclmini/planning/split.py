"""Splitting a buffer into one part per channel (`scheduleCollTasksToPlan` in NCCL's src/enqueue.cc)."""

from ncclmini.planning.call import Call
from ncclmini.planning.chunk_size import Chunking
from ncclmini.planning.plan import Part
from ncclmini.units import KiB, ceil_div, round_up

MIN_TRAFFIC = 16 * KiB  # less than this is not worth a channel


def split(call: Call, target: int, pool: int, chunking: Chunking) -> tuple[Part, ...]:
    """One stretch for each channel. Parts are whole cells, so their number can miss the `target`."""
    traffic_per_byte = 2 if call.collective == "all_reduce" else call.blocks
    if chunking.slotting.protocol == "LL":
        traffic_per_byte *= 4
    cell_bytes = round_up(ceil_div(MIN_TRAFFIC, traffic_per_byte), 16)
    quota = max(MIN_TRAFFIC, call.elements * call.element_size * traffic_per_byte // target)
    length = ceil_div(quota, cell_bytes * traffic_per_byte) * cell_bytes // call.element_size
    starts = range(0, call.elements, length)[:pool]
    parts = []
    for channel, start in enumerate(starts):
        count = call.elements - start if start == starts[-1] else length
        chunk_size = chunking.size(count * call.element_size * call.blocks)
        parts.append(Part(channel, start, count, chunk_size // call.element_size))
    return tuple(parts)


def interleave(call: Call, channels: int, chunking: Chunking, chunks_per_loop: int) -> tuple[Part, ...]:
    """Where the network's switches reduce, the channels take loops in turn instead."""
    chunk_count = chunking.size(call.size // channels) // call.element_size
    loop = chunk_count * chunks_per_loop
    rounds, rest = divmod(call.elements, channels * loop)
    return tuple(
        Part(channel, start, rounds * loop + min(max(rest - start, 0), loop), chunk_count, channels * loop)
        for channel, start in enumerate(range(0, channels * loop if call.count else 0, loop))
    )

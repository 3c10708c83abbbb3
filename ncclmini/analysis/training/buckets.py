"""PyTorch DDP's rule for packing gradients into buckets."""

from collections.abc import Sequence

from ncclmini.units import MiB

FIRST_LIMIT = MiB  # a small first bucket puts the network to work early


def fill_buckets(sizes: Sequence[int], limit: int) -> list[range]:
    """The gradients in each bucket. None is ever split, so a bucket closes on reaching or passing its limit."""
    buckets: list[range] = []
    first, filled = 0, 0
    for number, size in enumerate(sizes):
        filled += size
        if filled >= (limit if buckets else min(limit, FIRST_LIMIT)) or number == len(sizes) - 1:
            buckets.append(range(first, number + 1))
            first, filled = number + 1, 0
    return buckets

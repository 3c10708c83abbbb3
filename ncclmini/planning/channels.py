"""Channels: the independent lanes of a communicator. Each is one CUDA block, with a ring of its own."""

from dataclasses import dataclass

from ncclmini.settings import MAX_CHANNELS, Settings


@dataclass(frozen=True)
class Channel:
    """`ring` lists the ranks in sending order, from rank 0. A rank's index in it is its position."""

    ring: list[int]


def channel_count(natural: int, settings: Settings) -> int:
    """Cut the natural count to the user's maximum, then extend it to the minimum. So the minimum wins."""
    most = min(
        settings.integer("NCCL_MAX_NCHANNELS", settings.integer("NCCL_MAX_NRINGS", MAX_CHANNELS)),
        settings.integer("NCCL_MAX_CTAS", MAX_CHANNELS),
    )
    least = max(
        settings.integer("NCCL_MIN_NCHANNELS", settings.integer("NCCL_MIN_NRINGS", 1)),
        settings.integer("NCCL_MIN_CTAS", 1),
    )
    return min(max(min(natural, most), least, 1), MAX_CHANNELS)

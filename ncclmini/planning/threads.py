"""How many channels and threads a call deserves (`topoGetAlgoInfo` in NCCL's src/enqueue.cc)."""

from ncclmini.errors import InvalidUsage
from ncclmini.planning.call import Call
from ncclmini.settings import PROTOCOLS, Settings

WARP = 32


def channels_and_threads(call: Call, protocol: str, pool: int, settings: Settings) -> tuple[int, int]:
    """Use a channel of the `pool` only if each of its threads gets enough bytes, then shed idle threads."""
    threads = _starting_threads(protocol, settings)
    threshold = _bytes_per_thread(protocol, call.ranks, settings)
    channels = max(1, min(pool, call.size // (threads * threshold))) if threshold else pool
    while call.size < channels * threads * threshold and threads % (4 * WARP) == 0:
        threads //= 2
    if protocol == "Simple":
        threads += WARP  # this warp does nothing but fence and update the counters
    return channels, max(threads, 3 * WARP)


def _starting_threads(protocol: str, settings: Settings) -> int:
    name, least, most = (
        ("NCCL_LL128_NTHREADS", 160, 640) if protocol == "LL128" else ("NCCL_NTHREADS", 64, 512)
    )
    asked = settings.integer(name, 0)
    return most if asked <= 0 or asked % WARP else min(max(asked, least), most)


def _bytes_per_thread(protocol: str, ranks: int, settings: Settings) -> int:
    text = settings.text("NCCL_THREAD_THRESHOLDS") or ""
    try:
        asked = [int(word) for word in text.split()]
    except ValueError:
        raise InvalidUsage(f"NCCL_THREAD_THRESHOLDS takes up to six whole numbers, not {text!r}.") from None
    column = 3 + PROTOCOLS.index(protocol)  # the first three are Tree's
    if column < len(asked) and asked[column] >= 0:
        return asked[column]
    return {"LL": 8 * ranks, "LL128": 8, "Simple": 64}[protocol]

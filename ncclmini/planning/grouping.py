"""How the collectives of one group are sorted and tuned together (`ncclPrepareTasks` in NCCL's src/enqueue.cc)."""

from collections.abc import Sequence

from ncclmini.planning.call import Call
from ncclmini.planning.split import traffic
from ncclmini.units import GiB, KiB, leading_bits


def bundles(calls: Sequence[Call]) -> list[list[int]]:
    """The calls' indices in the order of execution, in runs of one kind and of like size, which are tuned as one."""
    kinds: dict[tuple[str, ...], list[int]] = {}
    smallest_first = sorted(range(len(calls)), key=lambda index: _size_class(calls[index]))
    for index in reversed(smallest_first):  # the kinds go by their largest calls, and each from its smallest
        kinds.setdefault(_kind(calls[index]), []).insert(0, index)
    runs: list[list[int]] = []
    for first, *others in kinds.values():
        runs.append([first])
        for index in others:
            if traffic(calls[index]) < 4 * traffic(calls[runs[-1][0]]):
                runs[-1].append(index)
            else:
                runs.append([index])
    return runs


def _size_class(call: Call) -> int:
    """NCCL's sort is coarse: it sees only the three leading bits of the traffic in KiB."""
    return leading_bits(min(traffic(call), GiB) // KiB, 3)


def _kind(call: Call) -> tuple[str, ...]:
    """Calls that run the same GPU code. Minimum and maximum share theirs, as do float avg and premulsum."""
    if not call.op:
        return (call.collective,)
    operator = {"min": "max", "avg": "avg" if "int" in call.dtype else "premulsum"}.get(call.op, call.op)
    return call.collective, operator, call.dtype

import numpy as np


async def summed(comm, numbers):
    mine = np.array(numbers, float, ndmin=1)
    total = np.zeros_like(mine)
    comm.all_reduce(mine, total)
    await comm.synchronize()
    return total


async def decides_alone(comm, gradient):
    return not np.isfinite(gradient).all()


async def bad_rank_stays_away(comm, gradient):
    if not np.isfinite(gradient).all():
        return True
    return (await summed(comm, 0))[0] > 0


async def does_not_wait(comm, gradient):
    total = np.zeros(1)
    comm.all_reduce(np.array([float(not np.isfinite(gradient).all())]), total)
    return total[0] > 0


async def awaits_the_call(comm, gradient):
    await comm.all_reduce(np.ones(1), np.zeros(1))


async def sends_a_bool(comm, gradient):
    comm.all_reduce(np.array([not np.isfinite(gradient).all()]), np.zeros(1, bool))


async def misses_inf(comm, gradient):
    return (await summed(comm, np.isnan(gradient).any()))[0] > 0


async def sends_the_gradient(comm, gradient):
    return not np.isfinite(await summed(comm, gradient)).all()


async def mean_of_means(comm, gradient, count):
    return await summed(comm, gradient) / comm.size


async def divides_by_ranks(comm, gradient, count):
    return await summed(comm, count * gradient) / comm.size


async def two_calls(comm, gradient, count):
    return await summed(comm, count * gradient) / await summed(comm, count)


async def trusts_zero_times_nan(comm, gradient, count):
    total = await summed(comm, np.append(count * gradient, count))
    return total[:-1] / total[-1]


async def empty_rank_stays_away(comm, gradient, count):
    return await trusts_zero_times_nan(comm, gradient, count) if count else gradient


async def scales_in_place(comm, gradient, count):
    gradient *= count
    total = await summed(comm, np.append(gradient, count))
    return total[:-1] / total[-1]


MISTAKES = {
    "first_sum": [
        ([400, 500], "put in"),
        ([3, 40, 900], "across the ranks"),
        (943, "as long as"),
        ([137.33, 177], "the average"),
    ],
    "replica_gap": [
        (lambda replicas: np.max(replicas) - np.min(replicas), "its own copies"),
        (lambda replicas: max(np.abs(r - replicas[0]).max() for r in replicas), "need not include rank 0"),
        (lambda replicas: np.ptp(replicas, axis=0), "Return the largest"),
    ],
    "billion_weights_ms": [(70_014, "microseconds"), (17.514, "4 bytes"), (560, "an eighth")],
    "skip_together": [
        (decides_alone, "called nothing"),
        (bad_rank_stays_away, "hangs"),
        (does_not_wait, "await comm.synchronize()"),
        (awaits_the_call, "await only"),
        (sends_a_bool, "not bools"),
        (misses_inf, "inf on rank 0"),
        (sends_the_gradient, "holds 3 numbers"),
        (lambda comm, gradient: False, "async def"),
    ],
    "unequal_batches": [
        (mean_of_means, "equal say"),
        (divides_by_ranks, "number of examples"),
        (two_calls, "exactly one AllReduce"),
        (trusts_zero_times_nan, "0 * nan"),
        (empty_rank_stays_away, "hangs"),
        (scales_in_place, "changed its gradient"),
    ],
}

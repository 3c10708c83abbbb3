"""Mends of chapter 15's jobs that do not work, or that give up the job's purpose."""

import numpy as np

import ncclmini as nm


async def only_the_keeper_calls(comm, loss, keeps_log):
    x = np.array([loss], np.float32)
    if keeps_log:
        comm.all_reduce(x, x, op="avg")
        await comm.synchronize()
        return float(x[0])
    return None


async def logs_its_own_loss(comm, loss, keeps_log):
    return loss if keeps_log else None


async def reports_on_rank_0(comm, loss, keeps_log):
    x = np.array([loss], np.float32)
    comm.all_reduce(x, x, op="avg")
    await comm.synchronize()
    return float(x[0]) if comm.rank == 0 else None


def summing(order):
    async def job(comm, gradients):
        for name in order(gradients):
            comm.all_reduce(gradients[name], gradients[name])
            await comm.synchronize()
        return gradients

    return job


def hop_twice(comm, block):
    for _ in range(2):
        received = np.zeros_like(block)
        comm.send(block, (comm.rank + 1) % comm.size)
        comm.recv(received, (comm.rank - 1) % comm.size)
        block = received
    return block


async def no_group(comm, block):
    block = hop_twice(comm, block)
    await comm.synchronize()
    return block


async def one_group(comm, block):
    with comm.group():
        block = hop_twice(comm, block)
    await comm.synchronize()
    return block


async def short_cut(comm, block):
    received = np.empty_like(block)
    with comm.group():
        comm.send(block, (comm.rank + 2) % comm.size)
        comm.recv(received, (comm.rank - 2) % comm.size)
    await comm.synchronize()
    return received


async def gathers_every_block(comm, block):
    blocks = np.empty(comm.size * block.size, block.dtype)
    comm.all_gather(block, blocks)
    await comm.synchronize()
    return blocks.reshape(comm.size, -1)[comm.rank - 2]


async def agreed(comm, number, op):
    x = np.array([number], np.int64)
    comm.all_reduce(x, x, op=op)
    await comm.synchronize()
    return int(x[0])


def gathering(op, keep, padding=0):
    async def job(comm, scores):
        length = await agreed(comm, len(scores), op)
        everything = np.zeros(comm.size * length, np.float32)
        comm.all_gather(np.append(scores, np.full(length, padding, np.float32))[:length], everything)
        await comm.synchronize()
        return keep(everything)

    return job


def training(op):
    async def job(comm, batches):
        batches, means = list(batches), []
        for _ in range(await agreed(comm, len(batches), op) if op else len(batches)):
            means.append(batches.pop(0) if batches else np.zeros(4, np.float32))
            comm.all_reduce(means[-1], means[-1], op="avg")
        await comm.synchronize()
        return means

    return job


def recovering(*, in_place=False, abort=True, patient=True, shrinks=True, hasty=False, timeout_us=1000):
    async def job(comm, gradient, dead_ranks):
        mean = gradient if in_place else np.empty_like(gradient)
        comm.all_reduce(gradient, mean, op="avg")
        while True:
            try:
                await comm.synchronize(timeout_us=timeout_us)
                return mean
            except nm.Timeout:
                if not dead_ranks() and not patient:
                    return gradient
                if hasty or (dead_ranks() and shrinks):
                    comm = await comm.shrink(dead_ranks(), abort=abort)
                    comm.all_reduce(gradient, mean, op="avg")

    return job


MISTAKES = {
    "read_the_logs": [
        ({"rank": 0, "call": 5, "mend": only_the_keeper_calls}, "tire of waiting"),
        ({"rank": 2, "call": 8, "mend": only_the_keeper_calls}, "parted earlier"),
        ({"rank": 2, "call": 4, "mend": only_the_keeper_calls}, "row by row"),
        ({"rank": 2, "call": 5, "mend": only_the_keeper_calls}, "every rank make the call"),
        ({"rank": 2, "call": 5, "mend": logs_its_own_loss}, "over all ranks"),
        ({"rank": 2, "call": 5, "mend": reports_on_rank_0}, "rank 1 keeping the log"),
    ],
    "mend_sum_gradients": [(summing(list), "namesakes"), (summing(lambda _: []), "should hold")],
    "mend_pass_on": [
        (no_group, "8 MiB"),
        (one_group, "each hop"),
        (short_cut, "short cut"),
        (gathers_every_block, "two blocks"),
    ],
    "mend_gather_scores": [
        (gathering("min", lambda x: x), "every real score"),
        (gathering("max", lambda x: x), "none of the padding"),
        (gathering("max", lambda x: x[x != 0]), "zeros too"),
        (gathering("max", lambda x: x[~np.isnan(x)], np.nan), "NaNs"),
        (gathering("max", lambda x: x[x != np.inf], np.inf), "every real score"),
    ],
    "mend_run_epoch": [
        (training(None), "run out"),
        (training("min"), "Use every batch"),
        (training("max"), "ranks that had one"),
    ],
    "mend_survive": [
        (recovering(in_place=True), "only copy"),
        (recovering(abort=False), "cancelled"),
        (recovering(patient=False), "does not prove a death"),
        (recovering(hasty=True), "nobody has died"),
        (recovering(shrinks=False), "still going"),
        (recovering(timeout_us=10_000), "over 3 ms"),
    ],
}

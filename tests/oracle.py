"""What each collective should return, in plain NumPy, and inputs to try it on."""

import numpy as np

COLLECTIVES = ["all_reduce", "broadcast", "reduce", "all_gather", "reduce_scatter"]
PROTOCOLS = ["Simple", "LL", "LL128"]
OPERATIONS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}

# FIFOs so small that a few thousand elements take many loops and many laps of the eight slots.
TINY_FIFOS = {"NCCL_BUFFSIZE": 4096, "NCCL_LL_BUFFSIZE": 4096, "NCCL_LL128_BUFFSIZE": 16384}


def random_inputs(collective, ranks, count, dtype=np.int32, seed=0):
    length = count * ranks if collective == "reduce_scatter" else count
    limits, rng = np.iinfo(dtype), np.random.default_rng(seed)
    return [rng.integers(limits.min, limits.max, length, dtype, endpoint=True) for _ in range(ranks)]


def expected(collective, inputs, op="sum", root=0):
    ranks = len(inputs)
    if collective == "broadcast":
        return [inputs[root]] * ranks
    if collective == "all_gather":
        return [np.concatenate(inputs)] * ranks
    total = OPERATIONS[op].reduce(inputs, dtype=inputs[0].dtype)
    if collective == "reduce":
        return [total if rank == root else None for rank in range(ranks)]
    return np.split(total, ranks) if collective == "reduce_scatter" else [total] * ranks


def assert_outputs(outputs, wanted):
    for rank, (output, right) in enumerate(zip(outputs, wanted, strict=True)):
        if right is None:
            assert output is None
        else:
            np.testing.assert_array_equal(output, right, err_msg=f"rank {rank}", strict=True)

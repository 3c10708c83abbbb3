import math

import numpy as np

WHOLE = {
    "broadcast": lambda inputs, root: [inputs[root] for _ in inputs],
    "reduce": lambda inputs, root: [sum(inputs) if r == root else None for r in range(len(inputs))],
    "all_reduce": lambda inputs: [sum(inputs) for _ in inputs],
}
BLOCKS = {
    "all_gather": lambda inputs: [np.hstack(inputs) for _ in inputs],
    "reduce_scatter": lambda inputs: list(sum(inputs).reshape(len(inputs), -1)),
    "all_to_all": lambda inputs: list(np.transpose(inputs)),
}
COLUMNS = {"algbw": 100, "all_reduce": 175, "all_gather": 87.5, "all_to_all": 87.5, "broadcast": 100}


def slope(sizes, times):
    return (times[-1] - times[0]) / (sizes[-1] - sizes[0])


def balance(size, ranks, alpha, bandwidth):
    return math.sqrt((ranks - 2) * size / (1000 * bandwidth * alpha))


def phase(size, ranks, alpha, bandwidth):
    return (ranks - 1) * (alpha + size / ranks / (1000 * bandwidth))


MISTAKES = {
    "whole_buffer_collectives": [
        (WHOLE | {"broadcast": lambda inputs, root: [inputs[0]] * len(inputs)}, "not always rank 0"),
        (WHOLE | {"reduce": lambda inputs, root: [sum(inputs)] * len(inputs)}, "Only the root"),
        (WHOLE | {"all_reduce": lambda inputs: [np.sum(inputs)] * len(inputs)}, "axis=0"),
    ],
    "block_collectives": [
        (BLOCKS, "whole blocks"),
        (BLOCKS | {"all_gather": lambda inputs: [np.array(inputs)] * len(inputs)}, "end to end"),
        (BLOCKS | {"reduce_scatter": lambda inputs: [sum(inputs)] * len(inputs)}, "only block r"),
    ],
    "fit_alpha_beta": [
        (lambda n, t: (t[0] - slope(n, t) * n[0], 1 / slope(n, t)), "bytes per µs"),
        (lambda n, t: (t[0], 0.001 / slope(n, t)), "time at size 0"),
    ],
    "fastest_pieces": [
        (balance, "whole number"),
        (lambda *case: round(balance(*case)), "at least one piece"),
        (lambda *case: max(1, round(balance(*case))), "lopsided"),
        (lambda *case: max(1, int(balance(*case))), "above as well"),
        (lambda n, k, alpha, b: max(1, round(balance(n, k, alpha, b / 1000))), "1,000 bytes per µs"),
    ],
    "benchmark_columns": [
        (COLUMNS | {"all_reduce": 200}, "limit"),
        (COLUMNS | {"all_gather": 700}, "all eight blocks"),
        (COLUMNS | {"broadcast": 87.5}, "busiest GPU"),
    ],
    "two_level_time": [
        (lambda n, m, g, fast, slow: 2 * phase(n, g, *fast) + 2 * phase(n, m, *slow), "carry too much"),
        (lambda n, m, g, fast, slow: phase(n, g, *fast) + 2 * phase(n / g, m, *slow), "phase is missing"),
        (lambda n, m, g, fast, slow: 4 * phase(n, g, *fast) + 2 * phase(n, m, *slow), "only half of one"),
        (lambda n, m, g, fast, slow: 2 * phase(n, g, *fast) + phase(n / g, m, *slow), "half a ring"),
        (lambda n, m, g, fast, slow: 0, "nodes=2, gpus=1, fast="),
    ],
}

"""Wrong answers to chapter 12, each with words that its feedback must contain."""

import math
from itertools import pairwise


def estimates(table, size, unit=1000):
    return {name: latency + size / (unit * rate) for name, (latency, rate) in table.items() if rate}


def lowest(times):
    return min(times, key=times.get, default=None)


def zero_is_free(table, size):
    return lowest({name: a + (size / 1000 / b if b else 0) for name, (a, b) in table.items()})


def latency(laps=2, levels=lambda nodes: int(math.log2(nodes))):
    def answer(algorithm, nodes, per_node, base, inside, between):
        if algorithm == "Ring":
            return base + laps * (nodes * (per_node - 1) * inside + (nodes - 1) * between)
        return base + laps * ((per_node - 1) * inside + levels(nodes) * between)

    return answer


def ratio(table, size, rival):
    times = sorted(estimates(table, size).values())
    return times[rival] / times[0]


def everybody_gets_a_turn(table, unit=1000):
    names = sorted((name for name in table if table[name][1]), key=table.get)
    starts = {names[0]: 0}
    for old, new in pairwise(names):
        starts[new] = unit * (table[new][0] - table[old][0]) / (1 / table[old][1] - 1 / table[new][1])
    return starts


def ties_go_by_table_order(table):
    lines = {name: (latency, 1 / (1000 * rate)) for name, (latency, rate) in table.items() if rate}
    leader = min(lines, key=lines.get)
    starts = {leader: 0}
    while True:
        height, slope = lines[leader]
        sizes = {name: (h - height) / (slope - s) for name, (h, s) in lines.items() if s < slope}
        if not sizes:
            return starts
        leader = lowest(sizes)
        starts[leader] = sizes[leader]


READING = {"ranks": 16, "latency_us": 40.92, "bandwidth": 100.9, "line_at_4_mib_us": 0}

MISTAKES = {
    "tuner_choice": [
        (zero_is_free, "disabled, not free"),
        (lambda table, size: lowest(estimates(table, size, 1)), "1,000 bytes per µs"),
        (lambda table, size: lowest(estimates(table, size, 2**30 / 1e6)), "not 2³⁰"),
        (lambda table, size: lowest(estimates(table, size, 1e9)), "must be too"),
        (lambda table, size: lowest(dict(reversed(estimates(table, size).items()))), "earlier entry"),
    ],
    "table_latency": [
        (
            lambda algorithm, nodes, per_node, *costs: latency()(
                algorithm, nodes, per_node + (algorithm == "Tree"), *costs
            ),
            "units count inside",
        ),
        (latency(laps=1), "half the hops"),
        (latency(levels=math.log2), "round the logarithm down"),
        (latency(levels=lambda nodes: math.ceil(math.log2(nodes))), "down, not up"),
    ],
    "read_the_benchmark": [
        (READING | {"ranks": 8}, "1.75 times"),
        (READING | {"bandwidth": 189.2}, "That is busbw"),
        (READING | {"line_at_4_mib_us": 4194.304 / 100.9}, "leaves out the latency"),
    ],
    "safety_margin": [
        (lambda table, size: ratio(table, size, 1), "only one estimate"),
        (lambda table, size: ratio(table, size, -1) ** 0.5, "runner-up"),
    ],
    "winning_ranges": [
        (ties_go_by_table_order, "at the same size"),
        (everybody_gets_a_turn, "Not every candidate gets a turn"),
        (lambda table: everybody_gets_a_turn(table, unit=1), "Check the units"),
    ],
}

"""Sum, prod, min, max and avg on every type, against exact arithmetic and against what an H100 returned."""

import math
import operator
from fractions import Fraction
from functools import cache, reduce
from itertools import product

import numpy as np
import pytest

import ncclmini as nm
from ncclmini.planning.call import PreMulSum
from tests.arithmetic.exact import (
    FLOAT8,
    FORMATS,
    INTEGERS,
    WIDER_FLOATS,
    any_bits,
    assert_same,
    floats,
    near_one,
    nearest,
    plus,
    reduced,
    times,
)
from tests.recordings import recorded_programs

SPECIAL_VALUES = {
    name: program
    for name, program in recorded_programs().items()
    if all(calls and "values" in calls[0] for calls in program["calls"])
}


def pick(choose, a, b):
    """min or max of the operands that are numbers, with −0 below +0."""
    numbers = [value for value in (a, b) if not math.isnan(value)]
    return choose(numbers, key=lambda value: (value, math.copysign(1, value)), default=math.nan)


def operate(op, a, b, dtype):
    if op in ("min", "max"):
        return nearest(pick({"min": min, "max": max}[op], a, b), dtype)
    return {"sum": plus, "prod": times}[op](a, b, dtype)


def wrapped(value, dtype):
    limits = np.iinfo(dtype)
    return (value - limits.min) % 2**limits.bits + limits.min


@pytest.mark.parametrize("op", ["sum", "prod", "min", "max"])
@pytest.mark.parametrize("dtype", FLOAT8)
def test_every_pair_of_8_bit_floats_goes_by_way_of_float16(dtype, op):
    codes = np.arange(256, dtype=np.uint8).view(dtype)
    a, b = np.repeat(codes, 256), np.tile(codes, 256)
    # Sums and products of two such values are exact in Python's floats.
    exact = {"sum": operator.add, "prod": operator.mul}.get(op) or (
        lambda x, y: pick({"min": min, "max": max}[op], x, y)
    )
    narrowed = cache(lambda text: nearest(nearest(float(text), "float16"), dtype))
    wanted = [narrowed(repr(exact(x, y))) for x, y in zip(floats(a), floats(b), strict=True)]
    assert_same(reduced([a, b], op), wanted)


@pytest.mark.parametrize("op", ["sum", "prod", "min", "max"])
@pytest.mark.parametrize("dtype", WIDER_FLOATS)
def test_each_operation_rounds_to_the_element_type(dtype, op):
    bits, lowest_exponent, largest = FORMATS[dtype]
    edges = [0.0, 2.0 ** (lowest_exponent - bits + 1), float(largest), math.inf]
    triples = np.array(list(product([*edges, *(-edge for edge in edges), math.nan], repeat=3))).astype(dtype)
    inputs = [
        np.concatenate([triples[:, rank], any_bits(dtype, 200, rank), near_one(dtype, 200, rank)])
        for rank in range(3)
    ]
    columns = zip(*map(floats, inputs), strict=True)
    wanted = [reduce(lambda a, b: operate(op, a, b, dtype), column) for column in columns]
    assert_same(reduced(inputs, op), wanted)


@pytest.mark.parametrize("ranks", [2, 3, 7])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_their_average_rounds_towards_zero(dtype, ranks):
    inputs = [any_bits(dtype, 200, rank) for rank in range(ranks)]
    columns = list(zip(*(array.tolist() for array in inputs), strict=True))
    for op, function in {"sum": sum, "prod": math.prod, "min": min, "max": max}.items():
        assert_same(reduced(inputs, op), [wrapped(function(column), dtype) for column in columns])
    averages = [math.trunc(Fraction(wrapped(sum(column), dtype), ranks)) for column in columns]
    assert_same(reduced(inputs, "avg"), averages)
    assert_same(reduced(inputs, PreMulSum(101)), [wrapped(101 * sum(column), dtype) for column in columns])


def test_an_integer_average_may_have_more_ranks_than_the_type_can_count():
    inputs = [np.array([-128, 127], np.int8), *[np.zeros(2, np.int8)] * 127]
    assert reduced(inputs, "avg").tolist() == [-1, 0]


def test_seven_recorded_programs_have_special_values():
    assert len(SPECIAL_VALUES) == 7


@pytest.mark.parametrize("scenario", SPECIAL_VALUES)
def test_special_values_come_out_as_on_the_gpu(scenario):
    program = SPECIAL_VALUES[scenario]
    calls = [call for (call,) in program["calls"]]
    inputs = [np.array([float(text) for text in call["values"]]).astype(call["dtype"]) for call in calls]
    cluster = nm.Cluster.preset("h100-tcp", nodes=2)
    run = nm.run(calls[0]["call"], inputs, cluster, op=calls[0]["op"], env=program["env"])
    for output, seen in zip(run.outputs, program["seen"], strict=True):
        assert list(map(repr, output.tolist())) == seen["output"]


@pytest.mark.parametrize(
    ("algo", "count", "wanted"),
    [
        ("Ring", 4, [0] * 4),
        ("Ring", 16, ([0] * 4 + [1] * 4) * 2),
        ("Ring", 32, ([0] * 8 + [1] * 8) * 2),
        ("Tree", 32, [0] * 32),
    ],
)
def test_the_same_values_sum_differently_in_a_longer_buffer(algo, count, wanted):
    """The exact sum is 2. Which of the two 1s survives depends on the rank at which a chunk starts."""
    inputs = [np.full(count, value, np.float32) for value in (1e8, 1, -1e8, 1)]
    clusters = [nm.Cluster.preset("pcie-box-4")]  # its ring is 0, 1, 2, 3 and its tree the chain 3, 2, 1, 0
    if algo == "Ring":  # links of any speed, and so events in any order, give the same bits
        clusters.append(nm.Cluster.ideal(4))
    for cluster in clusters:
        run = nm.run("all_reduce", inputs, cluster, algo=algo, proto="Simple")
        assert [output.tolist() for output in run.outputs] == [wanted] * 4


@pytest.mark.parametrize(
    ("dtype", "values", "op", "wanted"),
    [
        ("float16", [20000] * 4, "sum", math.inf),
        ("float16", [20000] * 4, "avg", 20000),
        ("float16", [2**-24] * 4, "sum", 4 * 2**-24),
        ("float16", [2**-24] * 4, "avg", 0),
        ("bfloat16", [1] * 7, "avg", 0.9921875),
        ("bfloat16", [1] * 10, "avg", 1.0078125),
        ("int8", [100] * 4, "avg", -28),
        ("int32", [-3, -4], "avg", -3),
    ],
)
def test_an_average_is_not_the_sum_divided_by_the_ranks(dtype, values, op, wanted):
    inputs = [np.full(40, value, dtype) for value in values]
    run = nm.run("all_reduce", inputs, nm.Cluster.ideal(len(values)), op=op, algo="Ring")
    assert {value for output in run.outputs for value in floats(output)} == {wanted}


@pytest.mark.parametrize("dtype", [*INTEGERS, *FORMATS])
def test_one_rank_copies_every_bit(dtype):
    """Not even an infinite 8-bit float saturates, since no operation is applied."""
    values = any_bits(dtype, 4097, seed=1)
    for op in ("sum", "prod", "min", "max", *(["avg"] if dtype in INTEGERS else [])):
        assert reduced([values], op).tobytes() == values.tobytes()

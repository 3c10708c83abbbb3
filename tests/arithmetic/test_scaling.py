"""Averages of floats and pre-multiplied sums: where the scaling is fused with the addition, and where not."""

import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ncclmini as nm
from ncclmini.engine.fused import multiply_add
from ncclmini.planning.call import PreMulSum
from tests.arithmetic.exact import (
    FLOAT8,
    FORMATS,
    WIDER_FLOATS,
    any_bits,
    assert_same,
    floats,
    fused,
    near_one,
    nearest,
    plus,
    reduced,
    times,
    unfused,
)
from tests.oracle import PROTOCOLS, TINY_FIFOS


def check_multiply_add(scale, values, addends, dtype):
    with np.errstate(all="ignore"):
        result = multiply_add(np.array(scale).astype(dtype), values, addends)
    assert result.dtype == dtype
    pairs = zip(floats(values), floats(addends), strict=True)
    assert_same(result, [fused(scale, x, r, dtype) for x, r in pairs])


def ll128_even_words():
    """The payload words, of 120, that stand at an even place in their line, from the layout of the lines."""
    lines = [list(range(16 * i, 16 * i + 15)) for i in range(4)]
    lines += [[*range(64 + 14 * i, 78 + 14 * i), 16 * i + 15] for i in range(4)]
    return {word for line in lines for word in line[::2]}


EVEN_WORDS = ll128_even_words()


def step(dtype, proto, index):
    """The form that element `index` of a chunk takes."""
    size = np.dtype(dtype).itemsize
    if proto == "LL128":
        return fused if size >= 4 and index * size // 8 % 120 in EVEN_WORDS else unfused
    return fused if size >= 2 else unfused


def folded(scalars, column, form, dtype):
    total = times(scalars[0], column[0], dtype)
    for scalar, value in zip(scalars[1:], column[1:], strict=True):
        total = form(scalar, value, total, dtype)
    return total


@pytest.mark.parametrize("dtype", WIDER_FLOATS)
@given(st.data())
def test_multiply_add_rounds_once(dtype, data):
    size = np.dtype(dtype).itemsize
    scale, value, addend = np.frombuffer(data.draw(st.binary(min_size=3 * size, max_size=3 * size)), dtype)
    scale = floats(np.array([scale]))[0]
    with np.errstate(all="ignore"):
        cancelling = -times(scale, float(value), dtype)  # leaves just what rounding the product would lose
        addends = np.array([float(addend), cancelling, 0.0, -0.0]).astype(dtype)
    check_multiply_add(scale, np.full(4, value), addends, dtype)


@pytest.mark.parametrize("dtype", WIDER_FLOATS)
def test_multiply_add_at_the_edges_of_the_range(dtype):
    bits, lowest_exponent, largest = FORMATS[dtype]
    edges = [0, 2.0 ** (lowest_exponent - bits + 1), 2.0**lowest_exponent, 1 / 3, 1.5, largest, math.inf]
    edges = [sign * nearest(float(edge), dtype) for edge in edges for sign in (1, -1)] + [math.nan]
    values, addends = np.array(list(product(edges, repeat=2))).astype(dtype).T
    for scale in edges:
        check_multiply_add(scale, values, addends, dtype)


@pytest.mark.parametrize("dtype", WIDER_FLOATS)
def test_multiply_add_of_any_bits(dtype):
    for seed, scale in enumerate([1 / 3, -1 / 7, 1000.1]):
        values, addends = any_bits(dtype, 500, seed), any_bits(dtype, 500, seed + 10)
        check_multiply_add(nearest(scale, dtype), values, addends, dtype)


@pytest.mark.parametrize("dtype", WIDER_FLOATS)
def test_the_smallest_addend_decides_a_tie(dtype):
    """1.5 times an odd significand lies halfway between two values. Any second rounding would forget the addend."""
    bits, lowest_exponent, _ = FORMATS[dtype]
    values = np.array([1 + odd * 2.0 ** (1 - bits) for odd in range(1, 40, 2)]).astype(dtype)
    for addend in (2.0 ** (lowest_exponent - bits + 1), -(2.0 ** (lowest_exponent - bits + 1))):
        check_multiply_add(1.5, values, np.full(values.size, addend).astype(dtype), dtype)


def launch_reduce(inputs, scalars, proto):
    async def program(comm):
        output = np.zeros_like(inputs[0])
        comm.reduce(inputs[comm.rank], output, op=PreMulSum(scalars[comm.rank]), root=comm.size - 1)
        await comm.synchronize()
        return output

    return nm.Simulation(nm.Cluster.ideal(len(inputs)), algo="Ring", proto=proto).launch(program)[-1]


@pytest.mark.parametrize(("proto", "wanted"), [("Simple", 1.5078125), ("LL", 1.5078125), ("LL128", 1.515625)])
def test_a_fused_bfloat16_step_rounds_once(proto, wanted):
    inputs = [np.array([value], "bfloat16") for value in (-(2.0**-40), 1 + 2.0**-7)]
    assert floats(launch_reduce(inputs, [1, 1.5], proto)) == [wanted]


@pytest.mark.parametrize("proto", PROTOCOLS)
@pytest.mark.parametrize("dtype", FORMATS)
def test_each_rank_scales_its_own_input_by_its_own_scalar(dtype, proto):
    inputs, scalars = [near_one(dtype, 500, rank) for rank in range(3)], [0.3, -1.7, 2.9]
    rounded = [nearest(scalar, dtype) for scalar in scalars]
    columns = enumerate(zip(*map(floats, inputs), strict=True))
    wanted = [folded(rounded, column, step(dtype, proto, i), dtype) for i, column in columns]
    assert_same(launch_reduce(inputs, scalars, proto), wanted)


@pytest.mark.parametrize("dtype", FLOAT8)
def test_a_scaled_8_bit_float_saturates_before_it_is_added(dtype):
    largest = float(FORMATS[dtype][2])
    inputs = [np.array([value], dtype) for value in (-largest, largest)]
    assert floats(launch_reduce(inputs, [1, 4], "Simple")) == [0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ll128_counts_positions_from_the_start_of_each_chunk(dtype):
    """One full loop of 1,920-byte chunks, then a last loop whose chunks are 400 bytes."""
    size = np.dtype(dtype).itemsize
    lengths = [1920 // size] * 3 + [400 // size] * 3
    inputs = [near_one(dtype, sum(lengths), rank) for rank in range(3)]
    columns = zip(*map(floats, inputs), strict=True)
    third = nearest(1 / 3, dtype)
    wanted = []
    for chunk, length in enumerate(lengths):
        for index in range(length):
            column = next(columns)
            in_ring_order = [column[(chunk + hop) % 3] for hop in (1, 2, 3)]
            wanted.append(folded([third] * 3, in_ring_order, step(dtype, "LL128", index), dtype))
    cluster = nm.Cluster.ideal(3)
    run = nm.run("all_reduce", inputs, cluster, op="avg", algo="Ring", proto="LL128", env=TINY_FIFOS)
    for output in run.outputs:
        assert_same(output, wanted)


def test_only_the_first_of_three_children_is_fused():
    def star(rank, loop):
        if rank.number == 0:
            rank.peers(sources=[1, 2, 3]).recv_reduce_copy(loop.whole)
        else:
            rank.peers(destinations=[0]).send(loop.whole)

    dtype = "float32"
    inputs, s = [near_one(dtype, 200, rank) for rank in range(4)], nearest(0.3, dtype)
    wanted = []
    for own, *children in zip(*map(floats, inputs), strict=True):
        first, second, third = (times(s, child, dtype) for child in children)
        wanted.append(plus(plus(fused(s, own, first, dtype), second, dtype), third, dtype))
    run = nm.run("reduce", inputs, nm.Cluster.ideal(4), op=PreMulSum(0.3), algo=star)
    assert_same(run.outputs[0], wanted)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("collective", ["all_reduce", "reduce", "reduce_scatter"])
def test_one_rank_scales_every_element(collective, in_place):
    """4,097 floats is a length at which NCCL's source leaves the last one unwritten."""
    values = np.arange(1, 4098, dtype=np.float32)
    run = nm.run(collective, [values], nm.Cluster.ideal(1), op=PreMulSum(0.1), in_place=in_place)
    np.testing.assert_array_equal(run.outputs[0], values * np.float32(0.1), strict=True)


@pytest.mark.parametrize("op", ["avg", PreMulSum(2)])
@pytest.mark.parametrize("dtype", FLOAT8)
def test_one_rank_cannot_scale_8_bit_floats(dtype, op):
    with pytest.raises(nm.InvalidArgument, match="single rank"):
        reduced([np.ones(4, dtype)], op)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_scalar_is_rounded_to_the_type_once(dtype):
    just_above_a_tie = 1 + 2.0 ** -FORMATS[dtype][0] + 2.0**-40
    assert_same(reduced([np.ones(1, dtype)], PreMulSum(just_above_a_tie)), [nearest(just_above_a_tie, dtype)])

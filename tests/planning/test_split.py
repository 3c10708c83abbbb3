import pytest
from hypothesis import given
from hypothesis import strategies as st

import ncclmini as nm
from ncclmini.planning.call import TYPE_SIZES
from tests.oracle import COLLECTIVES, PROTOCOLS


def planned(collective, count, dtype, proto, ranks=8, channels=24):
    size = count * TYPE_SIZES[dtype] * (ranks if collective in ("all_gather", "reduce_scatter") else 1)
    return nm.plan(collective, size, nm.Cluster.ideal(ranks), dtype=dtype, proto=proto, channels=channels)


@pytest.mark.parametrize(
    ("call", "target", "threads", "used", "first", "last", "chunk_bytes"),
    [  # what NCCL 2.28.9's planner gives for 8 ranks and 24 channels
        (("all_reduce", 1000, "float32", "Simple"), 1, 96, 1, 1000, 1000, 2_097_152),
        (("all_reduce", 100_000, "float32", "Simple"), 12, 544, 10, 10_240, 7840, 2_097_152),
        (("all_reduce", 98_305, "float32", "Simple"), 12, 544, 13, 8192, 1, 2_097_152),
        (("all_reduce", 393_217, "float32", "Simple"), 24, 544, 24, 16_384, 16_385, 2_097_152),
        (("all_reduce", 5000, "float32", "LL"), 1, 256, 1, 5000, 5000, 32_768),
        (("all_reduce", 262_144, "float32", "LL"), 24, 512, 24, 11_264, 3072, 32_768),
        (("all_reduce", 1_000_003, "float16", "LL128"), 24, 640, 23, 45_056, 8771, 576_000),
        (("reduce_scatter", 12_345, "float32", "Simple"), 12, 544, 9, 1536, 57, 2_097_152),
        (("all_gather", 40_000, "uint8", "LL"), 9, 512, 9, 4608, 3136, 32_768),
        (("broadcast", 1_000_000, "uint8", "Simple"), 24, 544, 21, 49_152, 16_960, 524_288),
    ],
)
def test_matches_nccl(call, target, threads, used, first, last, chunk_bytes):
    plan = planned(*call)
    assert (plan.channel_target, plan.threads, plan.channels) == (target, threads, used)
    assert (plan.parts[0].count, plan.parts[-1].count) == (first, last)
    assert plan.parts[0].chunk_count * plan.call.element_size == chunk_bytes


@given(
    st.sampled_from(COLLECTIVES),
    st.integers(0, 1 << 24),
    st.sampled_from(["int8", "float16", "float32", "float64"]),
    st.sampled_from(PROTOCOLS),
    st.integers(1, 40),
    st.integers(1, 64),
)
def test_parts_and_their_loops_tile_the_buffer(collective, count, dtype, proto, ranks, channels):
    plan = planned(collective, count, dtype, proto, ranks, channels)
    reached = 0
    for loop in (loop for part in plan.parts for loop in plan.loops(part)):
        assert reached == loop.start < loop.stop
        reached = loop.stop
    assert reached == plan.call.elements
    assert plan.channels <= channels

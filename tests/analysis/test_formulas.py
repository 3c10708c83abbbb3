"""Simulated time, the formulas module, and the formula written out by hand all agree."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ncclmini as nm
from ncclmini.algorithms import textbook
from ncclmini.analysis import formulas
from tests.oracle import PROTOCOLS, assert_outputs, expected, random_inputs

networks = given(
    k=st.integers(2, 9),
    alpha=st.sampled_from([0, 0.5, 1, 7]),
    bandwidth=st.sampled_from([1, 12.5, 100]),
    units=st.integers(1, 40),
)


def simulated(collective, size, k, alpha, bandwidth, **options):
    count = size // 4 // (k if collective in ("all_gather", "reduce_scatter") else 1)
    inputs = random_inputs(collective, k, count)
    run = nm.run(collective, inputs, nm.Cluster.ideal(k, alpha, bandwidth), **options)
    assert_outputs(run.outputs, expected(collective, inputs))
    return pytest.approx(run.time_us, rel=1e-9)


@pytest.mark.parametrize("proto", PROTOCOLS)
@settings(max_examples=20)
@networks
def test_ring(proto, k, alpha, bandwidth, units):
    case = size, *_ = 160 * k * units, k, alpha, bandwidth
    lap = (k - 1) * (alpha + size / k / bandwidth / 1e3)
    assert simulated("all_reduce", *case, proto=proto) == 2 * lap
    assert simulated("all_gather", *case, proto=proto) == lap
    assert simulated("reduce_scatter", *case, proto=proto) == lap
    assert formulas.ring_all_reduce_time(*case) == pytest.approx(2 * lap)
    assert formulas.ring_all_gather_time(*case) == pytest.approx(lap)


@settings(max_examples=30)
@networks
def test_textbook_schemes(k, alpha, bandwidth, units):
    case = size, *_ = 400 * units, k, alpha, bandwidth
    hop = alpha + size / bandwidth / 1e3
    pipelined = (units + k - 2) * (alpha + 400 / bandwidth / 1e3)
    assert simulated("broadcast", *case, algo=textbook.hop_by_hop_broadcast) == (k - 1) * hop
    assert simulated("broadcast", *case, algo=textbook.pipelined_broadcast(units)) == pipelined
    assert simulated("all_reduce", *case, algo=textbook.central_all_reduce) == 2 * (k - 1) * hop
    assert formulas.hop_by_hop_broadcast_time(*case) == pytest.approx((k - 1) * hop)
    assert formulas.pipelined_broadcast_time(*case, units) == pytest.approx(pipelined)
    assert formulas.central_all_reduce_time(*case) == pytest.approx(2 * (k - 1) * hop)


def test_nccl_pays_alpha_again_in_every_loop():
    case = 3 * 4 * 2048, 4, 1, 100
    assert simulated("all_reduce", *case, env={"NCCL_BUFFSIZE": 4096}) == formulas.ring_all_reduce_time(
        *case, 3
    )


def test_channels_queue_for_the_port_that_they_share():
    one, four = (simulated("all_reduce", 1 << 20, 4, 0, 1, channels=channels) for channels in (1, 4))
    assert one == four.expected


def test_latency_is_paid_once_for_each_hop_and_does_not_hold_the_port():
    cluster = nm.Cluster.ideal(3, 1, 1, latency_us=10)
    run = nm.run("broadcast", [np.zeros(4000, np.uint8)] * 3, cluster, algo=textbook.pipelined_broadcast(4))
    assert run.time_us == (4 + 1) * (1 + 1) + 2 * 10


def test_best_pieces_is_where_the_formula_is_lowest():
    case = 1 << 26, 8, 5, 50
    best = min(range(1, 500), key=lambda pieces: formulas.pipelined_broadcast_time(*case, pieces))
    assert abs(formulas.best_pieces(*case) - best) < 1


def test_benchmark_arithmetic():
    assert formulas.algbw(1e9, 10_000) == 100
    wanted = {
        "AllReduce": 175,
        "all_gather": 87.5,
        "reduce_scatter": 87.5,
        "all_to_all": 87.5,
        "broadcast": 100,
    }
    assert {name: formulas.busbw(name, 1e9, 10_000, 8) for name in wanted} == wanted
    assert formulas.busbw("all_reduce", 275e3, 1, 8) == 481.25


@pytest.mark.parametrize("bad", [0, -1, np.array([5.0, 0.0])])
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("bandwidth", lambda bad: formulas.message_time(8, 1, bad)),
        ("bandwidth", lambda bad: formulas.pipelined_broadcast_time(8, 1, 1, bad, 2)),
        ("bandwidth", lambda bad: formulas.best_pieces(8, 2, 1, bad)),
        ("bandwidth", lambda bad: formulas.ring_all_reduce_time(8, 4, 1, bad)),
        ("time", lambda bad: formulas.busbw("all_reduce", 8, bad, 4)),
        ("time", lambda bad: formulas.fit_alpha_beta([1, 2], [np.min(bad), 3])),
    ],
)
def test_a_bandwidth_or_time_must_be_above_zero(name, call, bad):
    with pytest.raises(nm.InvalidArgument, match=f"{name} must be above 0"):
        call(bad)


def test_arrays_and_an_alpha_of_zero_are_accepted():
    assert formulas.message_time(4000, 0, np.array([1, 2])).tolist() == [4, 2]
    assert formulas.algbw(4000, np.array([1, 2])).tolist() == [4, 2]

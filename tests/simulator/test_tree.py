"""Tree AllReduce, and rings in another order than the ranks', on the presets."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ncclmini as nm
from tests.oracle import COLLECTIVES, PROTOCOLS, TINY_FIFOS, assert_outputs, expected, random_inputs

SPREAD = {"NCCL_THREAD_THRESHOLDS": "1 1 1 1 1 1"}
clusters = st.integers(1, 9).map(nm.Cluster.ideal) | st.builds(
    nm.Cluster.preset,
    st.sampled_from(["dgx-1", "dgx-h100", "gh200", "pcie-box-4", "h100-tcp"]),
    st.integers(1, 3),
)


def floats(ranks, count):
    rng = np.random.default_rng(ranks)
    return [
        (rng.normal(size=count) * 10 ** rng.uniform(-2, 2, count)).astype(np.float32) for _ in range(ranks)
    ]


@pytest.mark.parametrize("proto", PROTOCOLS)
@settings(max_examples=20)
@given(clusters, st.integers(0, 9000), st.integers(1, 5), st.booleans())
def test_tree_equals_numpy(proto, cluster, count, channels, in_place):
    inputs = random_inputs("all_reduce", cluster.ranks, count)
    options = {"channels": channels, "in_place": in_place, "env": SPREAD | TINY_FIFOS}
    run = nm.run("all_reduce", inputs, cluster, algo="Tree", proto=proto, **options)
    assert_outputs(run.outputs, expected("all_reduce", inputs))


@pytest.mark.parametrize("collective", COLLECTIVES)
@settings(max_examples=12)
@given(clusters, st.integers(0, 9000), st.integers(0, 30))
def test_whatever_the_tuner_picks_equals_numpy(collective, cluster, count, root):
    inputs, root = random_inputs(collective, cluster.ranks, count), root % cluster.ranks
    run = nm.run(collective, inputs, cluster, root=root, channels=3, env={"NCCL_NVLS_ENABLE": 0})
    assert_outputs(run.outputs, expected(collective, inputs, root=root))


@pytest.mark.parametrize("proto", PROTOCOLS)
def test_a_rank_adds_its_own_value_and_then_up_to_three_children_in_order(proto):
    cluster, x = nm.Cluster.preset("gh200", nodes=4), floats(16, 32_768)
    channels = nm.build_channels(cluster)
    run = nm.run("all_reduce", x, cluster, algo="Tree", proto=proto, env=SPREAD)
    assert run.plan.channels == 8
    for part in run.plan.parts:
        channel, stretch = channels[part.channel], slice(part.start, part.start + part.count)

        def total(rank, children=channel.children, stretch=stretch):
            return sum(map(total, children[rank]), x[rank][stretch])

        assert max(map(len, channel.children)) == 3
        assert_outputs([output[stretch] for output in run.outputs], [total(channel.parent.index(-1))] * 16)


def test_a_permuted_ring_adds_in_the_order_of_positions():
    cluster, x = nm.Cluster.preset("dgx-h100", nodes=2), floats(16, 64)
    ring = nm.build_channels(cluster)[0].ring
    assert ring != sorted(ring)
    chunks = [sum(x[rank][4 * j : 4 * j + 4] for rank in ring[j + 1 :] + ring[: j + 1]) for j in range(16)]
    assert_outputs(nm.run("all_reduce", x, cluster, algo="Ring").outputs, [np.concatenate(chunks)] * 16)


@pytest.mark.parametrize(
    ("algo", "channels", "multiple"), [("Tree", 1, 3), ("Tree", 2, 2), ("Ring", 2, 1.75)]
)
def test_what_the_busiest_of_eight_nodes_sends(algo, channels, multiple):
    inputs = [np.ones(1 << 18, np.float32)] * 8
    trace = nm.run(
        "all_reduce", inputs, nm.Cluster.preset("h100-tcp", nodes=8), algo=algo, channels=channels
    ).trace
    assert max(map(trace.bytes_sent, range(8))) == multiple * inputs[0].nbytes


def test_the_root_has_one_team_and_every_other_rank_two():
    run = nm.run("all_reduce", [np.ones(4)] * 5, nm.Cluster.ideal(5), algo="Tree")
    assert Counter(record.rank for record in run.trace.steps) == {0: 1, 1: 2, 2: 2, 3: 2, 4: 2}
    assert {record.team for record in run.trace.steps if record.rank} == {"up", "down"}


def test_each_rank_scales_its_own_input_in_a_premultiplied_sum():
    async def program(comm):
        x = np.ones(3, np.float32)
        comm.all_reduce(x, x, op=comm.premul_sum(10**comm.rank))
        await comm.synchronize()
        return x.tolist()

    assert nm.Simulation(nm.Cluster.preset("gh200"), algo="Tree").launch(program) == [[1111] * 3] * 4

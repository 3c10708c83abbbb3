import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ncclmini as nm
from ncclmini.planning.trees import TREES, first_tree, second_tree

PRESETS = ["dgx-1", "dgx-a100", "dgx-h100", "dgx-b200", "gh200", "pcie-box-4", "pcie-box-8", "h100-tcp"]


@settings(max_examples=60)
@given(
    st.sampled_from(PRESETS),
    st.integers(1, 40),
    st.none() | st.integers(1, 4),
    st.none() | st.integers(1, 64),
)
def test_every_ring_visits_each_rank_once_and_every_tree_spans_them(preset, nodes, gpus, count):
    cluster = nm.Cluster.preset(preset, nodes=nodes, gpus_per_node=None if preset == "h100-tcp" else gpus)
    channels = nm.build_channels(cluster, channels=count)
    assert count in (None, len(channels))
    for channel in channels:
        assert (channel.ring[0], sorted(channel.ring)) == (0, list(range(cluster.ranks)))
        reached = [rank for rank, parent in enumerate(channel.parent) if parent == -1]
        assert len(reached) == 1
        for rank in reached:
            assert len(channel.children[rank]) <= 3
            assert all(channel.parent[child] == rank for child in channel.children[rank])
            reached += channel.children[rank]
        assert sorted(reached) == list(range(cluster.ranks))


@given(st.integers(2, 3000))
def test_only_node_0_of_an_odd_count_has_children_in_both_trees(nodes):
    busy = [
        node for node in range(nodes) if all(tree(node, nodes).children != (None, None) for tree in TREES)
    ]
    assert busy == [0] * (nodes % 2)


@pytest.mark.parametrize(
    ("first", "second"),
    [("-0", "1-"), ("-202", "131-"), ("-2420", "1-303"), ("-2420646", "1317535-")],
)
def test_the_two_trees(first, second):
    nodes = len(first)
    for tree, wanted in ((first_tree, first), (second_tree, second)):
        assert "".join(str(tree(node, nodes).parent) for node in range(nodes)).replace("None", "-") == wanted


def test_one_node_has_a_chain():
    for channel in nm.build_channels(nm.Cluster.preset("dgx-h100")):
        assert sorted(map(len, channel.children)) == [0] + [1] * 7


@pytest.mark.parametrize(
    ("env", "roots"),
    [
        ({}, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]),
        ({"NCCL_MAX_NCHANNELS": 3}, [0, 1, 2]),
        ({"NCCL_MAX_CTAS": 3, "NCCL_MIN_NRINGS": 7}, [0, 1, 2, 0, 1, 2, 0]),
    ],
)
def test_channels_are_cut_and_then_extended(env, roots):
    channels = nm.build_channels(nm.Cluster.preset("dgx-h100", nodes=2), env=env)
    assert [channel.parent.index(-1) for channel in channels] == roots

"""The findings of section V-F of *Demystifying NCCL*, tried on `gh200` with four GPUs in each node.

A test named `test_unlike_the_paper_...` pins a disagreement that chapter 12 reports. If one fails, the simulator may
have come to agree: change the chapter with the test.
"""

from functools import cache

import pytest

import ncclmini as nm
from ncclmini.units import GiB, KiB

SMALL, LARGE = (16 * KiB, 32 * KiB), (GiB, 4 * GiB)
ALGORITHMS, PROTOCOLS = ("Ring", "Tree"), ("LL", "LL128", "Simple")
BY_BLOCKS, ROOTED = ("all_gather", "reduce_scatter"), ("broadcast", "reduce")

each_algorithm = pytest.mark.parametrize("algo", ALGORITHMS)
each_setting = pytest.mark.parametrize("nodes", [1, 16])
small_sizes = pytest.mark.parametrize("size", SMALL)
large_sizes = pytest.mark.parametrize("size", LARGE)


@cache
def times(nodes, algo, size, collective="all_reduce"):
    cluster = nm.Cluster.preset("gh200", nodes)
    return {p: nm.predict(collective, size, cluster, algo=algo, proto=p).time_us for p in PROTOCOLS}


def best(nodes, algo, size):
    return min(times(nodes, algo, size).values())


@each_algorithm
@small_sizes
def test_between_nodes_ll_and_ll128_win_below_64_kib(algo, size):
    t = times(16, algo, size)
    assert max(t["LL"], t["LL128"]) < t["Simple"]


@each_algorithm
@large_sizes
def test_between_nodes_ll_falls_far_behind_at_gigabytes(algo, size):
    t = times(16, algo, size)
    assert t["LL"] > 4 * t["Simple"]


@each_algorithm
@large_sizes
def test_unlike_the_paper_ll128_does_not_collapse_between_nodes(algo, size):
    t = times(16, algo, size)
    assert t["Simple"] < t["LL128"] < 2 * t["Simple"] < t["LL"] / 2


@each_algorithm
def test_inside_a_node_ll_is_best_at_the_small_end_and_simple_at_the_large(algo):
    for sizes, winner in ((SMALL, "LL"), (LARGE, "Simple")):
        for size in sizes:
            assert times(1, algo, size)[winner] == best(1, algo, size)


@each_algorithm
def test_inside_a_node_ll128_is_never_the_worst_at_either_end(algo):
    for size in SMALL + LARGE:
        t = times(1, algo, size)
        assert t["LL128"] < max(t["LL"], t["Simple"])


@each_algorithm
@small_sizes
def test_unlike_the_paper_ll128_is_well_behind_ll_for_small_calls_inside_a_node(algo, size):
    t = times(1, algo, size)
    assert t["LL128"] > 1.5 * t["LL"]


@large_sizes
def test_inside_a_node_a_large_tree_under_ll128_is_about_5_per_cent_behind_simple(size):
    t = times(1, "Tree", size)
    assert 1.02 < t["LL128"] / t["Simple"] < 1.09


@large_sizes
def test_unlike_the_paper_a_large_ring_under_ll128_is_over_10_per_cent_behind_inside_a_node(size):
    t = times(1, "Ring", size)
    assert 1.1 < t["LL128"] / t["Simple"] < 2


@small_sizes
def test_between_nodes_tree_is_better_for_small_calls(size):
    assert 2 * best(16, "Tree", size) < best(16, "Ring", size)


@small_sizes
def test_unlike_the_paper_tree_is_no_better_for_small_calls_inside_a_node(size):
    assert best(1, "Ring", size) <= best(1, "Tree", size)
    assert nm.plan("all_reduce", size, nm.Cluster.preset("gh200")).algorithm == "Ring"


@each_setting
@large_sizes
def test_ring_is_better_for_large_calls(nodes, size):
    assert best(nodes, "Ring", size) < best(nodes, "Tree", size)


@each_setting
@pytest.mark.parametrize("collective", BY_BLOCKS + ROOTED)
def test_the_other_collectives_also_go_from_flags_to_simple(collective, nodes):
    small, large = (times(nodes, "Ring", size, collective) for size in (SMALL[0], LARGE[-1]))
    assert small["LL128"] < small["Simple"]
    if nodes == 1 or collective in BY_BLOCKS:
        assert small["LL"] < small["Simple"]
    assert large["Simple"] < large["LL128"] < large["LL"]


@pytest.mark.parametrize("collective", ROOTED)
def test_unlike_the_paper_ll_is_slowest_for_a_small_chain_between_nodes(collective):
    t = times(16, "Ring", SMALL[0], collective)
    assert t["LL"] == max(t.values())


def worst_slowdown(nodes, algo=None, proto=None):
    """The furthest that a choice falls behind the best candidate at any size. By default, NCCL chooses."""
    cluster = nm.Cluster.preset("gh200", nodes)
    return max(
        (times(nodes, algo, size)[proto] if algo else nm.predict("all_reduce", size, cluster).time_us)
        / min(best(nodes, other, size) for other in ALGORITHMS)
        for size in (16 * KiB * 4**i for i in range(10))
    )


def test_leaving_the_choice_to_nccl_is_safer_than_one_choice_for_both_settings():
    assert max(worst_slowdown(1), worst_slowdown(16)) < 1.6
    for algo in ALGORITHMS:
        for proto in PROTOCOLS:
            assert max(worst_slowdown(nodes, algo, proto) for nodes in (1, 16)) > 2


def test_on_16_nodes_alone_one_fixed_choice_has_a_milder_worst_case_than_nccls():
    assert worst_slowdown(16, "Tree", "LL128") < worst_slowdown(16)

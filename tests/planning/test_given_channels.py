"""`channels=` with the channels themselves, as a log gives them."""

import numpy as np
import pytest

import ncclmini as nm
from ncclmini.planning.channels import Channel

ODD = Channel([0, 2, 1, 3], [3, 3, 3, -1], [[], [], [], [1, 2, 0]])
CLUSTERS = [nm.Cluster.ideal(4), nm.Cluster.preset("pcie-box-4"), nm.Cluster.preset("h100-tcp", 4)]
INPUTS = np.random.default_rng(1).integers(0, 99, (4, 64)).astype(np.float32)


def pairs(trace):
    return {(hop.ends.sender, hop.ends.receiver) for hop in trace.hops}


@pytest.mark.parametrize("cluster", CLUSTERS)
@pytest.mark.parametrize(
    ("algo", "expected"),
    [("Ring", {(0, 2), (2, 1), (1, 3), (3, 0)}), ("Tree", {(0, 3), (1, 3), (2, 3), (3, 0), (3, 1), (3, 2)})],
)
def test_data_follows_the_given_ring_and_tree(cluster, algo, expected):
    run = nm.run("all_reduce", INPUTS, cluster, algo=algo, channels=[ODD])
    assert pairs(run.trace) == expected
    np.testing.assert_array_equal(run.outputs, [INPUTS.sum(0)] * 4)


def test_a_channel_without_a_tree_keeps_the_clusters():
    given = nm.run("all_reduce", INPUTS, CLUSTERS[0], algo="Tree", channels=[Channel(ODD.ring, [], [])])
    assert pairs(given.trace) == pairs(nm.run("all_reduce", INPUTS, CLUSTERS[0], algo="Tree").trace)


def test_a_ring_that_leaves_the_nodes_by_other_gpus():
    cluster, ring = nm.Cluster.preset("gh200", 2), [0, 4, 1, 5, 2, 6, 3, 7]
    inputs = np.tile(INPUTS, (2, 1))
    run = nm.run("all_gather", inputs, cluster, algo="Ring", channels=[Channel(ring, [], [])] * 2)
    assert pairs(run.trace) == set(zip(ring, [*ring[1:], 0], strict=True))
    np.testing.assert_array_equal(run.outputs, [inputs.ravel()] * 8)


def test_a_simulation_follows_them_however_it_is_launched():
    async def host(comms):
        with comms[0].group():
            for comm in comms:
                comm.all_reduce(np.ones(8, np.float32), np.zeros(8, np.float32))
        for comm in comms:
            await comm.synchronize()

    async def program(comm):
        await host([comm])

    simulation = nm.Simulation(CLUSTERS[1], algo="Ring", channels=[ODD])
    simulation.launch(program)
    assert (0, 2) in pairs(simulation.trace)
    simulation.launch_host(host)
    assert (0, 2) in pairs(simulation.trace)


def test_plan_takes_their_number_and_predict_only_the_clusters_own():
    cluster = CLUSTERS[1]
    assert nm.plan("all_reduce", "1 GiB", cluster, channels=[ODD] * 3).channels == 3
    own = nm.predict("all_reduce", "1 MiB", cluster, channels=nm.build_channels(cluster))
    assert own.time_us == nm.predict("all_reduce", "1 MiB", cluster).time_us
    with pytest.raises(nm.InvalidArgument, match=r"Use nm\.run"):
        nm.predict("all_reduce", "1 MiB", cluster, channels=[ODD])


@pytest.mark.parametrize(
    ("channels", "message"),
    [
        ([], "is empty"),
        ([[0, 1, 2, 3]], "such as log.channels"),
        ([Channel([0, 1], [], [])], "have 2 ranks, but the cluster has 4"),
        ([Channel([0, 1, 1, 3], [], [])], "every rank once"),
        ([Channel(ODD.ring, [-1, 2, 1, 0], [[3], [2], [1], []])], "one tree"),
        ([ODD] * 65, "at most 64"),
    ],
)
def test_channels_that_do_not_fit(channels, message):
    with pytest.raises(nm.InvalidArgument, match=message):
        nm.plan("all_reduce", 64, CLUSTERS[0], channels=channels)

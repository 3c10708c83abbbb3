import asyncio

import numpy as np
import pytest

import ncclmini as nm
from tests.oracle import PROTOCOLS, TINY_FIFOS, assert_outputs, expected, random_inputs


def test_a_call_only_enqueues():
    async def program(comm):
        x, y = np.full(4, comm.rank + 1), np.zeros(4, int)
        comm.all_reduce(x, y)
        before = y.tolist(), comm.time_us
        await comm.synchronize()
        return before, y.tolist(), comm.time_us > 0

    assert nm.Simulation(nm.Cluster.ideal(3)).launch(program) == [(([0] * 4, 0), [6] * 4, True)] * 3


@pytest.mark.parametrize("proto", PROTOCOLS)
def test_connections_outlive_a_call(proto):
    inputs = random_inputs("reduce_scatter", 3, 700)

    async def program(comm):
        x, block = inputs[comm.rank].copy(), np.empty(700, np.int32)
        comm.broadcast(block[:1], block[:1], root=1)  # leaves the step odd, so that the next call must align
        comm.reduce_scatter(x, block)
        comm.all_gather(block, x)
        comm.reduce(x, x, op="max", root=2)
        await comm.synchronize()
        return x

    simulation = nm.Simulation(nm.Cluster.ideal(3), proto=proto, env=TINY_FIFOS)
    assert_outputs(simulation.launch(program), expected("all_reduce", inputs))
    steps = [sent.step for sent in simulation.trace.transfers if sent.sender == 1]
    assert steps == sorted(set(steps))


def test_two_mismatched_calls_meet_in_one_fifo():
    """Rank 1's AllGather takes what rank 0 sent for its ReduceScatter, and the other way round."""

    async def program(comm):
        if comm.rank == 0:
            result = np.zeros(2, np.int32)
            comm.reduce_scatter(np.int32([1, 2, 3, 4]), result)
        else:
            result = np.zeros(4, np.int32)
            comm.all_gather(np.int32([50, 60]), result)
        await comm.synchronize()
        return result.tolist()

    with pytest.warns(nm.NcclWarning, match="rank 0 called reduce_scatter and rank 1 called all_gather"):
        assert nm.Simulation(nm.Cluster.ideal(2)).launch(program) == [[51, 62], [3, 4, 50, 60]]


def test_a_rank_that_never_calls_hangs_the_others():
    async def program(comm):
        if comm.rank != 1:
            comm.all_reduce(np.ones(64), np.ones(64))
        await comm.synchronize()

    with pytest.raises(nm.Hang) as caught:
        nm.Simulation(nm.Cluster.ideal(3), connected=True).launch(program)
    assert caught.value.waiting == {0: [1, 2], 2: [1]}  # rank 0 lacks room as well as data


def test_every_launch_starts_afresh_and_works_inside_an_event_loop():
    async def program(comm):
        comm.all_reduce(np.ones(4), np.ones(4))
        await comm.synchronize()
        return comm.time_us

    simulation = nm.Simulation(nm.Cluster.ideal(2))

    async def notebook_cell():
        return simulation.launch(program)

    assert asyncio.run(notebook_cell()) == simulation.launch(program)


def test_an_exception_names_its_rank():
    async def program(comm):
        return 1 / (comm.rank - 1)

    with pytest.raises(ZeroDivisionError, match="rank 1"):
        nm.Simulation(nm.Cluster.ideal(3)).launch(program)


def test_a_program_must_be_async_and_stay_on_the_virtual_clock():
    async def sleeper(comm):
        await asyncio.sleep(0)

    simulation = nm.Simulation(nm.Cluster.ideal(2))
    with pytest.raises(nm.InvalidArgument, match="async def"):
        simulation.launch(lambda comm: None)
    with pytest.raises(nm.InvalidUsage, match="virtual clock"):
        simulation.launch(sleeper)


def test_every_collective_has_the_same_signature():
    names = [
        "all_reduce",
        "broadcast",
        "reduce",
        "all_gather",
        "reduce_scatter",
        "all_to_all",
        "gather",
        "scatter",
    ]

    async def program(comm):
        outputs = np.zeros((len(names), 2))
        for name, output in zip(names, outputs, strict=True):
            getattr(comm, name)(np.float64([3, 4]), output, op="max", root=0)
        await comm.synchronize()
        return outputs.tolist()

    assert nm.Simulation(nm.Cluster.ideal(1)).launch(program) == [[[3, 4]] * len(names)]

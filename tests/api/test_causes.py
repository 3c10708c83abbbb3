"""Reports that could easily blame the wrong rank."""

import numpy as np
import pytest

import ncclmini as nm

IDEAL = nm.Cluster.ideal(4)


def hang_of(program, **options):
    with pytest.raises(nm.Hang) as caught:
        nm.Simulation(IDEAL, **options).launch(program)
    return caught.value


def all_reduce(comm, count=1024, **options):
    x = np.ones(count, np.float32)
    comm.all_reduce(x, x, **options)


async def timeout_of(comm, timeout_us):
    with pytest.raises(nm.Timeout) as caught:
        await comm.synchronize(timeout_us)
    return caught.value


@pytest.mark.parametrize("timeout_us", [0.5, 7, 100, 333])
def test_a_slow_call_is_no_deadlock(timeout_us):
    async def program(comm):
        all_reduce(comm, 1 << 20)
        timeout = await timeout_of(comm, timeout_us)
        await comm.synchronize()
        return timeout.cause.split(":")[0], timeout.ranks

    simulation = nm.Simulation(IDEAL, faults=nm.Faults(slow_links={(1, 2): 10}))
    assert simulation.launch(program) == [("nobody is stuck", ())] * 4


def test_the_first_rank_to_give_up_is_not_blamed_for_a_late_one():
    async def program(comm):
        if comm.rank == 2:
            return await comm.sleep(1000)
        all_reduce(comm)
        timeout = await timeout_of(comm, 100 + comm.rank)
        comm.abort()
        return timeout.ranks

    assert nm.Simulation(IDEAL, connected=True).launch(program) == [(2,), (2,), None, (2,)]


def test_a_timeout_ignores_the_troubles_of_another_communicator():
    async def program(comm):
        pair = await comm.split(comm.rank // 2)
        if comm.rank % 2:
            return await comm.sleep(1000)
        all_reduce(pair)
        timeout = await timeout_of(pair, 100)
        pair.abort()
        return timeout.ranks

    assert nm.Simulation(IDEAL).launch(program) == [(1,), None, (3,), None]


def test_an_earlier_difference_of_operators_does_not_hide_the_cause():
    async def program(comm):
        all_reduce(comm, op="max" if comm.rank == 1 else "sum")
        if comm.rank != 3:
            all_reduce(comm)
        await comm.synchronize()

    hang = hang_of(program)
    assert (hang.ranks, hang.call) == ((3,), 2)


def test_a_rank_that_had_already_returned_does_not_die():
    async def program(comm):
        if comm.rank != 3:
            all_reduce(comm)
        await comm.synchronize()

    assert hang_of(program, faults=nm.Faults(dies={3: 500})).cause.startswith("rank 3 never made call 1")


def test_a_call_that_only_one_rank_makes_is_that_ranks_mistake():
    async def program(comm):
        if comm.rank == 0:
            all_reduce(comm)
        await comm.synchronize()

    hang = hang_of(program)
    assert (hang.ranks, hang.call) == ((0,), 1)
    assert "Only rank 0 made it" in hang.cause


def test_ranks_that_do_not_meet():
    async def own_ids(comm):
        await comm.init_rank(nm.UniqueId(), 4, comm.rank)

    async def own_lists(comm):
        if comm.rank < 2:
            await comm.shrink([2, 3] if comm.rank else [3])
        elif comm.rank == 2:
            await comm.shrink([3])

    assert "different ids" in hang_of(own_ids).cause
    assert "exclude different ranks" in hang_of(own_lists).cause


def test_a_thread_that_waits_before_it_has_called_for_every_gpu():
    async def program(comms):
        for comm in comms:
            all_reduce(comm)
            await comm.synchronize()

    with pytest.raises(nm.Hang, match="Its thread waits first") as caught:
        nm.Simulation(IDEAL, connected=True).launch_host(program)
    assert caught.value.ranks[0] == 0

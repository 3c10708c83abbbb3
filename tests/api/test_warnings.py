"""Mistakes with buffers, and their innocent look-alikes. Any warning that a test does not expect is an error."""

import numpy as np
import pytest

import ncclmini as nm


def warnings_of(program):
    simulation = nm.Simulation(nm.Cluster.ideal(3), connected=True)
    with pytest.warns(nm.NcclWarning):
        simulation.launch(program)
    return simulation.warnings


def two_calls(comm, first, second):
    with comm.group():
        comm.all_reduce(*first)
        comm.all_reduce(*second)


def racing_kernel(comm, x):
    comm.all_reduce(x[:3], x[3:6])
    comm.new_stream().compute(0.5, lambda: x[:3].fill(7), name="update")


MISTAKES = {
    "very same buffer": (1, lambda comm, x: comm.all_reduce(x[:4], x[1:5])),
    "own block of recvbuff": (1, lambda comm, x: comm.all_gather(x[1:3], x[:6])),
    "own block of sendbuff": (1, lambda comm, x: comm.reduce_scatter(x[:6], x[1:3])),
    "no such form": (1, lambda comm, x: comm.all_to_all(x, x)),
    "shares memory with call 1": (2, lambda comm, x: two_calls(comm, (x[:3], x[3:6]), (x[5:8], x[9:]))),
    "in the same group": (2, lambda comm, x: two_calls(comm, (x[:3], x[3:6]), (x[9:], x[:3]))),
    "program changed its sendbuff": (1, lambda comm, x: (comm.all_reduce(x[:3], x[3:6]), x[:3].fill(7))),
    "program changed its recvbuff": (1, lambda comm, x: (comm.all_reduce(x[:3], x[3:6]), x[5:].fill(7))),
    "the kernel 'update'": (1, racing_kernel),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_one_warning_names_the_mistake_for_all_ranks(words):
    number, mistake = MISTAKES[words]

    async def program(comm):
        mistake(comm, np.ones(12))
        await comm.synchronize()

    [warning] = warnings_of(program)
    assert words in str(warning)
    assert (warning.ranks, warning.call) == ((0, 1, 2), number)


def test_a_change_after_an_await_that_did_not_cover_the_call():
    async def program(comm):
        x = np.ones(3)
        comm.all_reduce(x, np.ones(3))
        await comm.sleep(0.1)
        if comm.rank == 1:
            x += 1
        await comm.synchronize()

    assert [(warning.ranks, warning.call) for warning in warnings_of(program)] == [((1,), 1)]


def test_returning_without_synchronising():
    async def program(comm):
        comm.bcast(np.ones(3))
        if comm.rank != 2:
            await comm.synchronize()

    [warning] = warnings_of(program)
    assert str(warning).startswith("Rank 2 returned without synchronising")


def test_look_alikes_get_no_warning():
    async def program(comm):
        x, y, other = np.ones(12), np.zeros(3), comm.new_stream()
        two_calls(comm, (x[:3], x[3:6]), (x[:3], x[6:9]))  # both only read the same
        x[9:] = 5  # a neighbour of a buffer in flight
        comm.reduce(x[:3], y if comm.rank == 0 else x[1:4], root=0)  # only the root's recvbuff counts
        other.wait_for(comm.stream)
        other.compute(1, lambda: x[:3].fill(2))
        await other.synchronize()
        x[:3] += 1
        comm.all_reduce(x[:3], y, op=comm.premul_sum(comm.rank))  # each rank has its own scalar
        await comm.synchronize()
        return y[0]

    assert nm.Simulation(nm.Cluster.ideal(3)).launch(program) == [9] * 3


def test_an_exchange_may_be_answered_by_hand():
    async def program(comm):
        x = np.zeros(3, int)
        if comm.rank:
            comm.send(np.array([comm.rank]), 0)
        else:
            comm.gather(np.array([7]), x)
        await comm.synchronize()
        return x.tolist()

    assert nm.Simulation(nm.Cluster.ideal(3)).launch(program)[0] == [7, 1, 2]

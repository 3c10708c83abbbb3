import numpy as np
import pytest

import ncclmini as nm

IDEAL = nm.Cluster.ideal(4)


def launch(program, cluster=IDEAL, **options):
    return nm.Simulation(cluster, **options).launch(program)


async def roll_call(comm):
    """The GPUs of a communicator in rank order, and their sum, both found by communicating."""
    everyone, total, swapped = np.zeros(comm.size, int), np.full(3000, comm.gpu), np.zeros(comm.size, int)
    comm.all_gather(np.array([comm.gpu]), everyone)
    comm.all_reduce(total, total)
    comm.all_to_all(np.full(comm.size, comm.gpu), swapped)
    await comm.synchronize()
    assert (total == everyone.sum()).all()
    assert (swapped == everyone).all()
    return everyone.tolist()


def test_init_all_ranks_the_gpus_as_listed():
    async def program(comms):
        pair = nm.init_all([comms[3], comms[1]])
        outputs = np.zeros((2, 2), int)
        with pair[0].group():
            for comm in pair:
                comm.all_gather(np.array([comm.gpu]), outputs[comm.rank])
        for comm in pair:
            await comm.destroy()
        with pytest.raises(nm.InvalidUsage, match="only one rank"):
            nm.init_all([comms[0], comms[0]])
        for bad in ([], comms[0], [1, 2]):
            with pytest.raises(nm.InvalidArgument, match="list of communicators"):
                nm.init_all(bad)
        return outputs.tolist()

    assert nm.Simulation(IDEAL).launch_host(program) == [[[3, 1], [3, 1]]]


def test_init_rank_joins_those_who_share_an_id_in_every_launch():
    ids = nm.UniqueId(), nm.UniqueId()

    async def program(comm):
        return await roll_call(await comm.init_rank(ids[comm.rank % 2], 2, 1 - comm.rank // 2))

    assert launch(program) == launch(program) == [[2, 0], [3, 1]] * 2


def test_init_rank_can_be_tried_again_after_a_timeout():
    unique_id = nm.UniqueId()

    async def program(comm):
        try:
            new = await comm.init_rank(unique_id, 4, comm.rank, timeout_us=10)
        except nm.Timeout:
            comm.abort()
            await comm.sleep(1)
            new = await comm.init_rank(unique_id, 4, comm.rank)
        return await roll_call(new)

    assert launch(program, faults=nm.Faults(late={1: 50})) == [[0, 1, 2, 3]] * 4


def test_init_rank_refuses_a_rank_that_is_taken_and_a_size_that_differs():
    unique_id = nm.UniqueId()
    for arguments in (lambda rank: (4, 0), lambda rank: (4 - rank, rank % 2)):

        async def program(comm, arguments=arguments):
            await comm.init_rank(unique_id, *arguments(comm.rank))

        with pytest.raises(nm.InvalidUsage, match="GPU 1 asks to be rank"):
            launch(program)


SPLITS = {
    "one GPU of each node": lambda gpu, per_node: (gpu % per_node, 0),
    "nodes": lambda gpu, per_node: (gpu // per_node, 0),
    "reversed": lambda gpu, per_node: (0, -gpu),
    "nodes interleaved": lambda gpu, per_node: (0, gpu % per_node),
    "unequal nodes": lambda gpu, per_node: (None if gpu in (0, 2, per_node + 1) else 7, gpu % 3),
    "one and the rest": lambda gpu, per_node: (int(gpu < per_node + 1), 0),
}


@pytest.mark.parametrize("algo", ["Ring", "Ring;allreduce:Tree"])
@pytest.mark.parametrize("preset", ["gh200", "dgx-1"])
@pytest.mark.parametrize("name", SPLITS)
def test_split(name, preset, algo):
    cluster = nm.Cluster.preset(preset, nodes=2)
    wishes = [SPLITS[name](gpu, cluster.gpus_per_node) for gpu in range(cluster.ranks)]

    async def program(comm):
        part = await comm.split(*wishes[comm.rank])
        return part and await roll_call(part)

    by_key = sorted(range(cluster.ranks), key=lambda gpu: wishes[gpu][1])
    assert launch(program, cluster, algo=algo, channels=2) == [
        None if colour is None else [gpu for gpu in by_key if wishes[gpu][0] == colour]
        for colour, _ in wishes
    ]


def test_a_split_of_a_split_breaks_ties_by_the_parents_ranks():
    async def program(comm):
        backwards = await comm.split(0, -comm.rank)
        return await roll_call(await backwards.split(comm.gpu // 2))

    assert launch(program) == [[1, 0], [1, 0], [3, 2], [3, 2]]


def test_a_refused_split_can_be_made_again():
    async def program(comm):
        if comm.rank == 0:
            with pytest.raises(nm.InvalidArgument):
                comm.split(0, timeout_us=-1)
            with pytest.raises(nm.InvalidArgument), comm.group():  # noqa: PT012
                comm.split(0)
                comm.split(-1)
        return await roll_call(await comm.split(0))

    assert launch(program) == [[0, 1, 2, 3]] * 4


@pytest.mark.parametrize(("ending", "result"), [("destroyed", 4), ("aborted", 0)])
def test_destroy_drains_abort_does_not_and_neither_leaves_a_communicator(ending, result):
    async def program(comm):
        x, y = np.ones(8), np.zeros(8)
        comm.all_reduce(x, y)
        if ending == "destroyed":
            await comm.destroy()
        else:
            comm.abort()
        x[:] = 9  # no warning: nothing is in flight
        for use in (
            lambda: comm.all_reduce(x, y),
            lambda: comm.send(x, 0),
            lambda: comm.split(0),
            comm.destroy,
        ):
            with pytest.raises(nm.InvalidUsage, match=ending):
                use()
        await comm.sleep(1000)
        return y[0]

    assert launch(program) == [result] * 4


def test_a_destroy_that_cannot_drain_can_be_aborted():
    async def program(comm):
        if comm.rank:
            comm.all_reduce(np.ones(4), np.ones(4))
            with pytest.raises(nm.Timeout, match="rank 0 never made call 1"):
                await comm.destroy(timeout_us=50)
            comm.abort()
        return comm.async_error

    assert launch(program) == [None] * 4


@pytest.mark.parametrize(("abort", "result"), [(False, 4), (True, 0)])
def test_shrink_waits_for_earlier_calls_unless_it_aborts_them(abort, result):
    async def program(comm):
        y = np.zeros(4)
        comm.all_reduce(np.ones(4), y)
        if comm.rank == 1:
            return comm.abort() if abort else await comm.synchronize()
        return await roll_call(await comm.shrink([1], abort=abort)), y[0]

    kept = [0, 2, 3], result
    assert launch(program) == [kept, None, kept, kept]


def test_a_socket_that_gets_too_much_sets_the_async_error():
    async def program(comm):
        before = comm.async_error
        (comm.recv if comm.rank else comm.send)(np.ones(100 if comm.rank else 200), 1 - comm.rank)
        await comm.sleep(1e6)
        after = comm.async_error
        comm.abort()
        return before, type(after)

    with pytest.warns(nm.NcclWarning, match="receives that as 100"):
        results = launch(program, nm.Cluster.preset("h100-tcp", nodes=2))
    assert results == [(None, type(None)), (None, nm.InvalidUsage)]

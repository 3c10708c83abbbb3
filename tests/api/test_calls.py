"""In-place forms, exchanges, groups, and bad arguments."""

import numpy as np
import pytest

import ncclmini as nm
from tests.oracle import assert_outputs

IDEAL = nm.Cluster.ideal(3)
CLUSTERS = [IDEAL, nm.Cluster.ideal(1), nm.Cluster.preset("dgx-a100", nodes=2, gpus_per_node=2)]


def launch(program, cluster=IDEAL, **options):
    return nm.Simulation(cluster, **options).launch(program)


@pytest.mark.parametrize("cluster", CLUSTERS, ids=repr)
@pytest.mark.parametrize("count", [0, 5, 70_001])
@pytest.mark.parametrize("collective", ["all_to_all", "gather", "scatter"])
def test_exchanges_by_run_and_by_a_communicator(collective, count, cluster):
    ranks, root = cluster.ranks, cluster.ranks - 1
    blocks = np.random.default_rng(0).integers(1, 1000, (ranks, ranks, count), np.int32)
    inputs = [row[0] if collective == "gather" else row.ravel() for row in blocks]
    wanted = {
        "all_to_all": [blocks[:, rank].ravel() for rank in range(ranks)],
        "gather": [None] * root + [blocks[:, 0].ravel()],
        "scatter": list(blocks[root]),
    }[collective]

    async def program(comm):
        send = None if collective == "scatter" and comm.rank != root else inputs[comm.rank]
        recv = None if wanted[comm.rank] is None else np.zeros_like(wanted[comm.rank])
        getattr(comm, collective)(send, recv, **({} if collective == "all_to_all" else {"root": root}))
        await comm.synchronize()
        return recv

    assert_outputs(launch(program, cluster), wanted)
    assert_outputs(nm.run(collective, inputs, cluster, root=root).outputs, wanted)
    if collective != "all_to_all":
        assert_outputs(nm.run(collective, inputs, cluster, root=root, in_place=True).outputs, wanted)


def test_the_in_place_forms():
    async def program(comm):
        gathered, summed, shared = np.zeros((3, 2), int), np.arange(6).reshape(3, 2), np.full(2, comm.rank)
        gathered[comm.rank] = comm.rank
        comm.all_gather(gathered[comm.rank], gathered)
        comm.reduce_scatter(summed, summed[comm.rank])
        comm.bcast(shared, root=2)
        await comm.synchronize()
        return gathered.ravel().tolist(), summed[comm.rank].tolist(), shared.tolist()

    simulation = nm.Simulation(IDEAL)
    assert simulation.launch(program) == [([0, 0, 1, 1, 2, 2], [6 * r, 6 * r + 3], [2, 2]) for r in range(3)]
    assert [call.in_place for call in simulation.trace.calls if call.rank == 2] == [True] * 3


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("caught_inside", [False, True])
def test_one_refused_call_fails_its_whole_group_and_nothing_else(depth, caught_inside):
    def refused(comm, depth):
        if depth == 1:
            return comm.send(np.ones(1), 99)
        with comm.group():
            return refused(comm, depth - 1)

    async def program(comm):
        x, y = np.ones(2), np.ones(2)
        with pytest.raises(nm.InvalidArgument, match="peer=99"), comm.group():  # noqa: PT012
            comm.all_reduce(x, x)
            if caught_inside:
                with pytest.raises(nm.InvalidArgument):
                    refused(comm, depth)
                comm.all_reduce(y, y)
            else:
                refused(comm, depth)
        x[:] = 5  # no warning: it was never in flight
        comm.all_reduce(x, x)
        await comm.synchronize()
        return x[0], y[0]

    assert launch(program) == [(15, 1)] * 3


def test_misused_groups():
    async def never_ended(comm):
        comm.group_start()

    async def never_started(comm):
        comm.group_end()

    async def waits_inside(comm):
        with comm.group():
            await comm.synchronize()

    async def aborts_inside(comm):
        with comm.group():
            comm.bcast(np.ones(1))
            comm.abort()

    async def only_sends_to_itself(comm):
        comm.send(np.ones(1), comm.rank)

    for program, words in [
        (never_ended, "returned inside a group"),
        (never_started, "no group to end"),
        (waits_inside, "awaited inside a group"),
        (aborts_inside, "aborted inside a group"),
        (only_sends_to_itself, "without a matching receive"),
    ]:
        with pytest.raises(nm.InvalidUsage, match=words):
            launch(program)


async def asynchronous_effect():
    pass


BAD_CALLS = {
    "NumPy array": lambda comm, x: comm.all_reduce([1], x),
    "not contiguous": lambda comm, x: comm.bcast(x[::2]),
    "Use one type": lambda comm, x: comm.all_reduce(x, x.astype(int)),
    "recvbuff of 12": lambda comm, x: comm.all_gather(x, x),
    "3 equal blocks": lambda comm, x: comm.all_to_all(x, x),
    "Unknown operator": lambda comm, x: comm.all_reduce(x, x, op="mean"),
    "root=3 is out of range": lambda comm, x: comm.gather(x, None, root=3),
    "peer": lambda comm, x: comm.recv(x, -1),
    "stream must be": lambda comm, x: comm.bcast(x, stream=0),
    "color": lambda comm, x: comm.split("red"),
    "key": lambda comm, x: comm.split(0, 0.5),
    "cannot exclude": lambda comm, x: comm.shrink([comm.rank]),
    "from 0 to 2": lambda comm, x: comm.shrink([3]),
    "UniqueId": lambda comm, x: comm.init_rank("id", 3, 0),
    "below size": lambda comm, x: comm.init_rank(nm.UniqueId(), 2, 2),
    "time_us": lambda comm, x: comm.sleep(float("nan")),
    "timeout_us": lambda comm, x: comm.destroy(timeout_us=-1),
    "not yet called": lambda comm, x: comm.stream.compute(1, x),
    "plain function": lambda comm, x: comm.stream.compute(1, asynchronous_effect),
    "another stream": lambda comm, x: comm.stream.wait_for(comm),
}


@pytest.mark.parametrize("words", BAD_CALLS)
def test_a_bad_argument_is_refused_and_the_communicator_still_works(words):
    async def program(comm):
        x = np.ones(4)
        with pytest.raises(nm.InvalidArgument, match=words):
            BAD_CALLS[words](comm, x)
        comm.all_reduce(x, x)
        await comm.synchronize()
        return x[0]

    assert launch(program) == [3] * 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"faults": {"dies": {0: 1}}}, "nm.Faults"),
        ({"faults": nm.Faults(dies=[1])}, "must be a dict"),
        ({"faults": nm.Faults(dies={3: 1})}, "ranks are 0 to 2"),
        ({"faults": nm.Faults(late={-1: 1})}, "A rank in late"),
        ({"faults": nm.Faults(late={1: -5})}, "0 or more"),
        ({"faults": nm.Faults(slow_links={1: 2})}, "two ranks"),
        ({"faults": nm.Faults(slow_links={(1, 1): 2})}, "two ranks"),
        ({"faults": nm.Faults(slow_links={(0, 1): 0})}, "above 0"),
        ({"max_kernels": 0}, "max_kernels"),
        ({"launch_us": -1}, "launch_us"),
        ({"connect_us": "slow"}, "connect_us"),
        ({"launch": "fork"}, "launch"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(nm.InvalidArgument, match=words):
        nm.Simulation(IDEAL, **options)


@pytest.mark.parametrize("kind", [np.ndarray, np.memmap])
def test_a_registered_buffer_can_be_deregistered_once(kind):
    async def program(comm):
        buffer = np.zeros(4).view(kind)
        comm.register(buffer)
        comm.deregister(buffer)
        with pytest.raises(nm.InvalidArgument, match="not registered"):
            comm.deregister(buffer)

    launch(program)

import numpy as np
import pytest

import ncclmini as nm
from ncclmini.units import GiB, KiB, MiB

PAIR = nm.Cluster.preset("dgx-a100", gpus_per_node=2)


def hang_of(program, cluster, **options):
    with pytest.raises(nm.Hang) as caught:
        nm.Simulation(cluster, **options).launch(program)
    return caught.value


def all_reduce(comm, count=1024, **options):
    x = np.ones(count, np.float32)
    comm.all_reduce(x, x, **options)
    return x


@pytest.mark.parametrize("connected", [False, True])
def test_the_report_names_the_call_its_line_the_step_the_peer_and_the_cause(connected):
    async def program(comm):
        x = np.ones(1024, np.float32)
        for _ in range(1 if comm.rank == 2 else 2):
            comm.all_reduce(x, x)  # this line
        await comm.synchronize()

    hang = hang_of(program, nm.Cluster.ideal(4), proto="LL", connected=connected)
    assert hang.waiting == {0: [3], 1: [0], 3: [2]}
    assert (hang.ranks, hang.call) == ((2,), 2)
    assert hang.cause.startswith("rank 2 never made call 2")
    assert "rank 3, in call 2, all_reduce(1,024 × float32, op=sum), at step 1 (recv_reduce_send)" in str(hang)
    assert "test_hangs.py, line" in str(hang)
    assert "comm.all_reduce(x, x)  # this line" in str(hang)


def test_a_first_call_is_stuck_on_the_host_until_everybody_connects():
    async def program(comm):
        if comm.rank != 2:
            all_reduce(comm)
        await comm.synchronize()

    hang = hang_of(program, nm.Cluster.ideal(4))
    assert hang.waiting == {0: [2], 1: [2], 3: [2]}
    assert "setting up the connections of Ring" in str(hang)
    assert hang_of(program, nm.Cluster.ideal(4), env={"NCCL_RUNTIME_CONNECT": 0}).stuck[0].kind == "data"


def test_counts_differ():
    finished = {}

    async def program(comm):
        x = all_reduce(comm, (comm.rank + 1) * MiB)
        await comm.synchronize()
        finished[comm.rank] = x

    hang = hang_of(program, PAIR, algo="Ring", proto="Simple", channels=1)
    assert list(finished) == [0]
    assert (finished[0] == 2).all()
    assert hang.waiting == {1: [0]}
    assert "rank 0 passed 1,048,576 elements and rank 1 passed 2,097,152" in hang.cause


def test_not_every_mismatch_of_counts_hangs():
    async def program(comm):
        x = all_reduce(comm, 409_598 if comm.rank == 5 else 409_600)
        await comm.synchronize()
        return x

    with pytest.warns(nm.NcclWarning, match="rank 5 passed 409,598") as caught:
        results = nm.Simulation(nm.Cluster.ideal(8)).launch(program)
    assert (caught[0].message.ranks, caught[0].message.call) == ((5,), 1)
    assert (results[0][:-2] == 8).all()
    assert (results[0][-2:] != 8).all()


def exchange(size, grouped):
    async def program(comm):
        x, y = np.zeros(size, np.uint8), np.zeros(size, np.uint8)
        x[:1] = comm.rank + 1
        for _ in range(grouped):
            comm.group_start()
        comm.send(x, 1 - comm.rank)
        comm.recv(y, 1 - comm.rank)
        for _ in range(grouped):
            comm.group_end()
        await comm.synchronize()
        return y[0]

    return program


def test_both_send_first():
    assert nm.Simulation(PAIR, connected=True).launch(exchange(KiB, grouped=0)) == [2, 1]
    full = hang_of(exchange(GiB, grouped=0), PAIR, connected=True)
    assert {stuck.kind for stuck in full.stuck} == {"room"}
    unconnected = hang_of(exchange(KiB, grouped=0), PAIR)
    assert {stuck.kind for stuck in unconnected.stuck} == {"peers"}
    for hang in (full, unconnected):
        assert hang.waiting == {0: [1], 1: [0]}
        assert "Put them in one group" in hang.cause
    assert nm.Simulation(PAIR).launch(exchange(KiB, grouped=1)) == [2, 1]
    assert nm.Simulation(PAIR, channels=1).launch(exchange(64 * MiB, grouped=2)) == [2, 1]


def test_one_thread_without_a_group():
    async def in_turn(comms):
        results = [all_reduce(comm) for comm in comms]
        for comm in comms:
            await comm.synchronize()
        return [x[0] for x in results]

    async def grouped(comms):
        with comms[0].group():
            for comm in comms:
                all_reduce(comm)
        return await in_turn(comms)

    with pytest.raises(nm.Hang, match="One thread makes the calls") as caught:
        nm.Simulation(PAIR).launch_host(in_turn)
    assert caught.value.waiting == {0: [1], 1: [0]}
    assert nm.Simulation(PAIR, connected=True).launch_host(in_turn) == [[2, 2]]
    assert nm.Simulation(PAIR).launch_host(grouped) == [[2, 2]]


def two_communicators(crossed, ordered):
    async def program(x):
        y = await x.split(0)
        jobs = [(x, x.new_stream()), (y, x.new_stream())][:: -1 if crossed and x.rank else 1]
        results = [all_reduce(jobs[0][0], stream=jobs[0][1])]
        if ordered:
            jobs[1][1].wait_for(jobs[0][1])
        results.append(all_reduce(jobs[1][0], stream=jobs[1][1]))
        await x.synchronize()
        await y.synchronize()
        return [result[0] for result in results]

    return program


def test_two_communicators():
    hang = hang_of(two_communicators(crossed=True, ordered=False), PAIR, connected=True, max_kernels=1)
    assert hang.waiting == {0: [1], 1: [0]}
    assert "Each GPU is full" in hang.cause
    roomy = nm.Simulation(PAIR, connected=True, max_kernels=2)
    assert roomy.launch(two_communicators(crossed=True, ordered=False)) == [[2, 2]] * 2
    assert (
        nm.Simulation(PAIR, max_kernels=1).launch(two_communicators(crossed=False, ordered=True))
        == [[2, 2]] * 2
    )
    one_stream = hang_of(two_communicators(crossed=True, ordered=True), PAIR, connected=True)
    assert "on all communicators, in one order" in one_stream.cause


async def timed_all_reduce(comm):
    entered = comm.time_us
    all_reduce(comm, 1 << 20)
    await comm.synchronize()
    return (comm.time_us - entered) / 1000


def durations(**faults):
    cluster = nm.Cluster.ideal(4, alpha_us=0, bandwidth=1.5 * 4 * MiB / 1e7)  # so that it takes 10 ms
    simulation = nm.Simulation(
        cluster, env={"NCCL_BUFFSIZE": 64 * KiB}, faults=nm.Faults(**faults), connected=True
    )
    return simulation.launch(timed_all_reduce)


def test_the_straggler_looks_fastest_and_a_slow_link_looks_like_nobody():
    assert durations() == pytest.approx([10] * 4)
    assert durations(late={2: 40_000}) == pytest.approx([50, 50, 10, 50], abs=0.2)
    assert durations(slow_links={(1, 2): 2}) == pytest.approx([20] * 4, abs=0.4)


def test_a_death_is_the_root_cause_and_only_network_peers_notice():
    async def program(comm):
        for _ in range(1000):
            all_reduce(comm)
            try:
                await comm.synchronize(timeout_us=1e4)
            except nm.Timeout as timeout:
                error = comm.async_error
                comm.abort()
                return timeout.cause, type(error)
        return None

    faults = nm.Faults(dies={3: 300})
    options = {"algo": "Ring", "channels": 1, "connected": True, "faults": faults}
    results = nm.Simulation(nm.Cluster.preset("gh200", nodes=2), **options).launch(program)
    assert results[3] is None
    assert {result[0] for result in results if result} == {"rank 3 died."}
    assert [rank for rank, result in enumerate(results) if result and result[1] is nm.RemoteError] == [4]


@pytest.mark.parametrize("cluster", [nm.Cluster.ideal(8), nm.Cluster.preset("gh200", nodes=2)], ids=repr)
@pytest.mark.parametrize("dies_at", [0, 5, 40])
def test_a_program_can_time_out_abort_shrink_and_carry_on(cluster, dies_at):
    async def program(comm):
        try:
            for _ in range(50):
                all_reduce(comm)
                await comm.synchronize(timeout_us=1e5)
        except TimeoutError:
            comm.abort()
            comm = await comm.shrink([2])
        everyone = np.zeros(comm.size, int)
        comm.all_gather(np.array([comm.gpu]), everyone)
        total = all_reduce(comm)
        await comm.destroy()
        return comm.rank, everyone.tolist(), total[0]

    results = nm.Simulation(cluster, faults=nm.Faults(dies={2: dies_at})).launch(program)
    assert results.pop(2) is None
    assert results == [(rank, [0, 1, 3, 4, 5, 6, 7], 7) for rank in range(7)]


def test_a_timeout_tells_a_late_rank_from_a_lost_one_and_the_call_can_still_finish():
    async def program(comm):
        x, cause = all_reduce(comm), None
        try:
            await comm.synchronize(timeout_us=100)
        except nm.Timeout as timeout:
            cause = timeout.cause
            await comm.synchronize()
        return cause, x[0]

    (cause, total), late = nm.Simulation(nm.Cluster.ideal(2), faults=nm.Faults(late={1: 500})).launch(program)
    assert cause.startswith("rank 1 has not yet made call 1")
    assert (total, late) == (2, (None, 2))


def test_an_abort_tells_nobody():
    async def program(comm):
        all_reduce(comm)
        if comm.rank == 0:
            comm.abort()
        await comm.synchronize()

    assert "rank 0 gave up with abort()" in hang_of(program, nm.Cluster.ideal(3)).cause


def test_a_rank_that_skips_a_split_is_named():
    async def program(comm):
        if comm.rank:
            await comm.split(0)

    hang = hang_of(program, nm.Cluster.ideal(3))
    assert (hang.waiting, hang.ranks) == ({1: [0], 2: [0]}, (0,))

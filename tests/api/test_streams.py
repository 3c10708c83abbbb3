"""Streams, and what the host pays. Times are worked out by hand."""

import numpy as np
import pytest

import ncclmini as nm

PAIR = nm.Cluster.ideal(2, alpha_us=5, bandwidth=1e9)  # an AllReduce takes two steps, so 10 µs


@pytest.mark.parametrize(
    ("apart", "ordered", "max_kernels", "time_us"),
    [(False, False, None, 40), (True, False, None, 30), (True, True, None, 40), (True, False, 1, 40)],
)
def test_compute_overlaps_a_call_only_in_another_stream_and_with_room(apart, ordered, max_kernels, time_us):
    async def program(comm):
        other = comm.new_stream() if apart else comm.stream
        comm.stream.compute(30)
        if ordered:
            other.wait_for(comm.stream)
        comm.all_reduce(np.ones(2), np.ones(2), stream=other)
        await comm.synchronize()
        return comm.time_us

    assert nm.Simulation(PAIR, max_kernels=max_kernels).launch(program) == pytest.approx([time_us] * 2)


def test_effects_and_calls_of_one_stream_take_turns():
    async def program(comm):
        x = np.zeros(2)
        comm.stream.compute(1, lambda: x.fill(comm.rank + 1))
        comm.all_reduce(x, x)
        comm.stream.compute(1, lambda: np.multiply(x, 10, out=x))
        await comm.stream.synchronize()
        return x.tolist()

    assert nm.Simulation(PAIR).launch(program) == [[30, 30]] * 2


def test_wait_for_and_synchronize_cover_only_what_they_name():
    async def program(comm):
        other = comm.new_stream()
        other.compute(7)
        comm.stream.wait_for(other)
        other.compute(100)
        await comm.stream.synchronize()
        first = comm.time_us
        await other.synchronize()
        return first, comm.time_us

    assert nm.Simulation(PAIR).launch(program) == [(7, 107)] * 2


def test_one_communicators_calls_keep_their_order_across_streams():
    async def program(comm):
        x, slow = np.ones(2), comm.new_stream()
        slow.compute(50)
        comm.all_reduce(x, x, stream=slow)
        comm.all_reduce(x, x)
        await comm.stream.synchronize()
        return comm.time_us, x[0]

    assert nm.Simulation(PAIR).launch(program) == [pytest.approx((70, 4))] * 2


@pytest.mark.parametrize(
    ("launch", "ends"), [("process", [8] * 4), ("thread", [8, 10, 12, 14]), ("single", [8, 16, 24, 32])]
)
def test_launches_queue_for_the_driver_of_their_own_node(launch, ends):
    async def program(comm):
        comm.stream.compute(0)
        await comm.synchronize()
        return comm.time_us

    cluster = nm.Cluster.preset("gh200", nodes=2)
    assert nm.Simulation(cluster, launch=launch, launch_us=8).launch(program) == ends * 2


def test_a_group_is_one_launch_and_a_connection_is_paid_for_once():
    async def program(comm):
        times = []
        for _ in range(2):
            with comm.group():
                for _ in range(3):
                    comm.all_reduce(np.ones(2), np.ones(2))
            await comm.sleep(0)  # the host has caught up, and the GPU has not
            times.append(comm.time_us)
        await comm.synchronize()
        return times

    costs = {"launch_us": 3, "connect_us": 100}
    assert nm.Simulation(PAIR, **costs).launch(program) == [[103, 106]] * 2
    assert nm.Simulation(PAIR, **costs, connected=True).launch(program) == [[3, 6]] * 2
    late = nm.Simulation(PAIR, **costs, faults=nm.Faults(late={1: 40}))
    assert late.launch(program) == [[143, 146]] * 2

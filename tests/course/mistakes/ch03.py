import numpy as np


def stopwatch(warm_up=True, wait_before=True, wait_after=True, calls=1):
    async def program(comm, x):
        if warm_up:
            comm.all_reduce(x, x)
        if wait_before:
            await comm.synchronize()
        start = comm.time_us
        for _ in range(calls):
            comm.all_reduce(x, x)
        if wait_after:
            await comm.synchronize()
        return comm.time_us - start

    return program


async def update_not_shared(comm, weights, gradients):
    mine = gradients.reshape(comm.size, -1)[comm.rank]
    comm.reduce_scatter(gradients, mine)
    comm.all_gather(mine, gradients)
    await comm.synchronize()
    weights -= gradients


def update(wait=True, block=lambda array: array, offset=1):
    async def program(comm, weights, gradients):
        count = len(weights) // comm.size
        mine = slice(offset * comm.rank * count, (offset * comm.rank + 1) * count)
        total = block(gradients[mine])
        comm.reduce_scatter(gradients, total)
        if wait:
            await comm.synchronize()
        weights[mine] -= total
        comm.all_gather(weights[mine], weights)
        await comm.synchronize()

    return program


def edges(grouped):
    async def program(comm, left_edge, right_edge):
        left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
        from_left, from_right = np.empty_like(left_edge), np.empty_like(left_edge)
        if grouped:
            comm.group_start()
        comm.send(left_edge, left)
        comm.send(right_edge, right)
        comm.recv(from_left, left)
        comm.recv(from_right, right)
        if grouped:
            comm.group_end()
        await comm.synchronize()
        return from_left, from_right

    return program


async def colours_swapped(comm, per_node):
    return await comm.split(comm.rank % per_node), await comm.split(comm.rank // per_node)


async def keys_reversed(comm, per_node):
    return await comm.split(comm.rank // per_node, -comm.rank), await comm.split(comm.rank % per_node)


async def splits_not_awaited(comm, per_node):
    return comm.split(comm.rank // per_node), comm.split(comm.rank % per_node)


def hide(wait_for_gradient=True, wait_for_all_reduce=False):
    async def program(comm, layers):
        side = comm.new_stream()
        for layer in layers:
            comm.stream.compute(layer.time_us, layer.write)
            if wait_for_gradient:
                side.wait_for(comm.stream)
            comm.all_reduce(layer.gradient, layer.total, stream=side)
            if wait_for_all_reduce:
                comm.stream.wait_for(side)
        await comm.synchronize()

    return program


BILL = {"processes_us": 150, "one_thread_us": 1200, "one_thread_one_group_us": 40}

MISTAKES = {
    "fair_stopwatch": [
        (stopwatch(warm_up=False), "Let a warm-up call pay"),
        (stopwatch(wait_before=False), "Is the warm-up over"),
        (stopwatch(wait_after=False), "Has the AllReduce finished"),
        (stopwatch(calls=3), "cover one AllReduce"),
        (lambda comm, x: 0, "async def"),
    ],
    "shared_update": [
        (update_not_shared, "whole update"),
        (update(wait=False), "Synchronise before you subtract"),
        (update(block=np.copy), "not in place"),
        (update(offset=0), "overlap"),
    ],
    "swap_edges": [(edges(grouped=False), "in one group"), (edges(grouped=True), "pair up in order")],
    "rows_and_columns": [
        (colours_swapped, "same color"),
        (keys_reversed, "key sets the order"),
        (splits_not_awaited, "await"),
    ],
    "launch_bill": [
        (BILL | {"processes_us": 1200}, "at the same time"),
        (BILL | {"one_thread_one_group_us": 5}, "kernel of its own"),
    ],
    "hide_gradients": [
        (hide(wait_for_gradient=False), "before its gradient is written"),
        (hide(), "still needs their buffer"),
        (hide(wait_for_all_reduce=True), "uses the other buffer"),
    ],
}

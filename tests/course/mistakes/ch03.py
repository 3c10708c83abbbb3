import numpy as np


async def mean_of_means(comm, losses):
    mean = np.float32([losses.mean()])
    comm.all_reduce(mean, mean)
    await comm.synchronize()
    return mean[0] / comm.size


async def mean_without_waiting(comm, losses):
    sums = np.float32([losses.sum(), len(losses)])
    comm.all_reduce(sums, sums)
    return sums[0] / sums[1]


async def mean_of_uneven_buffers(comm, losses):
    comm.all_reduce(losses, losses)
    await comm.synchronize()
    return losses.mean()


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
    "mean_loss": [
        (mean_of_means, "mean of the ranks' means"),
        (mean_without_waiting, "without synchronising"),
        (mean_of_uneven_buffers, "same length"),
        (lambda comm, losses: losses.mean(), "async def"),
    ],
    "shared_update": [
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

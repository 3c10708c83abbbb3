# %% [markdown]
# # 03 · The API
#
# A colleague puts a stopwatch round an AllReduce of a gigabyte, and reads ten microseconds. That would be a hundred
# terabytes a second, hundreds of times what the wires of chapter 01 can carry. To see what was really timed, we must leave `nm.run`
# behind, and write what a real job consists of: a program that sees only its own GPU.
#
# By the end you can
#
# - write a program for each rank, and say when its results are ready;
# - use in-place calls, sends and receives, groups, and communicators of your own;
# - choose how to drive a node's GPUs, and from which CPU;
# - hide communication behind computation.
#
# About 90 minutes. Builds on chapters [01](01_wires.ipynb) and [02](02_collectives.ipynb). Follows sections II-A and II-B of Hu et al., *Demystifying NCCL* (arXiv 2507.04786).

# %%
import numpy as np

import ncclmini as nm
from ncclmini.course import check, hint
from ncclmini.units import KiB, MiB, format_size, format_time
from ncclmini.viz.cluster import draw_cluster
from ncclmini.viz.explorer import Choice, Slider, explore
from ncclmini.viz.streams import stream_timeline
from ncclmini.viz.table import Table

# %% [markdown]
# ## One program, many ranks
#
# Every rank runs the same function, and is handed a **communicator**: its membership of a set of GPUs that talk to one
# another. `comm.size` is their number, k, and `comm.rank` says which of them this is. A collective takes a buffer to read
# and a buffer to write, and every rank must make the same calls in the same order.
#
# A Python function defined with `async def` can be paused, and `await` marks
# the places where it pauses. That is how our ranks take turns on your laptop.
#
# > **Predict.** Four ranks contribute 1, 2, 3 and 4. What will each of the two printed lines say that `y` holds?


# %%
async def first_program(comm):
    x = np.float32([comm.rank + 1])
    y = np.zeros_like(x)
    comm.all_reduce(x, y)
    after_call = f"y = {y[0]:g} at {comm.time_us:.0f} µs"
    await comm.synchronize()
    return f"After all_reduce:  {after_call}\nAfter synchronize: y = {y[0]:g} at {comm.time_us:.0f} µs"


four = nm.Cluster.ideal(4)
results = nm.Simulation(four).launch(first_program)  # what each rank returned
print(results[0])

# %% [markdown]
# **The call returned before anything had happened.** Your program runs on the host, the CPU. All that `all_reduce` does
# there is launch a kernel, which means adding it to a stream, the GPU's queue of work. `await comm.synchronize()` holds the host until that work is done. Until then, neither read the output nor change the input.
#
# Your colleague timed the launch. Returning early lets a host keep the queue full. Below, `comm.stream.compute` launches a kernel of our own that takes a given time, and we assume that each launch
# costs the host 5 µs.
#
# > **Predict.** The host launches 30 µs of computation, an AllReduce of 10 µs, and 20 µs more of computation. When is the
# > host free again? Could the AllReduce read the gradients before they are ready?


# %%
async def training_step(comm):
    gradients = np.ones(4, np.float32)
    comm.stream.compute(30, name="compute gradients")
    comm.all_reduce(gradients, gradients)
    comm.stream.compute(20, name="update weights")
    await comm.synchronize()


simulation = nm.Simulation(nm.Cluster.ideal(2, alpha_us=5), launch_us=5)
simulation.launch(training_step)
stream_timeline(simulation.trace, "The host runs ahead")

# %% [markdown]
# The host is finished after 15 µs of the simulated 65. Yet nothing runs too early, because a stream does its work strictly
# in order. You need to synchronise only when the *host* wants to see a result.
#
# ### Exercise 1: The mean loss
#
# Each rank has a float32 array of `losses`, one for each of its examples, and the ranks have different numbers of
# examples. Return the mean over all the examples, as a number, on every rank. Budget: one AllReduce. About four lines.
# If you are stuck, try `hint("mean_loss")`.


# %%
async def mean_loss(comm, losses):
    ### BEGIN SOLUTION
    sums = np.float32([losses.sum(), len(losses)])
    comm.all_reduce(sums, sums)
    await comm.synchronize()
    return sums[0] / sums[1]
    ### END SOLUTION


check("mean_loss", mean_loss)

# %% [markdown]
# ## One buffer for two jobs
#
# `training_step` passed the same array twice. Such a call is **in place**: the result replaces the input, which saves
# memory. Broadcast and Reduce work the same way.
#
# But the output of `comm.all_gather(sendbuff, recvbuff)` is k times as long as its input, and with
# `comm.reduce_scatter(sendbuff, recvbuff)` it is the other way round. The long buffer consists of k equal blocks (pad it
# if need be), so the short one could lie in k places inside it.
#
# > **Predict.** In an in-place AllGather, where should rank 2 keep its input so that it need not be moved at all?


# %%
async def gather_in_place(comm):
    everyone = np.zeros(comm.size, np.int32)
    mine = everyone[comm.rank : comm.rank + 1]  # a NumPy slice shares its array's memory
    mine[:] = 10 + comm.rank
    before = str(everyone)
    comm.all_gather(mine, everyone)
    await comm.synchronize()
    return comm.rank, before, str(everyone)


Table(["Rank", "Before", "After"], nm.Simulation(four).launch(gather_in_place), "One array on each rank")

# %% [markdown]
# The input sits where it belongs in the result, and that is the rule for both collectives: **on rank r, the short buffer is
# block r of the long one.** Any other overlap is unsupported. The simulator warns you of it, but NCCL does not check.
#
# ### Exercise 2: Share the update
#
# Let each rank do a k-th of the update. All ranks have the same `weights`, and their own
# `gradients` of the same length, a multiple of k. Subtract the sum of everybody's gradients from `weights`, on every rank,
# before you return. You may overwrite `gradients`, and subtract with NumPy on the host. Budget: one ReduceScatter and one
# AllGather, both in place. About seven lines.


# %%
async def shared_update(comm, weights, gradients):
    ### BEGIN SOLUTION
    count = len(weights) // comm.size
    mine = slice(comm.rank * count, (comm.rank + 1) * count)
    comm.reduce_scatter(gradients, gradients[mine])
    await comm.synchronize()
    weights[mine] -= gradients[mine]
    comm.all_gather(weights[mine], weights)
    await comm.synchronize()
    ### END SOLUTION


check("shared_update", shared_update)

# %% [markdown]
# ## Send and receive
#
# For other patterns there are `comm.send(buffer, peer)` and `comm.recv(buffer, peer)`, where the
# **peer** is the other rank. Messages carry no labels: the first send from one rank to another pairs with the first
# receive for it, and so on.
#
# They travel over a **connection**, a one-way route with a small buffer at which data can wait for its receiver. Both
# hosts must take part in setting it up, and NCCL puts that off until its first use. `connected=True` starts the
# simulation with that already done. Where a real job would wait for ever, the simulator raises `nm.Hang`.
#
# > **Predict.** Two ranks swap arrays: each sends, and then receives. Which of the four trials below will finish?


# %%
def try_swap(swap, size, connected):
    async def program(comm):
        swap(comm, np.ones(size, np.uint8), np.empty(size, np.uint8), peer=1 - comm.rank)
        await comm.synchronize()

    try:
        nm.Simulation(nm.Cluster.ideal(2), connected=connected).launch(program)
    except nm.Hang:
        return "hangs"
    return "finishes"


def four_trials(swap):
    rows = [[format_size(n), try_swap(swap, n, False), try_swap(swap, n, True)] for n in (KiB, 16 * MiB)]
    return Table(["Size", "At first use", "Already connected"], rows, f"{swap.__name__}, simulated")


def plain_swap(comm, mine, theirs, peer):
    comm.send(mine, peer)
    comm.recv(theirs, peer)


four_trials(plain_swap)

# %% [markdown]
# Only one, and by luck: a small message fits in the connection's buffer. A large send must wait for the peer's receive,
# which is queued behind the peer's own send, which is waiting too. At first use it is the hosts that wait, each for the
# other to set up a different connection. So a call *may* hold up the host after all.
#
# The cure is a **group**. Calls inside one are only noted down. At its end, NCCL sets up all the connections they
# need, and launches them together, with the sends and receives running side by side.


# %%
def grouped_swap(comm, mine, theirs, peer):
    with comm.group():
        comm.send(mine, peer)
        comm.recv(theirs, peer)


four_trials(grouped_swap)

# %% [markdown]
# Groups can hold collectives too, and then many small calls share the cost of one launch. Synchronise after a group, never inside it.
#
# > **A common belief.** "A group runs its calls in the order I wrote them." NCCL sorts a group's collectives to suit
# > itself, and schedules the sends and receives separately (`src/enqueue.cc`). Messages to one peer keep their order, but no call
# > may use the result of another in the same group.
#
# ### Exercise 3: Swap edges
#
# A weather model gives each rank a strip of the globe, and the strips close into a ring: rank r has r-1 on its left and r+1
# on its right, modulo k. Send `left_edge` to the left and `right_edge` to the right. Return two new arrays,
# `(from_left, from_right)`: the edges that those neighbours sent you. All edges have the same length and type. It must work at first use, for any k from 2
# up. Budget: two sends. About nine lines.


# %%
async def swap_edges(comm, left_edge, right_edge):
    ### BEGIN SOLUTION
    left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    from_left, from_right = np.empty_like(right_edge), np.empty_like(left_edge)
    with comm.group():
        comm.send(right_edge, right)
        comm.recv(from_left, left)
        comm.send(left_edge, left)
        comm.recv(from_right, right)
    await comm.synchronize()
    return from_left, from_right
    ### END SOLUTION


check("swap_edges", swap_edges)

# %% [markdown]
# ## Where communicators come from
#
# So far the simulation has made our communicator. A real job has three ways to get one.
#
# - **Init-all.** One program that owns all the GPUs makes all their communicators with one call.
# - **Init-rank.** Of several separate programs, one makes a **unique id**, in effect the address of a
#   meeting place, and passes it round by some other means, such as a file. Each then calls `init_rank` with the id, the size
#   and its own rank, and waits for the rest.
# - **Split.** Every rank of an existing communicator names a `color`, and those with the same one get a new communicator.
#   They are numbered from 0 in the order of `key`.
#
# > **Predict.** Six ranks split as below. What will GPU 4's new rank be, and what sum will it get?


# %%
async def odds_and_evens(comm):
    half = await comm.split(color=comm.rank % 2, key=-comm.rank)
    total = np.int32([comm.gpu])  # the GPU's number in the whole cluster
    half.all_reduce(total, total)
    await half.destroy()
    return comm.gpu, f"{half.rank} of {half.size}", int(total[0])


Table(
    ["GPU", "New rank", "Sum"], nm.Simulation(nm.Cluster.ideal(6)).launch(odds_and_evens), "After the split"
)

# %% [markdown]
# The even GPUs add up to 6, and the negative keys reverse their order, so GPU 4 is rank 0. A rank is a number *within a
# communicator*. One GPU can have several, and every `peer` or `root` is counted in the communicator that you call.
#
# We needed no `synchronize`, because `destroy` lets a communicator's work finish and then frees it. Its
# rough sibling, `abort`, cancels the work and leaves the outputs unusable. That is the way out of a hang.
#
# ### Exercise 4: Rows and columns
#
# Large jobs keep their chattiest communication inside a node. Ranks are numbered node by node,
# `per_node` to each. Return two communicators, `(inside, across)`. The first holds the ranks of this node, and the second
# those with the same place in every node. Both keep the ranks' order. About three lines.


# %%
async def rows_and_columns(comm, per_node):
    ### BEGIN SOLUTION
    inside = await comm.split(color=comm.rank // per_node, key=comm.rank)
    across = await comm.split(color=comm.rank % per_node, key=comm.rank)
    return inside, across
    ### END SOLUTION


check("rows_and_columns", rows_and_columns)

# %% [markdown]
# ## Who drives the GPUs?
#
# A **process** is a running program with its own memory. It can have several CPU **threads**, which share that memory and run at the
# same time (they are no relation of a kernel's threads). That gives three ways to drive a node.
#
# | | Gain | Price |
# |:--|:--|:--|
# | A process for each GPU, as with `torchrun` | Each can be placed near its GPU | No shared addresses |
# | A thread for each GPU | Ranks can use each other's buffers directly, which saves copies | Threads share one process's locks |
# | One thread for all | Simple, and light on the CPU | Launches happen one after another |
#
# `launch_host` runs the third kind, and hands the program all the communicators, as init-all would. The group round its
# loop matters. Without it, the first call might wait to connect to a rank whose call this same thread has yet to make.
#
# We again assume 5 µs for a launch. For a thread each, our model also assumes that a quarter of that is spent under a **lock**, where
# only one thread can be at a time.
#
# > **Predict.** With one thread for all, GPU 0 is launched as early as with a process each. Will it finish as early?
# > Then try first use, where we assume 30 µs to connect.


# %%
async def one_gpu(comm):
    x = np.ones(8, np.float32)
    comm.all_reduce(x, x)
    await comm.synchronize()


async def all_gpus(comms):
    buffers = [np.ones(8, np.float32) for _ in comms]
    with comms[0].group():  # a group belongs to the thread, so it covers every communicator
        for comm, x in zip(comms, buffers, strict=True):
            comm.all_reduce(x, x)
    for comm in comms:
        await comm.synchronize()


def draw_launch(launch, connected):
    simulation = nm.Simulation(four, launch=launch, launch_us=5, connect_us=30, connected=connected)
    if launch == "single":
        simulation.launch_host(all_gpus)
    else:
        simulation.launch(one_gpu)
    return stream_timeline(simulation.trace, f"AllReduce with {drivers[launch]}", 30 if connected else 60)


drivers = {"process": "a process each", "thread": "a thread each", "single": "one thread for all"}
explore(
    draw_launch,
    launch=Choice(drivers, label="Driven by", show=drivers.get),
    connected=Choice([True, False], label="Connections", show=lambda up: "already up" if up else "first use"),
)

# %%
draw_launch("single", connected=True)

# %% [markdown]
# With one thread, GPU 0's kernel starts on time, and then sits waiting for the last GPU's share. A collective goes at the pace of its latest
# rank, and a long kernel need not mean a slow network.
#
# Real connections take far longer to set up than our 30 µs. So a fair benchmark has two rules: make a few warm-up calls first, and synchronise before each reading of the stopwatch.
#
# ### Exercise 5: The host's bill
#
# Each of eight connected GPUs must AllReduce 30 small arrays, and a launch costs 5 µs. A group costs one launch for each GPU
# in it. After how many µs has the last launch been made? Answer for a process per GPU without groups; for one thread
# with a group for each array; and for one thread with a single group round everything. Three lines.

# %%
bill = {}
bill["processes_us"] = 30 * 5  ### SOLUTION
bill["one_thread_us"] = 30 * 8 * 5  ### SOLUTION
bill["one_thread_one_group_us"] = 8 * 5  ### SOLUTION
check("launch_bill", bill)

# %% [markdown]
# ### Near the GPU
#
# A server with two CPUs attaches part of its memory and some of its GPUs to each. Either
# CPU can reach everything, but its own things faster. This is **NUMA**, non-uniform memory access, and a CPU with its
# memory is a **NUMA domain**.
#
# > **Predict.** The operating system happens to run GPU 7's process on CPU 0. What must every launch, and every batch of
# > training data, cross on the way?

# %%
server = nm.Cluster.preset("dgx-h100")
for cpu in ("cpu0", "cpu1"):
    print(" → ".join(server.node.path(cpu, "gpu7").devices))
draw_cluster(server, highlight=server.node.path("cpu0", "gpu7"))

# %% [markdown]
# It all crosses the link between the CPUs, the narrowest on the path. **Pinning** ties a process
# to one domain: `nvidia-smi topo -m` lists each GPU's, and `numactl --cpunodebind=1 --membind=1 python train.py` runs a
# program in domain 1. One thread for all eight GPUs is always far from four. (Our simulated launches
# ignore the detour.)
#
# ## Two streams
#
# Our training step did no computing while it communicated. But different streams can run side by side.
# `comm.new_stream()` makes another, and every call takes a `stream=`.
#
# > **Predict.** An AllReduce takes 40 µs, and some unrelated computation takes 60. In one stream they need 100 µs. How long
# > do they need in two? What if the computation takes only 10?


# %%
def draw_overlap(streams, compute_us):
    async def program(comm):
        x = np.ones(4, np.float32)
        comm.all_reduce(x, x, stream=comm.new_stream() if streams == 2 else comm.stream)
        comm.stream.compute(compute_us, name="other work")
        await comm.synchronize()

    simulation = nm.Simulation(nm.Cluster.ideal(2, alpha_us=20))
    simulation.launch(program)
    return stream_timeline(
        simulation.trace, f"{streams} stream{'s' * (streams > 1)} on each GPU", until_us=120
    )


explore(
    draw_overlap,
    streams=Choice([1, 2], label="Streams"),
    compute_us=Slider([10, 20, 30, 40, 60, 80], 60, label="Computation", show=format_time),
)

# %%
draw_overlap(streams=2, compute_us=60)

# %% [markdown]
# The sum of the two times has become their maximum. This is **overlap**: communication is hidden as long as there is
# computation to cover it, and below 40 µs it is the AllReduce that sets the time. A real GPU gains a little less, since
# NCCL's kernel takes some of its SMs, the computing units.
#
# Now let the two be related. `compute` takes a function as its second argument, and calls it when the kernel ends, to
# write the kernel's results.
#
# > **Predict.** Four ranks compute a gradient of 1, and sum it in a second stream. The AllReduce is launched after the
# > computation. What is the sum, without and with the line that says `wait_for`?


# %%
async def sum_on_the_side(comm, careful):
    gradient, total = np.zeros(1, np.float32), np.zeros(1, np.float32)
    side = comm.new_stream()
    comm.stream.compute(40, lambda: gradient.fill(1))
    if careful:
        side.wait_for(comm.stream)
    comm.all_reduce(gradient, total, stream=side)
    await comm.synchronize()
    return total[0]


print(f"Without: {nm.Simulation(four).launch(lambda comm: sum_on_the_side(comm, False))[0]:g}")
print(f"With:    {nm.Simulation(four).launch(lambda comm: sum_on_the_side(comm, True))[0]:g}")

# %% [markdown]
# The careless version summed gradients that did not exist yet, and nothing complained. Between streams, the order of your
# lines means nothing. `a.wait_for(b)` restores it: whatever goes into `a` from now on waits for whatever is in `b`
# *so far*. The host does not wait at all.
#
# ### Exercise 6: Hide the gradients
#
# Training computes gradients one layer of the model at a time, so one layer's can travel while the next is computed.
# For each of `layers` in order, run `comm.stream.compute(layer.time_us, layer.write)`, which fills `layer.gradient`, and
# AllReduce that into `layer.total`. Return when all the totals are ready.
#
# Memory is short. There are only **two gradient buffers**, which the layers use in turn, so layer 2 must not
# start until layer 0's AllReduce has ended. Budget: no kernel starts later than it has to, whether the network is fast or
# slow. About seven lines, and their order is everything. The check draws a run that fails.


# %%
async def hide_gradients(comm, layers):
    ### BEGIN SOLUTION
    side = comm.new_stream()
    for layer in layers:
        comm.stream.compute(layer.time_us, layer.write)
        # The next layer reuses the previous one's buffer, and so far `side` ends with that one's AllReduce.
        comm.stream.wait_for(side)
        side.wait_for(comm.stream)
        comm.all_reduce(layer.gradient, layer.total, stream=side)
    await comm.synchronize()
    ### END SOLUTION


check("hide_gradients", hide_gradients)

# %% [markdown]
# For a longer run, `nm.save_chrome_trace(simulation.trace, "step.json")` writes a file for the trace viewer
# [Perfetto](https://ui.perfetto.dev).
#
# ## The same in C and in PyTorch
#
# | Here | NCCL's C | PyTorch (`dist` is `torch.distributed`) |
# |:--|:--|:--|
# | `launch`, or `nm.UniqueId()` and `init_rank` | `ncclGetUniqueId`, `ncclCommInitRank` | `dist.init_process_group("nccl")` |
# | `launch_host`, `nm.init_all` | `ncclCommInitAll` | |
# | `split` | `ncclCommSplit` | `dist.split_group` |
# | `destroy`, `abort` | `ncclCommDestroy`, `ncclCommAbort` | `dist.destroy_process_group`; abort after a timeout |
# | `all_reduce`, `reduce` | `ncclAllReduce`, `ncclReduce` | `dist.all_reduce`, `dist.reduce`, both in place |
# | `broadcast`, `bcast` | `ncclBroadcast`, and the older one-buffer `ncclBcast` | `dist.broadcast` |
# | `all_gather` | `ncclAllGather` | `dist.all_gather_into_tensor`, output first |
# | `reduce_scatter` | `ncclReduceScatter` | `dist.reduce_scatter_tensor`, output first |
# | `send`, `recv` | `ncclSend`, `ncclRecv` | `dist.isend`, `dist.irecv` |
# | `with comm.group()` | `ncclGroupStart`, `ncclGroupEnd` | `dist.batch_isend_irecv` |
# | `wait_for` | CUDA's `cudaEventRecord`, `cudaStreamWaitEvent` | `stream.wait_stream` |
# | `synchronize` | CUDA's `cudaStreamSynchronize` | `torch.cuda.synchronize()` |
#
# PyTorch's *process group* is our communicator, not our group. PyTorch synchronises when you print a tensor, so you may
# never notice that calls return early until you time one.
#
# > **Paper and NCCL.** The paper lists five collectives, and builds all-to-all, gather and scatter from sends and receives. Since
# > 2.28 NCCL has calls for those three, but it still expands each into a group of sends and receives (`src/enqueue.cc`).
#
# ## Recap
#
# - A call only launches a kernel. The host must synchronise to see results.
# - In place, the short buffer is block r of the long one.
# - Calls that must make progress together belong in a group, which also saves launches.
# - Connections are set up at first use, so warm up before you measure.
# - A process for each GPU launches in parallel, and can be pinned to its GPU's NUMA domain.
# - A second stream hides communication, and leaves the ordering to you.
#
# ## Questions you can now answer
#
# <details><summary>Why do some in-place calls need an offset?</summary>
#
# In AllGather and ReduceScatter one buffer is a single block of the other, and it must be this rank's own block.
# ([Asked on GitHub](https://github.com/NVIDIA/nccl-tests/issues/261).)
#
# </details>
#
# <details><summary>Why do two ranks get stuck if both send and then receive?</summary>
#
# Each send can wait for a receive that is queued behind the other send. Put both calls in one group.
# ([Asked on GitHub](https://github.com/NVIDIA/nccl/issues/479).)
#
# </details>
#
# <details><summary>My one-thread program works without its group. Can I leave it out?</summary>
#
# No. A call may wait for the other ranks, as it does when it must connect, so one success proves nothing.
# ([Asked on GitHub](https://github.com/NVIDIA/nccl/issues/1144); the answer is our inference.)
#
# </details>
#
# ## Read on
#
# - [Chapter 04](04_channels.ipynb) looks at the routes that a new communicator lays out. [Chapter 15](15_hangs.ipynb) finds out why a job hangs.
# - Sections II-A and II-B of [the paper](https://arxiv.org/abs/2507.04786), and [the simulator's whole API](../docs/api.md).

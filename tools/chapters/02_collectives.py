# %% [markdown]
# # 02 · Collectives and their cost
#
# Your training job runs on eight GPUs, and after every step they must add up a gigabyte of gradients. A colleague
# wants to move it to sixty-four. Will the adding take eight times as long, or about the same? Both are possible, on
# the very same wires. You can work out which on the back of an envelope.
#
# By the end you can
#
# - say what each collective does, and write it in NumPy;
# - describe a real machine with two numbers, α and B;
# - derive the time of a pipelined broadcast and of a ring AllReduce;
# - read the `algbw` and `busbw` columns of a benchmark.
#
# About 75 minutes. Builds on the units of [chapter 01](01_wires.ipynb). These are the basics that the paper (Hu et al.,
# *Demystifying NCCL*, arXiv 2507.04786) takes for granted in its sections II-A and V.

# %%
import numpy as np

import ncclmini as nm
from ncclmini.algorithms.textbook import central_all_reduce, hop_by_hop_broadcast, pipelined_broadcast
from ncclmini.analysis import formulas
from ncclmini.analysis.measurements import sweep
from ncclmini.course import check, hint  # noqa: F401
from ncclmini.units import GiB, KiB, MiB, format_size, format_time
from ncclmini.viz import costs
from ncclmini.viz.collectives import before_and_after
from ncclmini.viz.rounds import round_frames
from ncclmini.viz.stepper import Stepper
from ncclmini.viz.table import Table
from ncclmini.viz.timeline import timeline

# %% [markdown]
# ## Six ways to share data
#
# A **collective** is an operation that every GPU in a group calls together. The GPUs are numbered from 0 to k − 1,
# and we call each one a **rank**. A rank hands over a **buffer**, an array in its own memory, and gets one back. The
# collective says what must come out. How the bytes travel is the business of an **algorithm**, and we will come to
# that.
#
# The first three collectives treat the buffer as a whole.
#
# - **Broadcast** copies the buffer of one rank, the **root**, to everybody. This is how all ranks start with the same weights.
# - **Reduce** combines the buffers element by element, and gives the result to the root. To *reduce* usually means to
#   add, though it can also be to multiply, to average, or to take the minimum or maximum.
# - **AllReduce** gives that result to everybody. This is how gradients are summed.
#
# In the picture, rank 0 holds units, rank 1 tens and rank 2 hundreds, so the digits of a result show who contributed.

# %%
before_and_after("broadcast", "reduce", "all_reduce")

# %% [markdown]
# ### Exercise 1: Broadcast, Reduce and AllReduce
#
# Forget the wires for now. `inputs` is a list with one flat array for each rank. Return a list with each rank's
# output, and `None` for a rank that gets nothing. Reduce by adding, leave the inputs unchanged, and use NumPy, not
# the simulator. One or two lines each. If you get stuck, run `hint("whole_buffer_collectives")`; every exercise has
# hints under its own name.


# %%
def broadcast(inputs, root):
    ### BEGIN SOLUTION
    return [inputs[root].copy() for _ in inputs]
    ### END SOLUTION


def reduce(inputs, root):
    ### BEGIN SOLUTION
    total = np.sum(inputs, axis=0)
    return [total if rank == root else None for rank in range(len(inputs))]
    ### END SOLUTION


def all_reduce(inputs):
    ### BEGIN SOLUTION
    return [np.sum(inputs, axis=0) for _ in inputs]
    ### END SOLUTION


check("whole_buffer_collectives", {"broadcast": broadcast, "reduce": reduce, "all_reduce": all_reduce})

# %% [markdown]
# The other three see a buffer as k equal **blocks**, one for each rank. (They have nothing to do with a GPU's blocks
# of threads.)
#
# - **AllGather** takes one block from each rank and gives everybody all of them, in rank order. When a model is too large
#   for one GPU, this is how a layer is put together from its parts.
# - **ReduceScatter** adds the buffers up, but gives rank r only block r of the sum.
# - **All-to-all** is the postal service: block j of rank i goes to rank j, and lands there as block i. Nothing is added.
#   NCCL builds it from plain sends and receives.

# %%
before_and_after("all_gather", "reduce_scatter", "all_to_all")

# %% [markdown]
# ### Exercise 2: AllGather, ReduceScatter and all-to-all
#
# The rules are as before, and every output is a flat array. The picture's blocks hold one number, but yours can be
# longer. For ReduceScatter and all-to-all, the length of an input is a multiple of k. One to three lines each.


# %%
def all_gather(inputs):
    ### BEGIN SOLUTION
    return [np.concatenate(inputs) for _ in inputs]
    ### END SOLUTION


def reduce_scatter(inputs):
    ### BEGIN SOLUTION
    return np.split(np.sum(inputs, axis=0), len(inputs))
    ### END SOLUTION


def all_to_all(inputs):
    ### BEGIN SOLUTION
    blocks = [np.split(array, len(inputs)) for array in inputs]
    return [np.concatenate([sent[rank] for sent in blocks]) for rank in range(len(inputs))]
    ### END SOLUTION


check(
    "block_collectives",
    {"all_gather": all_gather, "reduce_scatter": reduce_scatter, "all_to_all": all_to_all},
)

# %% [markdown]
# > **Predict.** Run a ReduceScatter, and feed its outputs to an AllGather. What does each rank hold at the end?

# %%
three = nm.Cluster.ideal(3)
inputs = [np.array([1, 2, 3]), np.array([10, 20, 30]), np.array([100, 200, 300])]

scattered = nm.run("reduce_scatter", inputs, three).outputs
gathered = nm.run("all_gather", scattered, three).outputs
for rank in range(3):
    print(f"rank {rank}: {inputs[rank].tolist()} → {scattered[rank].tolist()} → {gathered[rank].tolist()}")

# %% [markdown]
# Every rank holds the whole sum. So **an AllReduce is a ReduceScatter followed by an AllGather**. It is also a Reduce
# followed by a Broadcast. The two recipes give the same numbers, and to choose between them we need to know what
# things cost.
#
# ## What a message costs
#
# Here are real times for a Broadcast among eight A100 GPUs. They come from a published run of nccl-tests, NVIDIA's
# benchmark, which times one collective at a series of sizes. We call such a series a **sweep**;
# [the data notes](../data/README.md) say whose they are.
#
# > **Predict.** Broadcasting 1 KiB took about 35 µs. How long did 32 KiB take?

# %%
measured = sweep("a100x8-superbench-broadcast")
times = dict(zip(measured.sizes, measured.times_us, strict=True))
sizes = [KiB, 32 * KiB, MiB, GiB, 2 * GiB, 4 * GiB, 8 * GiB]
Table(["Size", "Measured time"], [[format_size(size), format_time(times[size])] for size in sizes])

# %% [markdown]
# Thirty-two times the data took hardly any longer. At the other end of the table, twice the data takes twice the
# time. The simplest law that does both is a taxi fare: so much for getting in, and so much for the distance. For N
# bytes,
#
# $$T = \alpha + \frac{N}{B}.$$
#
# **α** is the fixed cost of a message, often called its latency. **B** is the bandwidth, in one direction. Books
# write β for 1/B, the time per byte, and call this the **α-β model**. We give times in µs and bandwidths in GB/s, so
# remember that **1 GB/s is 1,000 bytes per µs**.
#
# ### Exercise 3: Fit the model
#
# Given arrays of rising sizes in bytes and their times in µs, find the straight line through the first and the last
# point. Return its α in µs and its B in GB/s, without the help of `formulas`. About three lines. (Why not least
# squares? A 1% wobble in the largest time above is ten times α, so the small sizes would have no say.)


# %%
def fit_alpha_beta(sizes, times_us):
    """Return (alpha_us, bandwidth)."""
    ### BEGIN SOLUTION
    beta = (times_us[-1] - times_us[0]) / (sizes[-1] - sizes[0])
    return times_us[0] - beta * sizes[0], 1 / beta / 1000
    ### END SOLUTION


check("fit_alpha_beta", fit_alpha_beta)

# %% [markdown]
# Here is the package's own fit. We used only two points, so all the other diamonds are a test of the model. The dots
# are single messages in the simulator. Which end of the curve does each slider move, and can any setting reach every
# diamond?

# %%
fitted_alpha, fitted_bandwidth = formulas.fit_alpha_beta(measured.sizes, measured.times_us)
error = measured.times_us / formulas.message_time(measured.sizes, fitted_alpha, fitted_bandwidth)
print(f"Fitted to the measurement: α = {fitted_alpha:.0f} µs, B = {fitted_bandwidth:.0f} GB/s")
print(f"At worst, the machine takes {error.max():.1f} times as long as the model says")
costs.explore_message_time(measured)

# %% [markdown]
# Two numbers describe sizes from a kibibyte to eight gibibytes, to within a factor of two. The bend is at N = αB,
# where the two terms are equal. That is about 8 MiB here, and it tells you what *small* means on this machine. Well
# below it a message is **latency-bound**, and faster wires would not help. Well above it a message is
# **bandwidth-bound**, and α hardly matters.
#
# No setting fits the middle, because a real Broadcast is many messages, and NCCL changes its methods as the size
# grows ([chapter 05](05_protocols.ipynb) shows one way). For the same reason, the fitted α is the price of a whole
# call, including starting the work on the GPUs. One message between two GPUs costs far less.
#
# > **Paper and NCCL.** The paper declines to give an α-β model, since too much depends on details such as where the
# > GPUs sit. NCCL does use one to choose its method: it estimates a latency plus a size over a bandwidth for every
# > candidate (`src/graph/tuning.cc`). Treat such a model as a tool for comparing, with an error like the one you have
# > just seen.
#
# ## Broadcast along a chain
#
# To compare algorithms we use `Cluster.ideal`, where the model is exactly true. Each GPU has one **port** for sending
# and one for receiving, and can use both at once. A message occupies a port at each end for α + N/B.
#
# We pick easy numbers: four ranks, α = 1 µs, B = 10 GB/s and N = 120,000 bytes, so that N/B is 12 µs. The plainest
# broadcast goes **hop by hop**: rank 0 sends the buffer to rank 1, which sends it to rank 2, and so on. Algorithms
# are black boxes in this chapter. We watch what they send, and you will write your own from
# [chapter 08](08_primitives.ipynb) on.

# %%
four = nm.Cluster.ideal(4, alpha_us=1, bandwidth=10)
buffers = [np.full(30_000, rank, np.float32) for rank in range(4)]  # 120,000 bytes each

hops = nm.run("broadcast", buffers, four, algo=hop_by_hop_broadcast)
timeline(hops.trace, "Hop by hop", until_us=40)

# %% [markdown]
# There are k − 1 hops, one after another, so
#
# $$T_\text{hop by hop} = (k-1)\left(\alpha + \frac{N}{B}\right),$$
#
# which is 3 × 13 = 39 µs. Look at all that grey. Rank 1 has had the first byte for ages before it passes anything on.
#
# So let us cut the buffer into S **pieces**, and have each rank forward one piece while it receives the next. This is
# called **pipelining**, and NCCL's word for a piece is a *chunk*. All the pieces take equally long, so the ranks move
# in **rounds**, of one message each.
#
# > **Predict.** With four pieces, how many rounds pass before rank 3 has everything? How long is each?

# %%
piped = nm.run("broadcast", buffers, four, algo=pipelined_broadcast(4))
Stepper(round_frames(piped), still=3)

# %%
timeline(piped.trace, "Pipelined, in 4 pieces", until_us=40)

# %% [markdown]
# Follow the last piece. It leaves the root in round S and reaches rank 1, and then it has k − 2 hops still to go.
# That makes S + k − 2 rounds, each of which moves N/S bytes:
#
# $$T_\text{pipelined} = (S+k-2)\left(\alpha + \frac{N}{SB}\right).$$
#
# Here that is 6 rounds of 4 µs. The same bytes crossed the same wires in 24 µs instead of 39, because the wires
# worked at the same time.
#
# > **Predict.** Four pieces beat one. What will 24 pieces take? And 120?

# %%
rows = []
for pieces in (1, 2, 4, 5, 8, 24, 120):
    run = nm.run("broadcast", buffers, four, algo=pipelined_broadcast(pieces))
    rows.append([pieces, pieces + 2, 1 + 12 / pieces, run.time_us])
Table(["Pieces", "Rounds", "One round (µs)", "Simulated time (µs)"], rows)

# %% [markdown]
# **Smaller pieces are not always faster.** With 24 pieces we are back at 39 µs, and 120 pieces are more than three
# times as slow as no pipeline at all. Every piece pays the full α, however few bytes it carries. Multiply the formula
# out, and you can see the tug of war:
#
# $$T_\text{pipelined} = \underbrace{\frac{N}{B} + (k-2)\,\alpha}_{\text{whatever } S \text{ is}}
# \;+\; \underbrace{S\,\alpha}_{\text{more messages}} \;+\; \underbrace{\frac{(k-2)\,N}{S\,B}}_{\text{waiting for the chain to drain}}.$$
#
# Where is the bottom of the valley? Try a larger buffer, then a larger α, and then a chain of only two ranks.

# %%
costs.explore_pieces()

# %% [markdown]
# ### Exercise 4: The best number of pieces
#
# Return the whole number S, at least 1, for which the pipelined broadcast is fastest. There are two or more ranks,
# and α is above 0. Find where the valley's floor lies on paper first, and then decide between the whole numbers next
# to it. Use neither `formulas` nor the simulator. About five lines.


# %%
def fastest_pieces(size, ranks, alpha_us, bandwidth):
    ### BEGIN SOLUTION
    wire_us = size / (1000 * bandwidth)
    below = max(1, int(np.sqrt((ranks - 2) * wire_us / alpha_us)))
    return min(below, below + 1, key=lambda pieces: (pieces + ranks - 2) * (alpha_us + wire_us / pieces))
    ### END SOLUTION


check("fastest_pieces", fastest_pieces)

# %% [markdown]
# <details><summary>The derivation, for when you have tried</summary>
#
# The two terms that depend on S have a constant product, so their sum is least when they are equal. That happens at
# $S = \sqrt{(k-2)N/(\alpha B)}$. Four times the data wants twice as many pieces, each twice as large. With two ranks
# there is nobody to forward anything, and one piece is best.
#
# </details>
#
# For a large buffer in well-chosen pieces, the term N/B outgrows all the others. A broadcast to many GPUs then costs
# little more than a message to one. NCCL's Broadcast is such a chain, which is why a model of a single message fitted
# it so well.
#
# > **A common belief.** "Pipelining makes a broadcast k − 1 times faster." That is only a limit, for α = 0 and
# > endless pieces. Our chain of four gained a factor of 1.6 at best, not 3. NCCL keeps its pieces large, up to 512
# > KiB by default in a Broadcast (`calcCollChunking` in `src/enqueue.cc`).
#
# ## Two ways to AllReduce
#
# Now for the gradients. One recipe was a Reduce and a Broadcast, and the obvious way to follow it is to make one GPU
# the **central node**: everybody sends their buffer to rank 0, which adds them up and sends the sum back. We count
# the adding as free.

# %%
central = nm.run("all_reduce", buffers, four, algo=central_all_reduce)
timeline(central.trace, "AllReduce through a central node", until_us=80)

# %% [markdown]
# The others have to queue, because rank 0 has only one port each way. It takes in k − 1 whole buffers, and then sends
# out k − 1:
#
# $$T_\text{central} = 2(k-1)\left(\alpha + \frac{N}{B}\right).$$
#
# The other recipe shares that work out. Seat the ranks in a **ring**, where each sends only to the next, and the last
# to the first. Cut the buffer into k pieces, and start each piece at a different rank. Whoever receives a piece adds
# its own numbers and passes it on. After k − 1 rounds, each rank has one finished piece: that is the ReduceScatter.
# In k − 1 more rounds the finished pieces travel on to everybody else: that is the AllGather.
#
# Step through it, and follow a single row.

# %%
ring = nm.run("all_reduce", buffers, four, algo="Ring")
Stepper(round_frames(ring), still=3)

# %% [markdown]
# > **Predict.** The central node took 78 µs. Does the ring send fewer bytes in total? How long does it take?

# %%
for name, run in (("central", central), ("ring", ring)):
    sent = [run.trace.bytes_sent(rank) for rank in range(4)]
    print(f"{name:8} bytes sent by each rank: {sent}, in total {sum(sent):,}")
timeline(ring.trace, "AllReduce round a ring", until_us=80)

# %% [markdown]
# The ring sends exactly as many bytes. It wins because every port is busy all the time. There are 2(k − 1) rounds,
# each of which moves N/k bytes per port:
#
# $$T_\text{ring} = 2(k-1)\left(\alpha + \frac{N}{kB}\right) = 2(k-1)\,\alpha + \frac{2(k-1)}{k}\,\frac{N}{B}.$$
#
# A ring ReduceScatter or AllGather alone costs half of that, if N counts all k blocks. Now look at the last term.
# However many ranks join, **it stays below 2N/B**, because each new GPU brings a new port. The first term has no such
# ceiling, and lifts the ring over the dotted line below. Slide α to 0 to see the ring at its best. Then put α back
# and shrink the buffer: what becomes of its lead?

# %%
costs.explore_all_reduce()

# %% [markdown]
# > **A common belief.** "The ring takes 1/(k − 1) of the central node's time." Set α = 0 and divide the formulas: the
# > ratio is 1/k, so even two ranks gain a factor of two. With a real α the gain is less, and for tiny buffers there
# > is almost none. NCCL's own estimate charges a latency for each of the 2(k − 1) hops (`src/graph/tuning.cc`).
#
# We can now answer your colleague, supposing that all sixty-four GPUs have equally good ports, with α = 1 µs and B =
# 100 GB/s.

# %%
cases = [
    ("1 GB, central node", formulas.central_all_reduce_time, 10**9),
    ("1 GB, ring", formulas.ring_all_reduce_time, 10**9),
    ("1 kB, ring", formulas.ring_all_reduce_time, 10**3),
]
rows = [[name, *(format_time(cost(size, k, 1, 100)) for k in (8, 64))] for name, cost, size in cases]
Table(["AllReduce, by formula", "8 GPUs", "64 GPUs"], rows)

# %% [markdown]
# Through a central node, the gigabyte takes nine times as long. Round a ring it takes 13% longer. But a tiny
# AllReduce takes nine times as long even on the ring, which is why NCCL also has trees, whose number of rounds grows
# with the logarithm of the number of machines. You will build the ring in [chapter 09](09_ring_algorithms.ipynb).
#
# ## Reading a benchmark
#
# Next to each time, nccl-tests prints two bandwidths. The first, **algbw** or algorithm bandwidth, is simply the size
# over the time, N/T. It tells you how long your own buffer will take.
#
# > **Predict.** The A100 machine broadcasts 8 GiB with an algbw of 233 GB/s. Use the ring's formula: what algbw will
# > an AllReduce of 8 GiB reach on the same eight GPUs?

# %%
summed = sweep("a100x8-superbench-all_reduce")
size = summed.sizes[-1]
predicted_us = formulas.ring_all_reduce_time(size, 8, 0, fitted_bandwidth)  # α is negligible at this size
for name, time_us in (("predicted", predicted_us), ("measured", summed.times_us[-1])):
    print(f"{name:9} {time_us / 1000:.1f} ms, algbw {formulas.algbw(size, time_us):.0f} GB/s")

# %% [markdown]
# We fitted B to one collective, and predicted another on real hardware to within about 1%.
#
# Yet 134 GB/s looks poor beside 233, and people report such figures as faults. The wires are just as busy. Each port
# simply has 2(k − 1)/k = 1.75 bytes to send for every byte of the buffer. The second column, **busbw** or bus
# bandwidth, corrects for that. It is the bytes that one port has to send, over the time. For AllReduce,
#
# $$\text{busbw} = \text{algbw} \times \frac{2(k-1)}{k}.$$
#
# This is the number to hold against your hardware's one-way bandwidth.
#
# ### Exercise 5: Fill in the benchmark's columns
#
# On 8 ranks, four collectives each report a size of 1 GB and a time of 10 ms. Give their common algbw, and the busbw
# of each, in GB/s. Work out each factor by counting what one GPU sends: in a ring for AllGather, in a chain for
# Broadcast, and straight to each peer for all-to-all. Where there are blocks, the size is all eight together.

# %%
columns = {}
columns["algbw"] = 1 / 0.010  ### SOLUTION
columns["all_reduce"] = 100 * 2 * 7 / 8  ### SOLUTION
columns["all_gather"] = 100 * 7 / 8  ### SOLUTION
columns["all_to_all"] = 100 * 7 / 8  ### SOLUTION
columns["broadcast"] = 100  ### SOLUTION
check("benchmark_columns", columns)

# %% [markdown]
# Does the correction work? Here are those four collectives, measured on the A100 machine. Switch between the two
# columns, and watch the right-hand end.

# %%
names = ["broadcast", "all_reduce", "all_gather", "alltoall"]
costs.explore_bandwidth([sweep(f"a100x8-superbench-{name}") for name in names])

# %% [markdown]
# At 8 GiB, algbw ranges from 134 to 256 GB/s, while all four busbw figures lie between 223 and 235. That is the
# machine's own speed showing through. On the left, both are close to zero, since α takes all the time. Never judge a
# network's bandwidth by a small message.
#
# One warning: busbw is calculated from the time, and nothing is measured on a wire. The benchmark applies the ring's
# factor whichever algorithm ran.
#
# > **Predict.** An H100's NVLink is quoted at 450 GB/s each way. Can the busbw of an AllReduce exceed that?

# %%
h100 = sweep("h100x8-dgxc-all_reduce")
size, time_us = h100.sizes[-1], h100.times_us[-1]
print(f"Measured on {h100.description}, at {format_size(size)}:")
algbw = formulas.algbw(size, time_us)
print(f"algbw {algbw:.0f} GB/s, busbw {1.75 * algbw:.0f} GB/s")

# %% [markdown]
# No wire ran at 480 GB/s. On such a machine the switch between the GPUs can do the adding, so that each GPU sends
# about N bytes where a ring would send 1.75 N. Read busbw as *the speed that a ring would have needed to finish in
# this time*.
#
# ### Exercise 6: Two kinds of wire
#
# Real clusters have `nodes` machines with `gpus` GPUs each. Every GPU has `fast` ports to the GPUs in its own node,
# and `slow` ports of its own to other nodes. Each kind is given as a pair `(alpha_us, bandwidth)`.
#
# Design an AllReduce of `size` bytes in three phases, one after another: a ring collective inside every node, then
# one between the nodes, and then one more inside every node. Keep all the GPUs busy in every phase, and put as few
# bytes on the slow wires as you can. Return the total time in µs, without `formulas` or the simulator. About five
# lines.


# %%
def two_level_time(size, nodes, gpus, fast, slow):
    ### BEGIN SOLUTION
    def half_ring(size, ranks, alpha_us, bandwidth):  # a ReduceScatter or an AllGather
        return (ranks - 1) * (alpha_us + size / ranks / (1000 * bandwidth))

    # ReduceScatter in the node; AllReduce of each block among its owners in all the nodes; AllGather in the node.
    return 2 * half_ring(size, gpus, *fast) + 2 * half_ring(size / gpus, nodes, *slow)
    ### END SOLUTION


check("two_level_time", two_level_time)

# %% [markdown]
# ## Recap
#
# - A collective says what each rank ends up with, and an algorithm says how it gets there. AllReduce is ReduceScatter followed by AllGather.
# - A message costs α + N/B. Below N = αB, count the messages. Above it, count the bytes through the busiest port.
# - Pipelining keeps every wire busy, but each piece pays α, so the best piece size is in the middle.
# - algbw is N/T. busbw rescales it so that you can compare it with a wire.
#
# | Algorithm | Rounds | Bytes in a message | Time for very large N |
# |---|---|---|---|
# | Broadcast, hop by hop | k − 1 | N | (k − 1) N/B |
# | Broadcast, pipelined | S + k − 2 | N/S | near N/B, with the best S |
# | AllReduce, central node | 2(k − 1) | N | 2(k − 1) N/B |
# | ReduceScatter or AllGather, ring | k − 1 | N/k | below N/B |
# | AllReduce, ring | 2(k − 1) | N/k | below 2N/B |
#
# ## Questions you can now answer
#
# <details><summary>My H100 node is advertised at 450 GB/s. Why does AllReduce show about 250?</summary>
#
# You are reading algbw. On eight GPUs, multiply it by 1.75 to get busbw before you compare it with a link
# ([nccl-tests #212](https://github.com/NVIDIA/nccl-tests/issues/212)).
#
# </details>
#
# <details><summary>Why does the benchmark use the factor 2(k − 1)/k even when NCCL does not run a ring?</summary>
#
# It cannot see which algorithm ran. It reports the link speed that a flat network of equal ports would need to match
# the time ([nccl-tests #274](https://github.com/NVIDIA/nccl-tests/issues/274)).
#
# </details>
#
# <details><summary>How can busbw on two nodes be higher than my network card's speed?</summary>
#
# On two nodes NCCL's tree sends the buffer across the network only once each way, while busbw assumes a ring's
# traffic. Force the ring if you want to test the network
# ([nccl-tests #196](https://github.com/NVIDIA/nccl-tests/issues/196)).
#
# </details>
#
# <details><summary>How do I ReduceScatter 73 values over 4 ranks?</summary>
#
# Blocks must be equal, so pad the buffer to 76 values. Each rank then receives 19
# ([nccl #74](https://github.com/NVIDIA/nccl/issues/74)).
#
# </details>
#
# ## Read on
#
# - Chapter 03 shows how a program calls these collectives. [Chapter 05](05_protocols.ipynb) looks inside α, and shows how NCCL trades bandwidth to lower it.
# - [Chapter 09](09_ring_algorithms.ipynb) opens the ring's black box.
# - Section V of [the paper](https://arxiv.org/abs/2507.04786) goes through NCCL's algorithms step by step.
# - [nccl-tests](https://github.com/NVIDIA/nccl-tests) will make a sweep of your own machine, to which you can fit α and B.

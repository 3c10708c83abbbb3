# %% [markdown]
# # 09 · Ring algorithms
#
# Eight GPUs have just finished a backward pass. Each holds a gigabyte of gradients, and none can go on until it has the
# sum of all eight. If they all send to one GPU, seven gigabytes queue at its door while the other links stand idle. Yet
# there is a way to do the job in which nobody is in charge, each GPU sends to just one neighbour, and no GPU sends as
# much as two gigabytes, whether there are eight of them or eight thousand. It is about eight lines long, and in this
# chapter you will write it.
#
# By the end you can
#
# - write NCCL's ring AllGather, ReduceScatter and AllReduce, step for step;
# - say which chunk any GPU handles at any step, and what it does with it;
# - predict a ring's time, and know where a real machine departs from the prediction;
# - design a ring algorithm of your own to a budget.
#
# About 90 minutes. Builds on [chapter 02](02_collectives.ipynb) and [chapter 08](08_primitives.ipynb). Follows section V-E of Hu et al., *Demystifying NCCL* (arXiv 2507.04786).

# %%
import numpy as np

import ncclmini as nm
from ncclmini.algorithms import ring
from ncclmini.analysis.measurements import sweep
from ncclmini.course import check, hint
from ncclmini.course.own_run import draw_run
from ncclmini.units import KiB, MiB, format_size, format_time
from ncclmini.viz.explorer import Slider, explore
from ncclmini.viz.journey import chunk_journey
from ncclmini.viz.ring import ring_frames
from ncclmini.viz.ring_cost import cost_against_measurement, cost_against_ranks
from ncclmini.viz.source import show_source
from ncclmini.viz.step_table import step_table
from ncclmini.viz.stepper import Stepper
from ncclmini.viz.timeline import timeline

# %% [markdown]
# ## Pass it on
#
# Seat k ranks (that is, k GPUs) round a table and number the seats, or **positions**, from 0 to k-1. There is one rule:
# you receive from the position before yours and send to the one after it, and the last sends to the first. That is a
# **ring**. Here rank r sits at position r. On a real machine NCCL seats the
# ranks to suit the wiring.
#
# We begin with the collective that needs no arithmetic. In an **AllGather** every rank starts with one **block** of
# data and ends with all k of them, in rank order. A block can only reach a distant rank by being passed along, so
# everybody has to carry other people's post.
#
# > **Predict.** Four ranks have a block each, and a message holds one block. How many messages must each rank send? Can
# > all four links be busy all the time?
#
# Press play, or drag the slider. Then go through it again and follow just one colour.

# %%
four = nm.Cluster.ideal(4)
blocks = [np.full(4, rank, np.float32) for rank in range(4)]
gathered = nm.run("all_gather", blocks, four)
Stepper(ring_frames(gathered), still=2)

# %% [markdown]
# Each rank sends three messages: its own block first, and after that whatever has just arrived. It does not pass on the
# last arrival, because the next rank is the one where that block started. All four links work at once, and none carries
# the same block twice. No algorithm could deliver less, since each rank lacks three blocks and receives exactly three.
#
# Following one colour gave you the block's view of events: a trip round the ring, leaving a copy at each stop. But a
# program runs on a GPU, and the GPU stays in its seat while the blocks go by. Changing from the first view to the second
# is the whole difficulty of writing a ring, so let us do that on its own.
#
# ### Exercise 1: Whose block is this?
#
# Return the number, from 0 to k-1, of the block that `position` handles in `step` of an AllGather on `k` ranks. Steps
# count from 0, as in the picture. One line. If you are stuck, try `hint("block_handled")`.


# %%
def block_handled(position, step, k):
    ### BEGIN SOLUTION
    return (position - step) % k
    ### END SOLUTION


check("block_handled", block_handled)

# %% [markdown]
# ## From picture to program
#
# As in chapter 08, an algorithm is a function `(rank, loop)`, and every rank runs the same one.
# `rank.size` is k and `rank.position` is the seat. `loop` is the stretch of the buffer being worked on, and
# `loop.chunk(p)` is the **chunk** of it that belongs to position p, which in an AllGather is p's block. It takes p
# modulo k, so `loop.chunk(-1)` is fine.
#
# The function calls **primitives**, such as `rank.send(chunk)`, and each call is one **step**. A primitive's name lists
# what it does, in order:
#
# | Ours | NCCL's | Waits for a message | Reads my input | Stores in my output | Sends |
# |:--|:--|:-:|:-:|:-:|:-:|
# | `send` | `send` | | ✓ | | ✓ |
# | `copy_send` | `copySend` | | ✓ | ✓ | ✓ |
# | `recv` | `recv` | ✓ | | ✓ | |
# | `recv_copy_send` | `recvCopySend` | ✓ | | ✓ | ✓ |
# | `recv_reduce_send` | `recvReduceSend` | ✓ | ✓ (adds it) | | ✓ |
# | `recv_reduce_copy` | `recvReduceCopy` | ✓ | ✓ (adds it) | ✓ | |
# | `recv_reduce_copy_send` | `recvReduceCopySend` | ✓ | ✓ (adds it) | ✓ | ✓ |
#
# Messages wait in a **FIFO**, a first-in, first-out queue between two neighbours, and they carry no labels. If you say
# that the next message is block 2, it is stored as block 2, whatever it really is.
#
# ### Exercise 2: Ring AllGather
#
# Give every rank every block, for any k from 2 up. Budget for each rank: k steps and k-1 sends of one block each, to a
# neighbour. About four lines.
#
# The cell's last line draws *your* run, right or wrong, and strikes out anything that lands in the wrong place. Give it from 2 to 8 ranks.


# %%
def my_all_gather(rank, loop):
    k, me = rank.size, rank.position
    ### BEGIN SOLUTION
    rank.copy_send(loop.chunk(me))
    for step in range(1, k - 1):
        rank.recv_copy_send(loop.chunk(me - step))
    rank.recv(loop.chunk(me - (k - 1)))
    ### END SOLUTION


check("ring_all_gather", my_all_gather)
draw_run("all_gather", my_all_gather, ranks=3)

# %% [markdown]
# The paper describes each algorithm with a table of steps. Ours is read from the run that you watched at the start.

# %%
step_table(gathered)

# %% [markdown]
# Read down a column and you have one rank's program. Read diagonally, down and to the right, and you follow one block.
#
# ## Add as you go
#
# **ReduceScatter** is the mirror image. Every rank starts with k blocks, and rank r must end with one: the sum of
# everybody's block r. We call what one rank contributes to a sum its **share**.
#
# The sum of two blocks is no bigger than
# one block. So send a collecting tin round the table: each rank adds its share and passes the tin on, and the message
# never grows. With k tins going round at once, one for each owner, every link is busy again.
#
# > **Predict.** The tin for block 0 must visit all four ranks and be full when it stops at rank 0. Which rank should
# > start it?

# %%
shares = [np.arange(16, dtype=np.float32) + 100 * rank for rank in range(4)]
scattered = nm.run("reduce_scatter", shares, four)
Stepper(ring_frames(scattered), still=3)

# %% [markdown]
# Rank 1 starts it, the rank just *after* the owner. Had rank 0 started its own tin, the last share would have been added
# at rank 3, and bringing the result home would have cost one more message.
#
# Look at the outputs, too. They stay empty until the very last step. A partial sum comes out of one FIFO, has a share
# added, and goes straight into the next FIFO.
#
# ### Exercise 3: Ring ReduceScatter
#
# Leave each rank with the sum of its own block. The output has room for that block only. Budget for each rank: k steps
# and k-1 sends of one block each, to a neighbour. About four lines.


# %%
def my_reduce_scatter(rank, loop):
    k, me = rank.size, rank.position
    ### BEGIN SOLUTION
    rank.send(loop.chunk(me - 1))
    for step in range(1, k - 1):
        rank.recv_reduce_send(loop.chunk(me - 1 - step))
    rank.recv_reduce_copy(loop.chunk(me))
    ### END SOLUTION


check("ring_reduce_scatter", my_reduce_scatter)
draw_run("reduce_scatter", my_reduce_scatter, ranks=3)

# %%
step_table(scattered)

# %% [markdown]
# ## Twice round
#
# Now for the gradients. In an **AllReduce** every rank needs the whole sum. Cut the buffer into k chunks and
# reduce-scatter them, and each rank has one finished chunk that all the others want. That is exactly where an AllGather
# begins. You have already written both halves.
#
# > **Predict.** On four ranks, each half took four steps, in which a rank made three **transfers**: three times it sent
# > a chunk to its neighbour. How many steps will NCCL's AllReduce take, and how many transfers?

# %%
for k in (2, 3, 4, 8):
    run = nm.run("all_reduce", np.ones((k, 4 * k), np.float32), nm.Cluster.ideal(k))
    steps = [record.step for record in run.trace.steps if record.rank == 0]
    transfers = [step for step in steps if step.destinations]
    print(f"k = {k}: {len(steps):2} steps, {len(transfers):2} transfers")

# %% [markdown]
# The transfers add up as you would expect, to **2(k-1)**. The steps do not: there are **2k-1**, an odd number, from two
# halves of equal length. See whether you can find where a step went missing.

# %%
reduced = nm.run("all_reduce", shares, four)
print("Every rank has NumPy's sum:", all(np.array_equal(out, sum(shares)) for out in reduced.outputs))
Stepper(ring_frames(reduced), still=4)

# %% [markdown]
# It happens in step 3. ReduceScatter would end by storing a finished chunk, and AllGather would begin by reading that same
# chunk back to send it. NCCL stores and sends the sum while it still has it in hand, in a single step.
#
# That explains why there are not eight steps. To see why there are not six, one for each transfer, follow a single chunk.

# %%
chunk_journey(reduced, chunk=0)

# %% [markdown]
# Steps are fence posts and transfers are the rails between them. What one step sends is received in the *next* step, by
# the next rank, so six transfers need seven steps. The paper's 2k-1 and the textbooks' 2(k-1) are both right, and
# describe the same algorithm. Count steps when you read the code, and count transfers when you estimate the time.
#
# ### Exercise 4: Ring AllReduce
#
# Leave every rank with the whole sum. `loop.chunk(p)` is now the p-th of the k pieces of the buffer. If the length does
# not divide evenly the last pieces are short or empty, which needs no special care from you. Budget for each rank: 2k-1
# steps, 2(k-1) sends to a neighbour, and 2(k-1)/k times the buffer's bytes. About seven lines.


# %%
def my_all_reduce(rank, loop):
    k, me = rank.size, rank.position
    ### BEGIN SOLUTION
    rank.send(loop.chunk(me - 1))
    for step in range(1, k - 1):
        rank.recv_reduce_send(loop.chunk(me - 1 - step))
    rank.recv_reduce_copy_send(loop.chunk(me))
    for step in range(1, k - 1):
        rank.recv_copy_send(loop.chunk(me - step))
    rank.recv(loop.chunk(me + 1))
    ### END SOLUTION


check("ring_all_reduce", my_all_reduce)
draw_run("all_reduce", my_all_reduce, ranks=8)

# %%
step_table(reduced)

# %% [markdown]
# One rule covers the table from top to bottom: **in step i, position p handles chunk p - 1 - i**, modulo k. Only the
# primitive changes. Notice also that each chunk is summed once, and everybody else gets a copy. Floating-point addition
# depends on its order, but the ranks cannot disagree about the result, even in the last bit.
#
# > **Paper and NCCL.** In the paper's Figure 4, GPU i sends segment i first, and partial sums are drawn in the GPUs'
# > buffers. In NCCL, position i sends chunk i-1 first and completes chunk i, and partial sums exist only in the FIFOs
# > (`src/device/all_reduce.h`). Either numbering gives a correct AllReduce, and the check accepts both.
#
# Unfold the simulator's own three functions and compare them with yours. You can read `rank.range` as `range`. The extra
# branch in AllGather is for an **in-place** call, whose input already lies inside its output and needs no copying.

# %%
show_source(ring.ring_all_gather, ring.ring_reduce_scatter, ring.ring_all_reduce)

# %% [markdown]
# ## Bigger buffers
#
# A chunk has to fit in the FIFO. With the default buffers and the Simple protocol, the one for large messages, NCCL
# limits it to 2 MiB. One pass of your function therefore covers at most k × 2 MiB, and for more than that NCCL runs it
# again on the next stretch. Each pass is one **loop**.
#
# > **Predict.** Four ranks reduce 16 MiB. How many transfers does each make? Will the links fall idle between loops?

# %%
large = nm.run("all_reduce", np.ones((4, 16 * MiB // 4), np.float32), four)
print(f"Rank 0 sent {format_size(large.trace.bytes_sent(0))} (simulated).")
timeline(large.trace, "AllReduce of 16 MiB")

# %% [markdown]
# There are two loops of six transfers. Each chunk travels as two **slices** of 1 MiB, which is why the numbers come in
# pairs. The paper calls these three algorithms **non-pipelined**, because a rank finishes one loop before it starts the
# next. On our ideal links that costs nothing: there is no idle time for an overlap to fill.
#
# ## What it costs
#
# Let the buffer hold N bytes, and let a message cost a fixed α plus its bytes divided by the bandwidth B. The ranks all
# send at once, so the time of a loop is that of one rank's 2(k-1) transfers, each of N/k bytes:
#
# $$T = 2(k-1)\left(\alpha + \frac{N}{kB}\right) = \underbrace{2(k-1)\,\alpha}_{\alpha\text{ term}} + \underbrace{\frac{2(k-1)}{k}\,\frac{N}{B}}_{\text{bandwidth term}}$$
#
# AllGather and ReduceScatter each cost half of that, if N counts all k blocks. Every further loop pays the α term again.
#
# > **Predict.** Keep the buffer at 4 MiB, with α = 1 µs and B = 100 GB/s, and go from 8 ranks to 16. Does the time double,
# > stay about the same, or halve? What about going from 512 ranks to 1,024?


# %%
def simulate(size, k, alpha_us, bandwidth):
    inputs = np.ones((k, size // 4), np.float32)
    return nm.run("all_reduce", inputs, nm.Cluster.ideal(k, alpha_us, bandwidth)).time_us


def draw_cost(size, alpha_us):
    simulated = {k: simulate(size, k, alpha_us, 100) for k in (2, 4, 8, 16)}
    return cost_against_ranks(size, alpha_us, 100, simulated)


explore(
    draw_cost,
    size=Slider([16 * KiB, 64 * KiB, 256 * KiB, MiB, 4 * MiB], 4 * MiB, label="Buffer N", show=format_size),
    alpha_us=Slider([0.1, 0.3, 1, 3, 6], 1, label="Cost per message α", show=format_time),
)

# %% [markdown]
# The bandwidth term levels off just under 2N/B. More ranks mean more transfers, but smaller ones, and the two effects
# almost cancel: this is the promise that the chapter opened with. The α term has no such luck, and grows with every rank.
# So going to 16 ranks adds only a quarter to the time, while going to 1,024 very nearly doubles it. Move the sliders and watch where the
# dashed lines cross. To the right of that point, a faster link does little for you.
#
# The dots lie on the line because the ideal cluster was built to obey α + bytes/B. Real machines have made no such
# promise, and the paper's authors decline to give a cost formula at all, since so much depends on where the GPUs sit. So
# let us give ours a proper test. We have published measurements of eight V100s, with NCCL held to the ring and the Simple
# protocol. We take α and B from two **AllGather** times, and use them to predict an **AllReduce** that they have never seen.
#
# > **Predict.** The formula says that AllReduce takes twice as long as AllGather. Will that hold better for the
# > smallest buffer or for the largest?

# %%
gather, reduce = sweep("v100x8-ring-simple-all_gather"), sweep("v100x8-ring-simple-all_reduce")
alpha_us = gather.times_us[0] / 7  # 7 transfers of next to nothing
bandwidth = 7 / 8 * gather.sizes[-1] / gather.times_us[-1] / 1000  # at 4 GiB, α is lost among the bytes
print(f"From the measured AllGather: α = {alpha_us:.1f} µs, B = {bandwidth:.0f} GB/s")
for i in (0, -1):
    one, two = gather.times_us[i], reduce.times_us[i]
    size = format_size(gather.sizes[i])
    print(f"Measured at {size}: AllGather {one:,.0f} µs, AllReduce {two:,.0f} µs, ratio {two / one:.2f}")

simulated = {size: simulate(size, 8, alpha_us, bandwidth) for size in (KiB, 16 * KiB, 256 * KiB, 4 * MiB)}
cost_against_measurement(reduce, alpha_us, bandwidth, simulated)

# %% [markdown]
# At 4 GiB the measured ratio is 2.00, and two numbers have predicted a real machine to within one per cent. At 1 KiB it is
# only 1.40. The likely reason is that a call also has costs that it pays once, such as launching its GPU kernel, and we
# charged those to the transfers. Seven more transfers added just 14 µs, which suggests about 2 µs for each and 21 µs for
# the call.
#
# B describes the whole machine: NCCL runs several rings side by side, and B is their total, with the cost of the extra
# loops folded in. And this is one machine, measured with a research fork of nccl-tests and few iterations
# ([sources](../data/README.md)).
#
# ### Exercise 5: A ring of 512
#
# A job has 512 GPUs in one ring, with α = 2 µs and B = 50 GB/s, and reduces 25 MB (25,000,000 bytes) of gradients at a
# time. How long does one AllReduce take, in µs? How long would it take if you paid for links with twice the bandwidth?
# And with the original links, at what buffer size, in MB, would the two terms be equal? Three lines, each right to 1%.

# %%
cost = {}
cost["time_us"] = 2 * 511 * (2 + 25e6 / 512 / 50e3)  ### SOLUTION
cost["time_with_double_b_us"] = 2 * 511 * (2 + 25e6 / 512 / 100e3)  ### SOLUTION
cost["break_even_mb"] = 512 * 2 * 50e3 / 1e6  ### SOLUTION
check("large_ring_cost", cost)

# %% [markdown]
# ## A shorter way round
#
# The ring's weakness is its long chain of messages, each of which must wait for the one before. Call the length of the
# longest such chain the number of **hops**. We can measure it on a network where sending is free and every message then
# spends 1 µs in flight, because there the time in µs *is* the number of hops.

# %%
flights_only = nm.Cluster.ideal(7, alpha_us=0, bandwidth=1e6, latency_us=1)
one_way = nm.run("all_reduce", np.ones((7, 28), np.float32), flights_only)
print(f"The ring of 7 takes {one_way.time_us:.0f} hops (simulated).")

# %% [markdown]
# Twelve hops, at a table where nobody is more than three seats from anybody else! Real links carry data in both
# directions, so let us drop the rule that says we may use only one.
#
# ### Exercise 6: Both ways round
#
# Write an AllReduce, for any k from 3 up, that talks only to its two neighbours, sends no more bytes than before, and
# takes about half the hops. Budget: 2(k-1)/k times the buffer's bytes for each rank, and `2 * (k // 2)` hops, which is 6
# for seven ranks. Steps are not limited. About twenty lines, and it is meant to be hard: start on paper, with five ranks
# and one chunk.
#
# You need one new tool. `rank.peers(sources, destinations)` gives you the same rank with other partners, and its steps
# join the same queue, to be taken in order. A primitive with several sources waits for them all and adds up their
# messages. One with several destinations sends to each.
#
# Be warned that the obvious idea, sending half the buffer each way round, shortens no chunk's journey.


# %%
def two_way_all_reduce(rank, loop):
    k, me = rank.size, rank.position
    behind, ahead = (me - 1) % k, (me + 1) % k
    forwards = rank.peers(sources=[behind], destinations=[ahead])
    backwards = rank.peers(sources=[ahead], destinations=[behind])
    ### BEGIN SOLUTION
    # Each chunk is collected along two arcs that meet at its owner. If k is even, one is a rank longer.
    arcs = [(forwards, +1, k // 2), (backwards, -1, (k - 1) // 2)]
    for distance in range(k // 2, 0, -1):  # how far the partial sum still is from its owner
        for way, sign, length in arcs:
            if distance == length:
                way.send(loop.chunk(me + sign * distance))
            elif distance < length:
                way.recv_reduce_send(loop.chunk(me + sign * distance))
    rank.peers(sources=[behind, ahead], destinations=[behind, ahead]).recv_reduce_copy_send(loop.chunk(me))
    for distance in range(1, k // 2 + 1):  # how far the total has come from its owner
        for way, sign, length in arcs:
            if distance < length:
                way.recv_copy_send(loop.chunk(me - sign * distance))
            elif distance == length:
                way.recv(loop.chunk(me - sign * distance))
    ### END SOLUTION


check("two_way_all_reduce", two_way_all_reduce)
draw_run("all_reduce", two_way_all_reduce, ranks=5)

# %% [markdown]
# NCCL has no such algorithm. What would it gain? Each rank still sends 2(k-1) messages, so it saves
# time spent waiting for messages in flight, but none of the cost of issuing them. And half of a number that grows with k
# still grows with k. For large jobs NCCL has a tree, whose hops grow with the logarithm of the number of machines.
#
# ## Recap
#
# | | First step | Then | Last step | Steps | Transfers | Bytes sent by a rank |
# |:--|:--|:--|:--|:-:|:-:|:-:|
# | AllGather | `copy_send` | `recv_copy_send` | `recv` | k | k-1 | (k-1)N/k |
# | ReduceScatter | `send` | `recv_reduce_send` | `recv_reduce_copy` | k | k-1 | (k-1)N/k |
# | AllReduce | `send` | `recv_reduce_send`, one `recv_reduce_copy_send`, `recv_copy_send` | `recv` | 2k-1 | 2(k-1) | 2(k-1)N/k |
#
# - AllReduce is a ReduceScatter and an AllGather that share a step. Steps and transfers are counted for one loop.
# - Every link is busy all the time, and no rank sends as much as 2N bytes, however large the ring.
# - The α term, 2(k-1)α, is the price. It dominates when N is less than kαB.
#
# ## Questions you can now answer
#
# <details><summary>Where does a ring keep its partial sums?</summary>
#
# Only in the FIFOs: `recv_reduce_send` passes each one straight on, and your output receives finished values alone.
# ([Asked on GitHub](https://github.com/NVIDIA/nccl/issues/390).)
#
# </details>
#
# <details><summary>NCCL's buffer is 4 MiB. Is my tensor reduced 4 MiB at a time?</summary>
#
# No, that is the size of one FIFO. A loop of Ring AllReduce covers a chunk for every rank, up to k × 2 MiB.
# ([Asked on GitHub](https://github.com/NVIDIA/nccl/issues/391).)
#
# </details>
#
# <details><summary>Where in the output does ReduceScatter put my result?</summary>
#
# At the start, because the output is only one block long. Our pictures merely draw it under the input block that it sums.
# ([Asked on GitHub](https://github.com/NVIDIA/nccl/issues/1200).)
#
# </details>
#
# <details><summary>When does a tree beat the ring?</summary>
#
# When the α term dominates, with many machines or small buffers. The ring's latency grows in proportion to its length, but
# it makes the better use of bandwidth. ([Asked on GitHub](https://github.com/NVIDIA/nccl/issues/790).)
#
# </details>
#
# ## Read on
#
# - Chapter 10 turns to the algorithms whose loops overlap: Tree AllReduce, Broadcast and Reduce. Chapter 14 asks what
#   the ring's order of additions does to the bits of the sum.
# - Section V-E of [the paper](https://arxiv.org/abs/2507.04786): its Tables V to VII are the three step tables.
# - `all_gather.h`, `reduce_scatter.h` and `all_reduce.h` in [NCCL's `src/device`](https://github.com/NVIDIA/nccl/tree/master/src/device).
#   You will recognise your own code.

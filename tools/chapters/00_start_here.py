# %% [markdown]
# # 00 · Start here
#
# Your model needs eight days to train on one GPU. You are lent a machine with eight GPUs, and you would like the result tomorrow.
#
# Dividing the work is easy: each GPU takes an eighth of the data. But you want *one* model at the end, so the GPUs have to keep telling each other what they have learnt, often gigabytes of it, several times a second. When that conversation goes well, nobody notices it. When it goes badly, some very expensive hardware sits waiting.
#
# This course is about that conversation, and about **NCCL** (say "nickel"), the library that conducts it. You need Python, a little NumPy and the computer in front of you. You do not need a GPU.
#
# By the end you can
#
# - run an AllReduce, the operation at the heart of training, on eight simulated GPUs;
# - explain why training averages gradients, and show what happens if it doesn't;
# - estimate how long that takes, from two numbers that describe the wires;
# - write a small program that runs on every GPU at once.
#
# *About 45 minutes. Builds on no other chapter. Follows section I of Hu et al., [Demystifying NCCL](https://arxiv.org/abs/2507.04786) (arXiv 2507.04786).*
#
# Click on the cell below and press **Shift+Enter** to run it, then carry on down the page in the same way. If things ever get into a muddle, choose *Kernel ▸ Restart Kernel and Run All Cells*.

# %%
import numpy as np

import ncclmini as nm
from ncclmini.analysis.measurements import sweep
from ncclmini.course import check, hint, progress
from ncclmini.units import KiB, format_size, format_time
from ncclmini.viz.explorer import Slider, explore
from ncclmini.viz.first_clock import clock_chart
from ncclmini.viz.replicas import training_frames
from ncclmini.viz.ring import ring_frames
from ncclmini.viz.stepper import Stepper
from ncclmini.viz.table import Table

# %% [markdown]
# ## Your first cluster
#
# Let us get the eight GPUs straight away.

# %%
cluster = nm.Cluster.ideal(8)
cluster

# %% [markdown]
# They come from `ncclmini`, the small simulator that goes with this course; α and B describe their wires, and we will come back to them. Each GPU has its own memory and a number from 0 to 7, its **rank**. People say "rank 3" for the GPU itself, and so will we.
#
# An operation in which all the ranks take part is called a **collective**. The most important one is **AllReduce**. Every rank brings an array, its **buffer**, and the buffers are added up place by place. To *reduce* is to combine many values into one; *all* says who gets the result.
#
# > **Predict.** Rank r brings the three numbers `[1, r, 10 ** r]`. What will rank 5 hold afterwards?
#
# You will meet many of these boxes. Settle on an answer before you look further: a wrong guess is the quickest way to find out what you really believed.

# %%
inputs = [np.array([1, rank, 10**rank]) for rank in range(8)]
first = nm.run("all_reduce", inputs, cluster)

print(first)
Table(["Rank", "Before", "After"], [[r, inputs[r].tolist(), first.outputs[r].tolist()] for r in range(8)])

# %% [markdown]
# Rank 5 holds what everybody holds. The 8 counts the ranks, 28 is 0 + 1 + … + 7, and each digit of 11111111 came from a different GPU. (*Ring* and *Simple* in the first line name the method that was used. Each gets a chapter.)
#
# You have just run eight GPUs on a laptop, and two things about that deserve a second look.
#
# **The data is real.** The simulator did not call `np.sum` and hand out copies. The bytes of your arrays travelled from rank to rank in messages and were added up on the way, in the order that NCCL uses. When you write such an algorithm yourself, a mistake will give you wrong numbers, just as it would on hardware.
#
# **The time is virtual.** The 14 µs (microseconds, millionths of a second) were read from a clock that the simulator advances by the cost of each message. Your laptop took far longer, but the clock shows the same on every computer, on every run. We call such numbers *simulated*, to keep them apart from those *measured* on real machines or *quoted* from a document.
#
# ### Exercise 1: An AllReduce by hand
#
# Three ranks hold `[2, 1]`, `[10, 30]` and `[400, 500]`. What does rank 2 hold after an AllReduce? Replace the `...` with a list and run the cell. One line.
#
# `check` replies with *Not started*, *Not yet* or *Passed*. Do try a wrong answer first, to see what it tells you. You have as many tries as you like, and no later cell depends on your answer.

# %%
rank_2_holds = [412, 531]  ### SOLUTION
check("first_sum", rank_2_holds)

# %% [markdown]
# Every exercise has two or three hints, each giving away more than the last. After those, there are the [worked solutions](solutions/00_start_here.ipynb).

# %%
hint("first_sum")

# %% [markdown]
# ## Eight copies of one model
#
# Why should training care about adding arrays? The smallest model there is will show us: a straight line. It has two adjustable numbers, or **weights**: a slope and an intercept.
#
# Training takes a **batch** of examples and works out the **gradient**, which says for each weight how the model's error changes as that weight grows. Then it moves every weight a little in the opposite direction. That is one training step. A language model learns in much the same way, with billions of weights in place of two.

# %%
random = np.random.default_rng(4)
x = random.uniform(-1, 1, size=(8, 4))  # 32 examples: a row of 4 for each rank
y = 2 * x + 1 + random.normal(scale=0.8, size=(8, 4))  # a line, plus noise


def gradient(weights, x, y):
    """The gradient of the mean squared error on the examples (x, y)."""
    slope, intercept = weights
    error = slope * x + intercept - y
    return 2 * np.array([np.mean(error * x), np.mean(error)])


# %% [markdown]
# In **data-parallel** training, every rank keeps a full copy of the model, a **replica**, and works on its own share of the examples. Let us first try it without any communication.
#
# > **Predict.** All eight replicas start from the same weights and run the same code, on examples drawn from the same line. After 20 steps, will their slopes agree to within 1%, to within 10%, or not even that?


# %%
def train(x, y, exchange):
    """Take 20 steps, with one replica for each row of examples. Return all the weights at every step."""
    history = [np.zeros((len(x), 2))]
    for _ in range(20):
        replicas = history[-1]
        gradients = [gradient(replicas[rank], x[rank], y[rank]) for rank in range(len(x))]
        history.append(replicas - 0.2 * np.array(exchange(gradients)))
    return np.array(history)


def keep_your_own(gradients):
    return gradients


alone = train(x, y, keep_your_own)
print("slopes:", alone[-1, :, 0].round(2))

# %% [markdown]
# Not even that. Different examples give different gradients, so the replicas part company at the very first step. We have paid for eight GPUs and got eight models, each of which has seen only an eighth of the data.
#
# So let them talk. Before each step, an AllReduce with `op="avg"` replaces every rank's gradient by the average of all eight. For comparison, we also train one model on all 32 examples as one big batch.
#
# > **Predict.** Will the eight replicas now agree with each other? And will they be worse than the big-batch model, about as good, or the very same model?


# %%
def average(gradients):
    return nm.run("all_reduce", gradients, cluster, op="avg").outputs


averaged = train(x, y, average)
big_batch = train(x.reshape(1, 32), y.reshape(1, 32), keep_your_own)[:, 0]

print("slopes:         ", averaged[-1, :, 0].round(4))
print("big-batch slope:", big_batch[-1, :1].round(4))
print("equal to 12 decimal places, at every step:", np.abs(averaged - big_batch[:, None]).max() < 1e-12)

# %% [markdown]
# The very same model. Watch it happen in your first **widget**: press ▶ to play, or drag the slider. When do the lines on the left begin to disagree? (If you see a picture without buttons, you are looking at a saved still. Run the cell to bring it to life.)

# %%
Stepper(training_frames(x, y, alone, averaged, big_batch), interval_ms=350)

# %% [markdown]
# The reason fits in one line. The gradient of a batch is the mean of the gradients of its examples, and if the batches are all the same size, the mean of their means is the mean of everything. With k ranks, where rank r has the gradient $g_r$:
#
# $$g_\text{big batch} = \frac{g_0 + g_1 + \dots + g_{k-1}}{k}$$
#
# Every replica takes this same step from the same place, so they stay identical without ever exchanging their weights. The price is an AllReduce over as many numbers as the model has weights, *at every step*.
#
# > **A common belief.** "An averaging AllReduce adds everything up and then divides by k." For integers it does. For floating-point numbers NCCL multiplies each input by 1/k first and then adds (`hostToDevRedOp` in `src/enqueue.cc`). Here that affects only the rounding; with 16-bit numbers it can decide whether the sum overflows.
#
# ### Exercise 2: Measure the drift
#
# Replicas that quietly drift apart are a classic training bug, so it pays to have a detector. Given a list with one array of weights for each rank, return a single number: the largest difference between any two ranks' copies of the *same* weight. For `[1, 50]` and `[3, 51]` that is 2. Leave the inputs unchanged. About two lines.


# %%
def replica_gap(replicas):
    """The largest difference between two ranks' copies of the same weight."""
    ### BEGIN SOLUTION
    table = np.array(replicas)
    return (table.max(axis=0) - table.min(axis=0)).max()
    ### END SOLUTION


check("replica_gap", replica_gap)

# %% [markdown]
# ## A look inside
#
# How do the numbers get from everybody to everybody? The obvious plan is for each rank to send its whole buffer to each of the seven others. The simulator keeps a record of every message, the **trace**, so we can see whether that is what happened.
#
# > **Predict.** Each of eight ranks has a buffer of 80 KiB (a KiB is 1,024 bytes; a MiB is 1,024 KiB, and a GiB 1,024 MiB). The obvious plan has each send 7 × 80 = 560 KiB. Does the busiest rank really send that much, half as much, or a quarter?

# %%
buffers = [np.ones(80 * KiB // 4, np.float32) for rank in range(8)]  # a float32 takes 4 bytes
traced = nm.run("all_reduce", buffers, cluster)

print("sent by each rank:", ", ".join(format_size(traced.trace.bytes_sent(rank)) for rank in range(8)))
traced

# %% [markdown]
# A quarter: 140 KiB, and nobody is busier than anybody else. Each bar in the timeline is a message. Count along a row and you will find 14, each carrying one eighth of the buffer, a **chunk**. All eight ranks are sending all the time.
#
# The trick is to stand the ranks in a **ring**, where each talks only to the next. Here it is with four ranks, to keep the picture small. Step through it and follow chunk 0 with your eye. Each coloured stripe is one rank's contribution, so a chunk is finished when it has all four. Where does chunk 0 get its last stripe, and what happens to it after that?

# %%
small = nm.run("all_reduce", [np.ones(16, np.float32)] * 4, nm.Cluster.ideal(4))
Stepper(ring_frames(small), still=4, interval_ms=1400)

# %% [markdown]
# Chunk 0 sets out from rank 1 and gathers a contribution at each stop, until it is complete at rank 0. That takes k − 1 hops. It needs k − 1 more to show the result to everybody else. Meanwhile the other chunks do the same from other starting points, which is why no wire is idle.
#
# That is all we need for now. Treat the ring as a black box, and don't worry about names like `recv_reduce_send`: you will build those in [chapter 08](08_primitives.ipynb), and write the ring yourself in [chapter 09](09_ring_algorithms.ipynb).
#
# ## What the clock counts
#
# On our ideal cluster a message costs a fixed time **α** (alpha), however small it is, plus its size divided by the **bandwidth B**, the number of bytes that a wire carries each second in one direction. For a buffer of N bytes, each rank sends 2(k − 1) messages of N/k bytes, one after another:
#
# $$T = 2(k-1)\left(\alpha + \frac{N}{kB}\right)$$
#
# With k = 8, α = 1 µs and next to no data, that gives the 14 µs of your first run. The chart below draws this formula as a line and the simulator's results as dots. The diamonds were measured on a real machine with eight H100 GPUs and published by NVIDIA ([sources](../data/README.md)).
#
# > **Predict.** If you buy wires with four times the bandwidth, which part of the line moves: the left, the right, or all of it?
#
# Try it. Then see how close to the real machine you can get with the two sliders.

# %%
measured = sweep("h100x8-dgxc-all_reduce")

explore(
    lambda alpha, bandwidth: clock_chart(nm.Cluster.ideal(8, alpha, bandwidth), measured),
    alpha=Slider([0.25, 0.5, 1, 1.25, 2, 5, 10], start=1, label="Cost of a message α", show=format_time),
    bandwidth=Slider([25, 50, 100, 200, 400, 800], start=100, label="Bandwidth B", show="{} GB/s".format),
)

# %% [markdown]
# More bandwidth lowers the right-hand part and leaves the left almost where it was. Small buffers pay for the *number* of messages, and large ones for the *bytes*. Much of NCCL's design comes from having to be good at both.
#
# With α = 1.25 µs and B = 400 GB/s, the line passes close to the diamonds over a millionfold range of sizes. Enjoy that, but stay suspicious: a curve that fits does not prove that the machine used a ring. NCCL has several algorithms, and picks one for each call.
#
# ### Exercise 3: A billion weights
#
# A model has 10⁹ weights, and its gradient takes 4 bytes for each. By the formula, how many **milliseconds** does one AllReduce of that gradient take on eight ranks, with α = 1 µs and B = 100 GB/s? A GB is 10⁹ bytes. One line, to within 2%.

# %%
milliseconds = 14 * (1e-6 + 4e9 / 8 / 100e9) * 1000  ### SOLUTION
check("billion_weights_ms", milliseconds)

# %% [markdown]
# ## The view from one rank
#
# `nm.run` lets you look down on all the GPUs at once. Real programs have no such view. Usually the same script is started once for each GPU, and each copy knows only its own data and its **communicator**, `comm`: its handle on the group, which tells it its rank.
#
# `Simulation.launch` works that way. It runs your function on every rank and collects what each returns. `comm.all_reduce(send, receive)` takes the array to contribute, and another of the same size and type for the result.
#
# > **Predict.** Each rank contributes its own number, and looks at `total` twice. What will it see each time?


# %%
async def program(comm):
    mine, total = np.array([float(comm.rank)]), np.zeros(1)
    comm.all_reduce(mine, total)
    first_look = total[0]
    await comm.synchronize()
    return comm.rank, first_look, total[0], comm.time_us


Table(["Rank", "First look", "Second look", "Clock (µs, simulated)"], nm.Simulation(cluster).launch(program))

# %% [markdown]
# At the first look, nothing has happened. As in real NCCL, the call only puts the work on the GPU's to-do list and returns. `await comm.synchronize()` means "pause me until my GPU has finished", and `async def` is how Python marks a function that may pause. That is all you need to know about either word for now.
#
# There is one rule to respect: **every rank must make the call**. If one stays away, the others wait for it for ever. The simulator is kinder than real life here, and tells you who is waiting for whom.
#
# ### Exercise 4: Skip together
#
# Now and then a calculation overflows, and one rank's gradient contains `inf` or `nan` ("not a number"). The remedy is to skip that step, but all the ranks must skip it, or the replicas drift apart. Return `True` on every rank if *any* rank's gradient has such a value, and `False` on every rank otherwise. `np.isfinite` will help.
#
# Budget: exactly one AllReduce, of one number. Leave `gradient` unchanged. About five lines.


# %%
async def skip_together(comm, gradient):
    """Whether any rank's gradient contains inf or nan."""
    ### BEGIN SOLUTION
    bad_here = not np.isfinite(gradient).all()
    bad_ranks = np.zeros(1)
    comm.all_reduce(np.array([float(bad_here)]), bad_ranks)
    await comm.synchronize()
    return bad_ranks[0] > 0
    ### END SOLUTION


check("skip_together", skip_together)

# %% [markdown]
# ### Exercise 5: Unequal batches
#
# This one is meant to make you think. Our one-line proof had a condition: batches of the same size. Real data is not so tidy. Sentences differ in length, and at the end of the data set some ranks run short. Averaging then gives the wrong gradient, and nothing warns you.
#
# Each rank knows only `count`, the number of examples in its own batch, and `gradient`, the mean of their gradients as a flat array. Return, on every rank, the gradient that one big batch of everybody's examples would give. Some ranks, though never all, may have no examples: their `count` is 0 and their `gradient` is full of `nan`.
#
# Budget: exactly one AllReduce, on a buffer at most one number longer than the gradient. Leave `gradient` unchanged. About six lines.


# %%
async def unequal_batches(comm, gradient, count):
    """The mean gradient over all the examples of all the ranks."""
    ### BEGIN SOLUTION
    share = count * gradient if count else np.zeros_like(gradient)
    mine = np.append(share, count)  # the count rides along, saving a second AllReduce
    total = np.zeros_like(mine)
    comm.all_reduce(mine, total)
    await comm.synchronize()
    return total[:-1] / total[-1]
    ### END SOLUTION


check("unequal_batches", unequal_batches)

# %% [markdown]
# ## NCCL, the paper, and the road ahead
#
# NCCL is the NVIDIA Collective Communications Library. It does for GPUs what the collectives of MPI, the Message Passing Interface, have long done for supercomputers, using whatever wires it finds inside a machine and between machines. If you have trained on several NVIDIA GPUs with PyTorch, you have very probably used it.
#
# How to *call* NCCL is well documented. What it does next is much less so: how it arranges the GPUs, chooses an algorithm and cuts up your buffer. Yet those decisions are what you need to understand when a job is slow or stuck. Hu and colleagues studied version 2.19.1 and wrote down what they found, and their paper is our map. Our simulator follows the later version 2.28.9. Where the paper and NCCL's source differ, a note gives you both.
#
# | Stage | Chapters | The question |
# |---|---|---|
# | The ground | [01 Wires](01_wires.ipynb), [02 Collectives and their cost](02_collectives.ipynb) | What joins two GPUs, and what does it cost to use? |
# | One call | 03 The API, 04 Channels, [05 Protocols](05_protocols.ipynb) | How is the work shared out, and how does a GPU know that data has arrived? |
# | The journey | 06 Inside a node, 07 Between nodes | Which way do the bytes go? |
# | The algorithms | [08 Primitives](08_primitives.ipynb), [09 Rings](09_ring_algorithms.ipynb), 10 Pipelines | Can you write NCCL's algorithms yourself? |
# | In practice | 14 Different bits, 15 Hangs | Why did my sum change, and why is my job stuck? |
#
# The chapters are best taken in order, but each runs on its own, and one without a link may not be in your copy. `progress()` lists those that are, and remembers how you are getting on. It keeps its notes in a small file beside the notebooks; nothing leaves your computer.

# %% tags=["nbval-ignore-output"]
progress()

# %% [markdown]
# ## Recap
#
# - An **AllReduce** adds the ranks' buffers place by place and gives every rank the result.
# - Left alone, replicas drift apart. Averaging the gradients of equal batches makes them the one model that a big batch would give.
# - A ring does the job in 2(k − 1) messages for each rank. Small buffers pay for α, and large ones for bandwidth.
# - Every rank must make the call, and must wait before it reads the result.
# - In `ncclmini` the data is real and the clock is virtual.
#
# ## Questions you can now answer
#
# Each of these was asked in public by somebody using NCCL.
#
# <details><summary>Does every GPU get exactly the same result from an AllReduce?</summary>
#
# Yes. As you saw in the ring, each chunk is summed once and then copied to the others, so even the rounding errors are the same. ([NCCL issue 855](https://github.com/NVIDIA/nccl/issues/855))
#
# </details>
#
# <details><summary>My training hangs while it exchanges gradients. What should I check first?</summary>
#
# Whether all the ranks have the same number of batches. A rank with one batch more starts an AllReduce that nobody else joins. ([PyTorch forum](https://discuss.pytorch.org/t/training-hangs-on-loss-backward-with-ddp-nnodes-2-nproc-per-node-3/220127/2))
#
# </details>
#
# <details><summary>I have one GPU. Can I run several NCCL ranks on it, just to learn?</summary>
#
# No: since version 2.5, NCCL refuses two ranks of a communicator on one GPU. That is a good reason to have a simulator. ([NCCL issue 103](https://github.com/NVIDIA/nccl/issues/103))
#
# </details>
#
# ## Read on
#
# - Next is [chapter 01, Wires](01_wires.ipynb), where you find out what B is on a real machine, and why it is not the number in the brochure.
# - You are ready for section I of [the paper](https://arxiv.org/abs/2507.04786), its introduction.
# - [NCCL's source](https://github.com/NVIDIA/nccl) is public. The ring that you watched is in `src/device/all_reduce.h`.

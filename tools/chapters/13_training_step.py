# %% [markdown]
# # 13 · From collectives to a training step
#
# You have spent a week on your cluster's network, and its AllReduce is now a fifth faster. Yet the training job
# runs just as before.
# What counts is the **training step**, one update of the model's weights, and a collective
# matters only for as long as the step has to wait for it.
#
# By the end you can
#
# - read a step's timeline, and say how much of its communication costs time;
# - choose a bucket size, and work out what sharding a model saves and costs;
# - write a step as a GOAL schedule, for a network simulator to replay;
# - divide a large model among 256 GPUs (optional).
#
# The **core** takes about 60 minutes, and the optional part another 40. Builds on chapters [03](03_api.ipynb) and [09](09_ring_algorithms.ipynb). Follows section VI of Hu et al., *Demystifying NCCL* (arXiv 2507.04786).

# %%
import numpy as np

import ncclmini as nm
from ncclmini.analysis.training import Transformer, mlp, train_mlp, training_step
from ncclmini.course import check, hint
from ncclmini.formats.goal import LogGOPS, evaluate
from ncclmini.units import MiB, format_size, format_time
from ncclmini.viz.explorer import Choice, Slider, explore
from ncclmini.viz.illustrations.step_costs import bucket_curve, compare_steps
from ncclmini.viz.source import show_source
from ncclmini.viz.streams import stream_timeline
from ncclmini.viz.training_step import step_timeline

# %% [markdown]
# ## Do not wait for the last gradient
#
# A step has two passes. The **forward** pass takes a batch of examples through the model's layers and measures the error. The
# **backward** pass goes through them in reverse, at about twice the cost, and yields each layer's gradient. In chapter 00's
# data parallelism, every rank has the whole model and its own examples, and an AllReduce adds up the gradients.
#
# But the last layer's gradient is ready long before the first layer's. So PyTorch's **DDP** (DistributedDataParallel) sends it
# off at once, on a second **stream**, a queue of GPU work that runs beside the first. Let us train a four-layer network that way.
#
# > **Predict.** Three ranks share 50 examples, and sum one layer's gradient while they compute the next. After 40 steps in
# 64-bit floats, will their weights match a single GPU's to about 7 decimal places, 14, or only 2?

# %%
random = np.random.default_rng(0)
x = random.uniform(-2, 2, size=(50, 2))
y = np.sin(x[:, :1] + x[:, 1:])
weights = [random.normal(scale=0.3, size=shape) for shape in [(2, 16), (16, 16), (16, 16), (16, 1)]]

alone = train_mlp(weights, x, y, nm.Cluster.ideal(1), steps=40, rate=0.05)
shared = train_mlp(weights, x, y, nm.Cluster.ideal(3, alpha_us=7), steps=40, rate=0.05)

gap = max(np.abs(a - b).max() for a, b in zip(alone.replicas[0], shared.replicas[0], strict=True))
print(f"The error fell from {shared.losses[0]:.2f} to {shared.losses[-1]:.2f}.")
print(f"Largest difference between the weights: {gap:.14f}")
stream_timeline(shared.trace, "The last of 40 steps")

# %% [markdown]
# Only the order of the additions has changed, so the runs differ only by rounding. Three of
# the four AllReduces run under the backward pass and cost nothing. The fourth has nothing left to hide behind. The time that
# calls add to a step is its **exposed communication**, and it is the only part that a faster network can win back.
#
# In the program, `network.wait_for` keeps a call from reading gradients that are not yet there.

# %%
show_source(mlp.Replica.step)

# %% [markdown]
# ## Buckets
#
# A real model has hundreds of gradients, and every call has a fixed cost. So DDP packs them, in the order in which they become ready,
# into **buckets**, and makes one call for each bucket. Its setting `bucket_cap_mb` is the limit, 25 MiB by default. A gradient is
# never split: it goes in whole, and *then* the bucket closes if it has reached or passed the limit. The first bucket has a limit of
# only 1 MiB, to put the network to work early.
#
# ### Exercise 1: Fill the buckets
#
# Given the gradients' sizes and the limit, both in MiB, return the list of the buckets' sizes. Anything left at the end
# goes as a last bucket. About seven lines. Stuck? Try `hint("bucket_sizes")`.


# %%
def bucket_sizes(sizes, limit):
    ### BEGIN SOLUTION
    closed, filled = [], 0
    for size in sizes:
        filled += size
        if filled >= (limit if closed else 1):
            closed.append(filled)
            filled = 0
    return [*closed, filled] if filled else closed
    ### END SOLUTION


check("bucket_sizes", bucket_sizes)

# %% [markdown]
# Larger models we can only time. A **transformer** reads sequences of **tokens**, or pieces of words,
# and holds each token as `width` numbers. Each layer has an **attention** block, in which tokens look at one another, and an **MLP**, two
# matrices that treat each token alone. Together they have 12 × width² weights, or **parameters**. Two more matrices, one at each end of the model,
# have a row for each of the 32,000 tokens in its **vocabulary**.
#
# A token costs about six **FLOPs** (floating-point operations) for each parameter: two forwards and four backwards. `training_step`
# counts them, assumes that a GPU sustains 400 trillion a second (`tflops=400`), and asks `nm.predict` how long each call takes. We
# begin on 64 H100s, with two sequences each and a huge bucket limit.

# %%
cluster = nm.Cluster.preset("dgx-h100", nodes=8)
small = Transformer(layers=24, width=1024, heads=16, sequence=1024)
print(
    f"{small.parameters / 1e6:.0f} million parameters, {format_size(2 * small.parameters)} of 16-bit gradients"
)
step_timeline(training_step(small, cluster, batch=2, bucket="1 GiB"), memory=False)

# %% [markdown]
# All the GPUs do the same, so we draw one. The first gradient is a vocabulary matrix's, and all its 62.5 MiB go into the "1 MiB" bucket.
# The rest share the second, for which the GPU waits a quarter of the step.
#
# > **Predict.** With smaller buckets, the calls start sooner. Go down from 1 GiB to 1 MiB: does the step keep getting
# > shorter, turn round, or level off?

# %%
sizes = [MiB * 2**power for power in range(11)]


def draw_step(bucket):
    step = training_step(small, cluster, batch=2, bucket=bucket)
    return step_timeline(step, f"Buckets of {format_size(bucket)}", until_us=28_000, memory=False)


explore(draw_step, bucket=Slider(sizes, 1024 * MiB, label="Bucket size", show=format_size))

# %% [markdown]
# Slide left until the gaps between the calls close. Then compare all eleven sizes.

# %%
steps = {size: training_step(small, cluster, batch=2, bucket=size) for size in sizes}
bucket_curve(steps)

# %% [markdown]
# Follow the dashed line leftwards. The bytes are always the same, but every call pays its fixed cost again, until the calls outlast the backward pass and a queue forms.
# On the right they are cheapest, but start too late. So **the best bucket size is in the middle**. (Gradients are never split, so two limits can give equally many calls: hence the flat stretches.)
#
# ### Exercise 2: When does the step end?
#
# Bucket i is complete at time `ready[i]`, and its call takes `calls[i]`. The calls share a stream, so they run one at a time, in order.
# Return the time at which the last one ends. About four lines.


# %%
def last_call_ends(ready, calls):
    ### BEGIN SOLUTION
    free = 0
    for complete, duration in zip(ready, calls, strict=True):
        free = max(free, complete) + duration
    return free
    ### END SOLUTION


check("last_call_ends", last_call_ends)

# %% [markdown]
# For n equal buckets we can do it by hand. Let the backward pass take C, let moving all the bytes take M, and let a call cost α on top. If the network keeps
# up, only the last call is exposed. If it does not, it works without a break from the moment that the first bucket is ready. From the start of the backward pass,
#
# $$T = \max\left(\underbrace{C + \frac{M}{n} + \alpha}_{\text{it keeps up}},\ \underbrace{\frac{C}{n} + M + n\alpha}_{\text{it falls behind}}\right)$$
#
# We take α and M from the straight line through two of `nm.predict`'s times.
#
# > **Predict.** More sequences on each GPU make C larger, and leave M and α alone. Which will then hurt less: buckets that are too small, or too large?

# %%
short, long = (nm.predict("all_reduce", size * MiB, cluster, dtype="float16").time_us for size in (8, 512))
per_mib = (long - short) / (512 - 8)
alpha, M = short - 8 * per_mib, 2 * small.parameters / MiB * per_mib
print(f"α = {format_time(alpha)} and M = {format_time(M)} (simulated)")


def formula(step):
    forward, C = step.compute_us / 3, step.compute_us * 2 / 3
    n = sum(kernel.call is not None for kernel in step.kernels)
    return forward + max(C + M / n + alpha, C / n + M + n * alpha)


def draw_curve(batch):
    steps = {size: training_step(small, cluster, batch=batch, bucket=size) for size in sizes}
    return bucket_curve(steps, [formula(step) for step in steps.values()])


explore(draw_curve, batch=Slider([1, 2, 4, 8], 2, label="Sequences per GPU"))

# %% [markdown]
# The formula has the right shape, though real buckets are unequal. With eight sequences the backward pass hides almost anything, and the left of the curve goes flat.
# This is chapter 02's pipelined broadcast in another guise: more pieces overlap better, and each pays α. The best n depends on C, M and α, so no default suits every job.
#
# > **A common belief.** Overlapped communication is free, and our timelines assume so. But NCCL's work is a kernel too, with one block of threads for each
# > channel (`src/enqueue.cc`), and those blocks take processors away from your arithmetic. A real backward pass can run slower while a call is under way.
#
# ## When the model does not fit
#
# Each parameter needs 2 bytes for itself and 2 for its gradient. The **optimiser**, the rule that turns gradients into updates, commonly keeps 12 more:
# a 32-bit copy and two running averages. At 16 bytes each, five billion parameters fill an H100's 80 GB. And the forward pass must also save its
# intermediate results, the **activations**, for the backward pass.
#
# Yet under DDP, all k ranks store the same numbers and make the same update. An AllReduce is a ReduceScatter followed by an AllGather. Stop half way, and
# each rank has the summed gradient for a k-th of the parameters, its **shard**. Let it update only those, and gather the new *weights*. This is
# **ZeRO**, in three strengths:
#
# | | A rank keeps only its shard of | Calls in a step |
# |:--|:--|:--|
# | DDP | nothing | AllReduce the gradients |
# | ZeRO 1 | the optimiser's state | ReduceScatter the gradients, and AllGather the weights |
# | ZeRO 2 | the gradients too | as ZeRO 1, with ReduceScatters in every backward pass |
# | ZeRO 3, or **FSDP** (fully sharded data parallel) | the weights too | AllGather a layer's weights whenever a pass needs them, and drop them afterwards. ReduceScatter its gradients |
#
# ### Exercise 3: The bill for sharding
#
# Ten billion parameters are trained on 16 GPUs. Leaving out activations and gathered layers, how many GB (10⁹ bytes) does a GPU hold under ZeRO 1, and under FSDP? And
# how many GB does it send in one step of FSDP, using rings? Three lines, each right to 1%.

# %%
bill = {}
bill["zero1_gb"] = 10 * (2 + 2 + 12 / 16)  ### SOLUTION
bill["fsdp_gb"] = 10 * 16 / 16  ### SOLUTION
bill["fsdp_sent_gb"] = 3 * 20 * 15 / 16  ### SOLUTION
check("sharding_bill", bill)

# %% [markdown]
# > **Predict.** Take a model of 6.7 billion parameters, on our 64 GPUs. FSDP sends more than DDP does, and cannot start a layer before its weights have
# > come. Will its step be longer by about 20%, 2% or 50%?

# %%
medium = Transformer(layers=32, width=4096, heads=32)
by_sharding = {
    name: training_step(medium, cluster, sharding=name) for name in ("ddp", "zero1", "zero2", "fsdp")
}
compare_steps("Sharding", by_sharding)

# %% [markdown]
# DDP's time is only a yardstick, since it does not fit. FSDP nearly matches it in a tenth of the memory. ZeRO 1 and 2 send less and yet take longer,
# because our versions gather the new weights at the end, with nothing to hide behind. FSDP **prefetches**: while one layer computes, it gathers the next.

# %%
step_timeline(by_sharding["fsdp"], "FSDP: the first 9 ms", until_us=9_000)

# %% [markdown]
# > **Predict.** Give each GPU a NIC, or network card, of 200 Gb/s (gigabits). What happens to FSDP's step if you double that speed? And if you halve it?


# %%
def draw_fsdp(nic_gbps, batch):
    wired = nm.Cluster.preset("dgx-h100", nodes=8, nic_gbps=nic_gbps)
    return step_timeline(training_step(medium, wired, sharding="fsdp", batch=batch))


explore(
    draw_fsdp,
    nic_gbps=Slider([50, 100, 200, 400], 200, label="Each NIC", show="{} Gb/s".format),
    batch=Slider([1, 2, 4, 8], 1, label="Sequences per GPU"),
)

# %% [markdown]
# Watch the line marked Time. At 400 Gb/s the calls run for a quarter less, yet the step gains only 1%: they were already hidden. That was your wasted week. At 100 the step nearly doubles, because a layer now
# takes longer to fetch than to use. A larger batch cures that, at a price in memory: computation grows with the number of tokens, and the weights do not.
#
# ## A step as a schedule
#
# Our timeline treats a call as one solid bar. To see two calls meet on a wire, or try an unbuilt network, you need the messages inside.
# The paper's authors built **ATLAHS** for this. It traces a real job and takes each call apart by the algorithms of chapters 09 and 10. Whether an algorithm's loops are pipelined
# decides which pieces may overlap. They report predicted run times within 5% of real ones (quoted: the evidence is in a separate paper).
#
# The pieces are written in **GOAL**, the Group Operation Assembly Language. It has three operations: `send`, `recv`, and `calc`, a computation of so many nanoseconds.
# Line order does not decide what runs first. An operation waits for those that it `requires`, and for its **lane**, which does one thing at a time: lane 0, unless you write `cpu 1`, say.
# A `recv` does not hold its lane while it waits. A `send` ends as soon as the network port takes the message, and the port works on alone.
#
# The **LogGOPS** model prices each message: it takes G to leave for each byte after the first, and then flies for L. Its other letters play no part in our example:
#
# | o, O | g | P | S |
# |:--|:--|:--|:--|
# | a lane's time per message, and per byte | a port's time per message | the number of ranks | larger sends wait for their receiver |
#
# > **Predict.** Below, 1,001 bytes (`1001b`) take 1,000 ns to leave and 500 to fly. When does each rank finish?

# %%
schedule = """
num_ranks 2
rank 0 {
make: calc 2000
post: send 1001b to 1 cpu 1
post requires make
}
rank 1 {
tidy: calc 3000
fetch: recv 1001b from 0 cpu 1
read: calc 400
read requires fetch
}
"""
print("Finishing times in ns:", evaluate(schedule, LogGOPS(L=500, o=0, g=0, G=1)).finish_ns)

# %% [markdown]
# The port takes the message at 2,000 ns, which ends rank 0's work. It arrives at 3,500 ns, and reading it takes 400 more. Rank 1's tidying was free.
#
# ### Exercise 4: Overlap, in GOAL
#
# Two GPUs can do an AllReduce by simply swapping their buckets. Write one rank's step, as a list of the lines between its braces. `buckets` is a list of pairs `(ns, size)`. Each
# bucket takes one `calc` of `ns`, after the bucket before it, and is then sent to `peer` as `size` bytes. The `update` must wait until all gradients, this rank's and the peer's, are there. Keep calcs on
# lane 0 and messages on lane 1, and let nothing wait without need. Define a label before you name it in a `requires`, with one dependency to a line. About ten lines.


# %%
def goal_step(peer, buckets):
    lines = ["update: calc 100"]
    ### BEGIN SOLUTION
    for i, (ns, size) in enumerate(buckets):
        lines.append(f"back{i}: calc {ns}")
        lines.append(f"out{i}: send {size}b to {peer} cpu 1")
        lines.append(f"in{i}: recv {size}b from {peer} cpu 1")
        lines.append(f"out{i} requires back{i}")
        lines.append(f"update requires in{i}")
        if i > 0:
            lines.append(f"back{i} requires back{i - 1}")
    lines.append(f"update requires back{len(buckets) - 1}")
    ### END SOLUTION
    return lines


check("goal_step", goal_step)

# %% [markdown]
# `step.goal()` does the same for any step, down to the last message of each ring. Here are two small jobs, the second with two streams of calls (the optional part explains `tensor`).

# %%
tiny = Transformer(layers=4, width=256, heads=8, sequence=256, vocabulary=512)
eight = nm.Cluster.ideal(8, bandwidth=5)
for name, tensor in [("One stream of calls", 1), ("Two streams", 4)]:
    step = training_step(tiny, eight, tflops=3, bucket="1 MiB", tensor=tensor)
    replayed_us = evaluate(step.goal(), LogGOPS.of(eight)).time_ns / 1000
    print(f"{name}: LogGOPS takes {replayed_us / step.time_us:.2f} times as long as our timeline")

# %% [markdown]
# With one stream the simulations agree, as they should with the same α and B. With two, LogGOPS sees what our bars cannot: messages queue at one
# port. So read our timelines as hopeful.
#
# **That is the end of the core.** Go to the [recap](#Recap), or read on.
#
# ## Optional: three ways to cut a model
#
# So far each GPU has done all the arithmetic for its tokens. Divide that work, and activations must travel, while
# the next computation waits.
#
# ### Across a layer
#
# In **tensor parallelism**, a group of GPUs work on the same tokens, each with a part of every matrix. The group's size is its **degree**. An MLP computes `relu(x @ up) @ down`, where
# the ReLU replaces negative numbers by 0. `up` turns each token into a longer row of **hidden** numbers, and `down` shortens it again.
#
# ### Exercise 5: Cut an MLP
#
# Return this rank's parts of `up` and `down`, a k-th of each. Every rank will compute `relu(x @ my_up) @ my_down` with the whole of `x`, and a single AllReduce of those results must give the
# whole MLP's. The number of hidden numbers is a multiple of k. About two lines.


# %%
def split_mlp(up, down, rank, k):
    ### BEGIN SOLUTION
    return np.split(up, k, axis=1)[rank], np.split(down, k, axis=0)[rank]
    ### END SOLUTION


check("split_mlp", split_mlp)

# %% [markdown]
# Attention can be cut likewise, by its independent **heads**. So a layer makes two AllReduces forwards and two backwards. Each group has its own examples, and the pictures call the number of groups `data`.
#
# > **Predict.** We raise the degree and the batch together, so that a GPU's arithmetic stays the same. A node has eight GPUs. How much of the step will be exposed at degree 8: 10%, 30% or 60%? And at 32?

# %%
by_degree = {
    degree: training_step(medium, cluster, tensor=degree, batch=degree) for degree in (1, 2, 4, 8, 16, 32)
}
compare_steps("Tensor degree", by_degree)

# %% [markdown]
# Each of these calls holds up the next block, and grows with the batch. So even inside a node, on NVLink, nearly a third of the step is exposed. At 32 the group
# spans four nodes, and waits for longer than it works. This is why tensor groups usually stay within a node. Memory rises again because our batch grows, and
# some activations stay whole on every GPU.
#
# ### Between layers
#
# In **pipeline parallelism**, each **stage** of GPUs has a run of consecutive layers, and sends its activations on to the next. To keep all the stages busy, the batch is cut into **micro-batches**. Once
# the pipeline is full, a stage alternates between one forward pass and one backward pass.
#
# > **Predict.** Four stages work on four micro-batches. Even with a perfect network, for what part of the step is a GPU idle? How many micro-batches would bring that under a tenth?

# %%
four_nodes = nm.Cluster.preset("dgx-h100", nodes=4, gpus_per_node=1)
layers_only = Transformer(layers=32, width=4096, heads=32, vocabulary=0)  # no end matrices: equal stages


def draw_pipeline(count):
    step = training_step(layers_only, four_nodes, pipeline=4, micro_batches=count)
    idle = step.bubble_us / (step.bubble_us + step.compute_us)
    return step_timeline(step, f"Four stages: idle for {idle:.0%} even with a perfect network")


explore(draw_pipeline, count=Slider([1, 2, 4, 8, 16, 32], 4, label="Micro-batches"))

# %% [markdown]
# The numbers on the bars are micro-batches. The sends are tiny, which makes this the cut for a slow network. It costs the **bubble**, the wait while the pipeline fills and drains. With p stages and m micro-batches, a GPU works for m turns out of
# m + p - 1. So four micro-batches leave it idle for 3/7 of the step, and under a tenth takes 28.
#
# ### Among experts
#
# A **mixture of experts** has many MLPs in each layer, and sends each token to only a few. In **expert parallelism**, the experts are dealt out among a group of
# GPUs. An all-to-all, in which each rank has a different message for every other, takes the tokens to their experts, and a second brings them home.
#
# > **Predict.** There are 64 experts and 64 GPUs. A larger group means that more tokens leave their node. Is the step fastest with a degree of 1, 8, 16 or 64?

# %%
mixture = Transformer(layers=16, width=2048, heads=16, experts=64, active_experts=2)
by_degree = {degree: training_step(mixture, cluster, expert=degree, batch=4) for degree in (1, 8, 16, 64)}
compare_steps("Expert degree", by_degree)

# %% [markdown]
# With a small degree, each expert has many copies, too many to fit, whose enormous gradients must be summed. With a large one there are few copies or none, but nearly every token crosses the
# network, while the GPU waits. Once more the best is in between. We assume equally popular experts; really the busiest sets the pace.
#
# ### Exercise 6: Lay out a large job
#
# You have 65 billion parameters, 256 H100s and modest NICs of 100 Gb/s. A step must get through 256 sequences, so fewer data-parallel ranks means more micro-batches for each. Choose the tensor and pipeline degrees (1, 2, 4 or 8) and the
# sharding. Budget: 64 GiB on the fullest GPU, and a step within 4% of the best that fits. Three lines.
#
# ZeRO 2 and FSDP repeat calls for every micro-batch, while DDP and ZeRO 1 add the gradients up first. And a deeper pipeline divides the weights but not the activations: its first stage
# has fewer layers, but holds more micro-batches.

# %%
large = Transformer(layers=80, width=8192, heads=64, sequence=4096)
modest = nm.Cluster.preset("dgx-h100", nodes=32, nic_gbps=100)


def draw_layout(**layout):
    micro_batches = layout["tensor"] * layout["pipeline"]
    return step_timeline(training_step(large, modest, micro_batches=micro_batches, **layout))


explore(
    draw_layout,
    tensor=Slider([1, 2, 4, 8], 1, label="Tensor degree"),
    pipeline=Slider([1, 2, 4, 8], 1, label="Pipeline degree"),
    sharding=Choice(["fsdp", "zero2", "zero1", "ddp"], label="Sharding"),
)

# %%
layout = {}
layout["tensor"] = 4  ### SOLUTION
layout["pipeline"] = 4  ### SOLUTION
layout["sharding"] = "zero1"  ### SOLUTION
check("choose_layout", layout)

# %% [markdown]
# <details><summary>Once you have passed: which layout is best, and why?</summary>
#
# ZeRO 1 shards the optimiser's state, and pays only once a step. With it, tensor degree 2 never fits, and 8 exposes too many calls. At 4, four stages are the fewest that fit, and
# eight lengthen the bubble.
#
# </details>
#
# ## Recap
#
# | Parallelism | What travels | Calls | Can it hide behind computation? |
# |:--|:--|:--|:--|
# | DDP | Gradients | AllReduce | Yes, except the last bucket |
# | FSDP | Weights and gradients | Two AllGathers and a ReduceScatter | Yes, if a layer takes longer to use than to fetch |
# | Tensor | Activations | Four AllReduces a layer | Not in its plain form |
# | Pipeline | Activations | Send and Recv | Partly, but there is the bubble |
# | Expert | Tokens | Four all-to-alls a layer | Not in its plain form |
#
# - Only exposed communication costs time. Look at the timeline before you mend the network.
# - Small buckets pay a call's fixed cost too often, and large ones start too late.
# - GOAL describes a job as sends, receives and calcs, to replay on any network.
#
# ## Questions you can now answer
#
# <details><summary>Why are my AllReduces larger than <code>bucket_cap_mb</code>?</summary>
#
# DDP never splits a gradient, so the last one in may overshoot the limit.
# ([Asked on GitHub](https://github.com/pytorch/pytorch/issues/48880).)
#
# </details>
#
# <details><summary>Is 25 MiB a good size for a bucket?</summary>
#
# That depends on a call's fixed cost and on the computation that can hide it. Our 64 GPUs did better with larger ones.
# ([Asked on GitHub](https://github.com/pytorch/pytorch/issues/118421).)
#
# </details>
#
# <details><summary>Can an overlapped AllReduce slow my backward pass down?</summary>
#
# Yes. NCCL's blocks run on the same processors as your kernels, a cost that this chapter's timelines leave out.
# ([Asked on GitHub](https://github.com/NVIDIA/nccl/issues/689).)
#
# </details>
#
# ## Read on
#
# - [Chapter 14](14_different_bits.ipynb) looks into the rounding that we waved away, and [chapter 15](15_hangs.ipynb) into steps that never end.
# - [A training step](../docs/training.md) lists every setting and assumption.
# - Section VI of [the paper](https://arxiv.org/abs/2507.04786), and [the ATLAHS paper](https://arxiv.org/abs/2505.08936).

# %% [markdown]
# # 12 · The tuner and the benchmarks
#
# You now know several ways to do one AllReduce: round a ring or up a tree, with fences or with flags. The wrong one can
# take ten times as long as the right one. Yet your training script names none of them, and NCCL tries none of them out.
# It decides, call by call, with a line of school arithmetic. You will build that line, and learn how far to trust it.
#
# By the end you can
#
# - work out which algorithm and protocol NCCL will pick, and at what sizes it changes its mind;
# - read the table that NCCL's benchmark prints;
# - rerun the paper's benchmark, and say which of its findings our simulator shares;
# - estimate a call's time on your own cluster, and say how wrong the figure may be.
#
# About 90 minutes. Builds on chapters [02](02_collectives.ipynb), [05](05_protocols.ipynb), [09](09_ring_algorithms.ipynb) and [10](10_pipelined.ipynb). Follows sections III-D and V-F of Hu et al., *Demystifying NCCL* (arXiv 2507.04786).

# %%
from functools import cache

import numpy as np

import ncclmini as nm
from ncclmini import cli
from ncclmini.analysis.measurements import sweep
from ncclmini.course import check, hint
from ncclmini.course.props.scorecards import (
    error_table,
    measured_calls,
    race_table,
    real_picks_table,
    slowdown_table,
)
from ncclmini.planning.costs import CostModel
from ncclmini.units import GiB, KiB, MiB, format_size
from ncclmini.viz.explorer import Choice, Slider, explore
from ncclmini.viz.illustrations.benchmark_curves import (
    beside_measurement,
    estimate_scatter,
    forecast,
    protocol_race,
)
from ncclmini.viz.illustrations.tuner_choices import estimate_curves, winner_map
from ncclmini.viz.source import show_source

# %% [markdown]
# ## Two numbers for each candidate
#
# The part of NCCL that decides is the **tuner**. Each pair of an algorithm and a protocol, such as Ring/LL, is a
# **candidate**. When a communicator is made, the tuner fills a table with two numbers for every candidate of every
# collective. The **latency** is the time of a call with next to no data: here the word covers the whole call, and not one
# hop. The **bandwidth** is the rate at which a huge call gets through its buffer. For a call of N bytes,
#
# $$\text{estimate} = \text{latency} + \frac{N}{\text{bandwidth}},$$
#
# and the lowest estimate wins. Our machine is the paper's: Alps, whose nodes hold four GH200s each.
#
# > **Predict.** We AllReduce 4 MiB on 16 nodes. Will the winner have the lowest latency, the highest bandwidth, neither or both?


# %%
def alps(nodes):
    return nm.Cluster.preset("gh200", nodes)


nm.plan("all_reduce", 4 * MiB, alps(16)).explain()

# %% [markdown]
# Tree/LL starts soonest and Ring/Simple has the best rate, but 4 MiB is too much for the one and too little for
# the other. The winner is merely decent at both.
#
# Only the sums for Ring/LL and Ring/LL128 are exact. NCCL bends the other lines: it multiplies a tree's bandwidth by 0.4 to 1, according to
# size, and between nodes usually adds 40% to Ring/Simple's latency. Our exercises keep the lines straight.
#
# ### Exercise 1: Be the tuner
#
# `table` maps each candidate's name to `(latency, bandwidth)`, in µs and GB/s. Return the winner's name for `size` bytes. As
# in NCCL's log, a bandwidth of 0 marks a disabled candidate. A tie goes to the earlier entry. If all are disabled,
# return `None`. About three lines.


# %%
def tuner_choice(table, size):
    ### BEGIN SOLUTION
    estimates = {name: latency + size / (1000 * rate) for name, (latency, rate) in table.items() if rate > 0}
    return min(estimates, key=estimates.get, default=None)
    ### END SOLUTION


check("tuner_choice", tuner_choice)

# %% [markdown]
# ## Where the numbers come from
#
# Nothing in the table is timed on your machine. Take Ring/Simple's bandwidth. Each node has four NICs, which NCCL plans at 24 GB/s each, and must send 2(k-1)/k × N bytes through them.
# With k = 64 GPUs, that makes 96 ÷ (126/64) = 48.8 GB/s. Under LL128 a ring keeps 92% of that, and under LL at most half. A tree's busiest node sends 2N, which would give 48 GB/s,
# but NCCL credits this tree with only 78% of it: 37.5.
#
# A latency is a fixed `base`, plus a constant for every hop on the longest path: `inside` within a node, and `between` across the network.
# Here those three are 6.6, 1 and 2.7 µs for Ring/LL, and 6.8, 0.6 and 5 for Tree/LL.
#
# ### Exercise 2: Count the hops
#
# Return the latency of an AllReduce on `nodes` nodes of `per_node` GPUs, k in all. `algorithm` is one of these:
#
# - `"Ring"` makes two laps of k-1 hops. In each lap, NCCL counts `nodes - 1` of them as network hops.
# - `"Tree"` follows a chain through one node's GPUs, climbs log₂(`nodes`) levels of the network, rounded down, and comes all the way back.
#
# About five lines, which should reproduce the table's 183.6 and 50.4 µs.


# %%
def table_latency(algorithm, nodes, per_node, base, inside, between):
    ### BEGIN SOLUTION
    if algorithm == "Ring":
        local_hops, network_hops = nodes * (per_node - 1), nodes - 1
    else:
        local_hops, network_hops = per_node - 1, int(np.log2(nodes))
    return base + 2 * (local_hops * inside + network_hops * between)
    ### END SOLUTION


check("table_latency", table_latency)

# %% [markdown]
# Here is the whole model. Find your two formulas in `latency_us`, and the tree's discounts further down.

# %%
show_source(CostModel)

# %% [markdown]
# A size at which the lead changes hands is a **crossover**.
#
# > **Predict.** The picture opens on 16 nodes. As you add more, which curves will move most? Will Ring take over at a
# > smaller size or a larger one?


# %%
def plans(nodes):
    return [nm.plan("all_reduce", KiB * 4**i, alps(nodes)) for i in range(13)]


explore(lambda nodes: estimate_curves(plans(nodes)), nodes=Slider([1, 2, 4, 16, 64, 256], 16, label="Nodes"))

# %% [markdown]
# Here are the winners alone.

# %%
winner_map({nodes: plans(nodes) for nodes in (1, 2, 4, 16, 64, 256)})

# %% [markdown]
# A ring's latency grows with the number of nodes and a tree's with its logarithm, so from four nodes on, Ring needs ever larger calls to
# profit from its better bandwidth. Two nodes are special: in a tree each sends only N bytes through its NICs, against the ring's 1.75 N. So Tree wins at both ends, and
# Ring only in between, where NCCL discounts a tree most.
#
# > **Paper and NCCL.** The paper says that small calls tend to get LL or LL128 and large ones Simple, and gives no formula.
# > NCCL has no fixed sizes for this (`src/graph/tuning.cc`). On the map, 64 MiB is large for one node and middling for sixteen.
#
# ### Exercise 3: All the crossovers
#
# A **tuner plugin**, a library that NCCL loads, can overrule its choice, and a simple
# one needs only a list of size ranges. From a table as in exercise 1, return a dict that maps each winner to the size at which its range begins, in bytes and
# unrounded. The first begins at 0. Leave out any candidate that never leads outright. Latencies, bandwidths or crossovers may be equal. At least one candidate is enabled.
# About ten lines.


# %%
def winning_ranges(table):
    ### BEGIN SOLUTION
    # Each candidate is a line: its height at size 0, and its slope in µs per byte.
    lines = {name: (latency, 1 / (1000 * rate)) for name, (latency, rate) in table.items() if rate > 0}
    leader = min(lines, key=lines.get)
    starts = {leader: 0}
    while True:
        height, slope = lines[leader]
        overtakers = [((h - height) / (slope - s), s, name) for name, (h, s) in lines.items() if s < slope]
        if not overtakers:
            return starts
        size, _, leader = min(overtakers)
        starts[leader] = size
    ### END SOLUTION


check("winning_ranges", winning_ranges)

# %% [markdown]
# ## Reading a benchmark
#
# NVIDIA's benchmark, **nccl-tests**, makes some
# warm-up calls, times twenty more back to back, and prints their average. Doing so for a series of sizes is a **sweep**.
# The command `ncclmini perf` takes the same flags: `-b` is the first size, `-e` the last, and `-f` the factor between them.

# %%
command = "ncclmini perf all_reduce --cluster gh200 --nodes 1 -b 1K -e 4G -f 4"
status = cli.main(command.split()[1:])  # or type the command in a terminal

# %% [markdown]
# `nGpus` counts one thread's GPUs, and `Ranks` all of them. `size` is N, and `count` is the same in elements. Results come twice: out of place, with separate input and
# output buffers, and in place. Only `time` is observed. As in chapter 02, **algbw** is N divided by the time, and **busbw** multiplies
# an AllReduce's algbw by 2(k-1)/k. On a real machine `#wrong` counts wrong elements, and must be 0.
#
# Read such a table from its ends: the time is flat at the top, and the bandwidths are flat at the bottom. Ignore `Avg bus bandwidth`, which
# mostly reflects the sizes you asked for. No column names the candidate. For that, set
# `NCCL_DEBUG=INFO` and `NCCL_DEBUG_SUBSYS=TUNING`.
#
# ### Exercise 4: Somebody else's benchmark
#
# These rows are from a [measured](../data/README.md) AllReduce on A100s, and the lines that list the GPUs are lost.
#
# ```text
#       size (B)   time (us)   algbw (GB/s)   busbw (GB/s)
#           1024       40.92           0.03           0.05
#          65536       60.01           1.09           2.05
#       67108864      932.60          71.96         134.92
#     8589934592    85129.00         100.90         189.20
# ```
#
# How many GPUs took part? Going by the two ends, what latency (µs) and bandwidth (GB/s) would you enter in a tuner's table? And what
# estimate would they give for 4 MiB, in µs? Get each right to 2%.

# %%
reading = {}
reading["ranks"] = round(2 / (2 - 189.2 / 100.9))  ### SOLUTION
reading["latency_us"] = 40.92  ### SOLUTION
reading["bandwidth"] = 100.9  ### SOLUTION
reading["line_at_4_mib_us"] = 40.92 + 4 * MiB / 100_900  ### SOLUTION
check("read_the_benchmark", reading)

# %% [markdown]
# ## The paper's benchmark
#
# To time a candidate that the tuner would not pick, you leave it no other, with `NCCL_ALGO` and `NCCL_PROTO`. The paper's
# Figure 6 does that for all six, inside one node and on 16. We can rerun it with `nm.predict`, which gives the simulator's
# time without moving any data. That time is not the tuner's estimate: it comes from following chunks through fences,
# FIFOs, proxies and links. (The paper gives no GPU count. We take four a node.)
#
# > **Predict.** Half of LL's bytes are flags, and on one node a 4 GiB ring takes two to three times as long with LL as with Simple. On 16 nodes, will that factor grow, stay or shrink?

# %%
SIZES = [16 * KiB * 4**i for i in range(10)]
PROTOCOLS = ["LL", "LL128", "Simple"]


@cache
def forced(collective, nodes, algo, proto, size):
    return nm.predict(collective, size, alps(nodes), algo=algo, proto=proto)


def panel(nodes, algo="Ring", collective="all_reduce"):
    return protocol_race({p: [forced(collective, nodes, algo, p, size) for size in SIZES] for p in PROTOCOLS})


explore(panel, nodes=Choice([1, 16], label="Nodes"), algo=Choice(["Ring", "Tree"], label="Algorithm"))

# %% [markdown]
# Here are both ends of all four panels.

# %%
race_table(forced, nodes=[1, 16], sizes=[16 * KiB, 4 * GiB])

# %% [markdown]
# On 16 nodes LL loses far more than its half, because the proxy (the CPU thread that drives the NIC) must read every flag before it sends.
#
# | The paper measured | Our simulator |
# |:--|:--|
# | Between nodes, LL and LL128 win below 64 KiB. | Agrees. |
# | Inside a node, LL is best for small calls and Simple for large ones. | Agrees. |
# | Ring beats Tree for large calls. | Agrees, though on 16 nodes only just. |
# | Tree beats Ring for small calls. | Agrees on 16 nodes, but **not inside one**. There the tree is a chain, with as many hops as the ring. NCCL's table favours Ring too. |
# | Inside a node, LL128 is about level with LL when small. | **Disagrees.** Ours takes nearly twice as long as LL, though it still beats Simple. None of our sweeps forces LL128, so we know its costs poorly. |
# | Inside a node, LL128 is 5% behind Simple when large. | Ours is 5 to 20% behind, but **that confirms nothing**: we gave the two one copying rate because of this very finding. |
# | Between nodes, LL and LL128 fall far behind at gigabytes, and LL128 can even trail LL. | Agrees for LL, but **our LL128 stays close to Simple**. |
#
# > **Paper and NCCL.** The authors blame LL128's collapse on its many flags and on stalls, but do not isolate the cause. NCCL expects no
# > collapse: it gives Ring/LL128 92% of Simple's bandwidth (`src/graph/tuning.cc`). Our figure is similar, but rests on that shared rate. Their measurement stands.
#
# Figure 7 repeats the experiment with Ring for the other four collectives, and finds the same trends. Can you find an exception here?

# %%
others = ["all_gather", "reduce_scatter", "broadcast", "reduce"]
explore(panel, collective=Choice(others, label="Collective"), nodes=Choice([1, 16], label="Nodes"))

# %% [markdown]
# <details><summary>After you have looked</summary>
#
# On 16 nodes our small Broadcast and Reduce are fastest under LL128, and *slowest* under LL. NCCL gives LL one channel of 96 threads, and our GPUs
# forward a chunk only when they have all of it, 63 times over. Trust us least here: we time one call, whereas
# nccl-tests' calls overlap along a chain.
#
# </details>
#
# Other people have published sweeps from Alps, with the choice left to NCCL.
# Our costs were fitted to these, so expect a flattering likeness.


# %%
def draw_real(name):
    real = sweep(f"gh200x4-{name}-all_reduce")
    return beside_measurement(real, [nm.predict("all_reduce", n, real.cluster) for n in real.sizes.tolist()])


explore(
    draw_real,
    name=Choice(["1n", "2n-cscs", "4n", "16n"], "4n", label="Nodes", show=lambda name: name.split("n")[0]),
)

# %% [markdown]
# One node is smooth. But across Slingshot, the network of Alps, the measurements have steps and spikes: on four nodes, 1 MiB
# took seven times as long as 2 MiB. No mechanism of ours explains that.
#
# ## How good is the estimate?
#
# We have sweeps from five kinds of machine, and can ask the tuner what it expected of each call that it models. The **error** is the factor between
# the two times: 2 means twice the measured time, or half of it.
#
# > **Predict.** NVIDIA wrote this model for its own hardware. Is the typical error nearer 1.03, 1.3 or 3? Is it worse for small calls or for huge ones?

# %%
calls = measured_calls()
estimate_scatter(calls.sizes, calls.estimated / calls.measured)

# %%
median, tail, worst = np.percentile(calls.errors(calls.estimated), [50, 90, 100])
print(f"Half of the errors exceed {median:.2f}, a tenth exceed {tail:.2f}, and the worst is {worst:.0f}.")

# %% [markdown]
# **NCCL's own estimate is often far off**, and mostly too hopeful. It does best on huge calls, where only the wires matter. (The
# sweeps come from several NCCL versions, and the model from 2.28.9.)
#
# And how good are we? Our simulator has fifteen costs for each machine, such as a fence's time, fitted to these same sweeps. So for this test
# each sweep was predicted with costs fitted to the others. Nine calls in ten stay within the 90th percentile.

# %%
error_table(calls)

# %% [markdown]
# We come closer, but the race is not fair: we designed the simulator with all these sweeps in view. And our worst machine is the paper's own, `gh200`.
#
# ## Does the tuner choose badly, then?
#
# One owner of H100s timed both Ring and NVLS, [chapter 11](11_help_from_the_switch.ipynb)'s algorithm in which the switch adds.

# %%
real_picks_table()

# %% [markdown]
# On two GPUs the estimate for NVLS is wrong by a factor of two, and does no harm: the tuner needs only the *order*. On six it sees a dead heat where
# there is none, and is right by luck.
#
# ### Exercise 5: How wrong may the table be?
#
# Suppose that each candidate's true time lies somewhere between its estimate ÷ e and its estimate × e, independently of
# the others. Return the largest e for which no rival can be faster than the tuner's choice. The arguments are those of exercise 1, and at least two
# candidates are enabled. About three lines.


# %%
def safety_margin(table, size):
    ### BEGIN SOLUTION
    estimates = sorted(latency + size / (1000 * rate) for latency, rate in table.values() if rate > 0)
    return (estimates[1] / estimates[0]) ** 0.5
    ### END SOLUTION


check("safety_margin", safety_margin)

# %% [markdown]
# In our opening table that margin is only 1.13, less than the typical error. So the tuner must sometimes pick a loser. We have no real sweep of all six
# candidates, so the simulator must judge the cost, on the machine that it knows least well.
#
# > **Predict.** At a typical size, how much slower than the best candidate is the tuner's pick? And at its worst size?

# %%
slowdown_table(forced, nodes=[1, 16], sizes=SIZES)

# %% [markdown]
# Typically the tuner loses next to nothing. Its worst slips come near a crossover, where it changes its choice too early or too late. Forcing Tree/LL128 looks about as good on 16 nodes,
# but on one node it can be over twice too slow. Three things protect the tuner.
#
# - **Shared errors cancel.** An overrated link slows every candidate, and the order survives.
# - **Large gaps survive errors.** The disastrous candidates are too far behind to win by mistake.
# - **Close calls are cheap**, provided that both estimates err alike.
#
# What hurts is a large error in one candidate alone, as the spikes on Slingshot may be. So the paper's advice stands: leave the
# choice to NCCL, unless a sweep of your own shows a problem.
#
# ## How long on my cluster?
#
# > **Predict.** You AllReduce 1 GiB on 64 H100s, and then on 100,000. Does the time grow hardly at all, tenfold or a thousandfold? What about an AllGather
# > with 1 GiB of output? The pale lines mark our 90th-percentile error on that machine.


# %%
def my_cluster(machine, gpus, collective, size):
    cluster = nm.Cluster.preset(machine, gpus // nm.Cluster.preset(machine).gpus_per_node)
    error = np.percentile(calls.errors(calls.simulated, machine), 90)
    return forecast({n: nm.predict(collective, n, cluster) for n in SIZES}, size, error)


explore(
    my_cluster,
    machine=Choice(["dgx-a100", "dgx-h100", "dgx-b200", "gh200"], "dgx-h100", label="Machine"),
    collective=Choice(["all_reduce", "all_gather", "reduce_scatter"], label="Collective"),
    gpus=Slider([8, 16, 64, 256, 1024, 4096, 16_384, 100_000], 64, label="GPUs", show="{:,}".format),
    size=Slider(SIZES, GiB, label="Size N", show=format_size),
)

# %% [markdown]
# <details><summary>After you have tried</summary>
#
# The AllReduce's time hardly changes, because a tree's depth grows with the logarithm. With several GPUs in a node, AllGather has only the ring, and
# 99,999 hops take over a tenth of a second however little they carry.
#
# </details>
#
# Our largest sweep has 80 GPUs. Beyond that the pale lines promise nothing: we assume no congestion and no slow GPU, so expect a real cluster to be slower.
# Now [describe your own](../docs/clusters.md). If its time says *uncalibrated*, we have measured nothing like it, and the error is unknown.

# %%
mine = nm.Cluster.preset("dgx-a100", nodes=3, gpus_per_node=4, nic_gbps=100)
nm.predict("all_reduce", GiB, mine)

# %% [markdown]
# ## Recap
#
# - For every call, the tuner takes the candidate with the lowest latency + N / bandwidth. Both numbers come from constants and the wiring.
# - The crossovers move with the cluster. On many nodes, Tree wins all but the largest calls.
# - A sweep shows latency at the top and bandwidth at the bottom.
# - NCCL's estimate is a poor clock. In our simulator it is usually a good judge, since it needs only the order.
# - Our times are usually closer, but no substitute for measuring.
#
# ## Questions you can now answer
#
# <details><summary>Does NCCL choose Ring or Tree once for the whole job?</summary>
#
# No. The table is made once, but each call's size goes into the estimates afresh. ([Asked on GitHub](https://github.com/NVIDIA/nccl/issues/457).)
#
# </details>
#
# <details><summary>Does NCCL take the smallest entry of the table in its log?</summary>
#
# An entry is a latency and a bandwidth, and neither decides alone. A bandwidth of 0 means disabled, not free. ([Asked on GitHub](https://github.com/NVIDIA/nccl/issues/754).)
#
# </details>
#
# <details><summary>Why is Tree slower than Ring for my large messages on five nodes?</summary>
#
# A large call is decided by bytes: a tree's busiest node sends 2N, and a ring's nodes send less. ([Asked on GitHub](https://github.com/NVIDIA/nccl/issues/1368).)
#
# </details>
#
# ## Read on
#
# - Chapter 13 puts these times into a training step.
# - Sections III-D and V-F of [the paper](https://arxiv.org/abs/2507.04786), with Figures 6 and 7.
# - `tuning.cc` in [NCCL's `src/graph`](https://github.com/NVIDIA/nccl/tree/master/src/graph), and [nccl-tests](https://github.com/NVIDIA/nccl-tests).
# - [The command line](../docs/command-line.md) lists the flags of `ncclmini perf`, and [Fidelity](../docs/fidelity.md) our errors.

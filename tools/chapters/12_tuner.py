# %% [markdown]
# # 12 · The tuner and the benchmarks
#
# You now know several ways to do one AllReduce: round a ring or up a tree, with fences or with flags. The wrong one can
# take ten times as long as the right one. Yet your training script names none of them, and NCCL tries none of them out.
# It decides, call by call, with a line of school arithmetic. You will build that line, hold it against
# real machines, and learn how far to trust it.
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
import json
from functools import cache

import numpy as np

import ncclmini as nm
from ncclmini import cli
from ncclmini.analysis.measurements import sweep, sweep_names
from ncclmini.course import check, hint
from ncclmini.datafiles import data_path
from ncclmini.planning.costs import CostModel
from ncclmini.units import GiB, KiB, MiB, format_size, format_time
from ncclmini.viz.explorer import Choice, Slider, explore
from ncclmini.viz.illustrations.benchmark_curves import (
    beside_measurement,
    estimate_scatter,
    forecast,
    protocol_race,
)
from ncclmini.viz.illustrations.tuner_choices import estimate_curves, winner_map
from ncclmini.viz.source import show_source
from ncclmini.viz.table import Table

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
# > **Predict.** We AllReduce 4 MiB on 16 nodes. Will the winner be the candidate with the lowest latency, or the one with
# > the highest bandwidth?


# %%
def alps(nodes):
    return nm.Cluster.preset("gh200", nodes)


nm.plan("all_reduce", 4 * MiB, alps(16)).explain()

# %% [markdown]
# Neither! Tree/LL starts soonest and Ring/Simple has the best rate, but 4 MiB is too much for the one and too little for
# the other. The winner is merely decent at both.
#
# If you check the sums, you will find only Ring/LL and Ring/LL128 exact. NCCL bends the other lines in two ways. It
# multiplies a tree's bandwidth by a factor between 0.4 and 1, looked up by size, and on several nodes it adds 40% to
# Ring/Simple's latency for all but small calls. Our exercises keep the lines straight.
#
# ### Exercise 1: Be the tuner
#
# `table` maps each candidate's name to `(latency, bandwidth)`, in µs and GB/s. Return the winner's name for `size` bytes. As
# in NCCL's log, a bandwidth of 0 marks a disabled candidate. A tie goes to the earlier entry. If all are disabled,
# return `None`: NCCL would fail the call. About three lines.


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
# Nothing in the table is timed on your machine. A bandwidth starts from the planned speed of the routes that NCCL found, and is then
# discounted: a ring keeps 92% of it under LL128, and at most half under LL. A latency is a fixed `base`, plus a constant for every hop
# on the longest path: `inside` for a hop within a node, and `between` for one across the network.
#
# ### Exercise 2: Count the hops
#
# Return the latency of an AllReduce on `nodes` nodes of `per_node` GPUs, k in all. `algorithm` is one of these:
#
# - `"Ring"` makes two laps of k-1 hops. In each lap, NCCL counts `nodes - 1` of them as network hops.
# - `"Tree"` follows a chain through one node's GPUs, climbs log₂(`nodes`) levels of the network, rounded down, and comes all the way back.
#
# About five lines.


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

# %%
show_source(CostModel)

# %% [markdown]
# Folded above is the whole model. Now let us draw its estimates. A size at which the lead changes hands is a **crossover**.
#
# > **Predict.** The picture opens on 16 nodes. As you add more, which curves will move most? Will Ring take over at a
# > smaller size or a larger one?


# %%
def plans(nodes):
    return [nm.plan("all_reduce", KiB * 4**i, alps(nodes)) for i in range(13)]


explore(lambda nodes: estimate_curves(plans(nodes)), nodes=Slider([1, 2, 4, 16, 64, 256], 16, label="Nodes"))

# %% [markdown]
# Here are the winners alone, for every setting of the slider.

# %%
winner_map({nodes: plans(nodes) for nodes in (1, 2, 4, 16, 64, 256)})

# %% [markdown]
# A ring's latency grows with the number of nodes and a tree's with its logarithm, so from four nodes on, Ring needs ever larger calls to
# profit from its better bandwidth. Two nodes are special: a tree then crosses the network only once each way, and
# wins even the largest calls.
#
# > **Paper and NCCL.** The paper says that small calls tend to get LL or LL128 and large ones Simple, and gives no formula.
# > NCCL has no fixed sizes for this (`src/graph/tuning.cc`). On the map, 64 MiB is large for one node and middling for sixteen.
#
# ## Reading a benchmark
#
# To learn what really happens, people run **nccl-tests**, NVIDIA's benchmark. It makes some
# warm-up calls, times twenty more back to back, and prints their average. Doing so for a series of sizes is a **sweep**.
# The command `ncclmini perf` takes the same flags: `-b` is the first size, `-e` the last, and `-f` the factor between them.

# %%
command = "ncclmini perf all_reduce --cluster gh200 --nodes 1 -b 1K -e 4G -f 4"
status = cli.main(command.split()[1:])  # or type the command in a terminal

# %% [markdown]
# `size` is N, and `count` is the same in elements. Everything is then given twice: out of place, with separate input and
# output buffers, and in place. Only `time` is observed. As in chapter 02, **algbw** is N divided by the time, and **busbw** multiplies
# an AllReduce's algbw by 2(k-1)/k. On a real machine `#wrong` counts wrong elements, and must be 0.
#
# Read such a table from its ends: the time is flat at the top, and the bandwidths are flat at the bottom. Ignore `Avg bus bandwidth`, which
# mostly reflects the sizes you asked for. No column names the candidate. For that, set
# `NCCL_DEBUG=INFO` and `NCCL_DEBUG_SUBSYS=TUNING`.
#
# ### Exercise 3: Somebody else's benchmark
#
# These rows are from a [measured](../data/README.md) AllReduce on A100s, and the header is lost.
#
# ```text
#       size (B)   time (us)   algbw (GB/s)   busbw (GB/s)
#           1024       40.92           0.03           0.05
#          65536       60.01           1.09           2.05
#       67108864      932.60          71.96         134.92
#     8589934592    85129.00         100.90         189.20
# ```
#
# How many GPUs took part? What latency and bandwidth would you enter in a tuner's table, going by the two ends? And what
# does that line give for 4 MiB, in µs? Four lines, each right to 2%.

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
# FIFOs, proxies and links. (The paper does not say how many GPUs of each node it used. We take all four.)
#
# > **Predict.** Half of LL's bytes are flags. At 4 GiB, will it take twice as long as Simple, less, or more?

# %%
SIZES = [16 * KiB * 4**i for i in range(10)]
PROTOCOLS = ["LL", "LL128", "Simple"]


@cache
def forced(collective, nodes, algo, proto, size):
    return nm.predict(collective, size, alps(nodes), algo=algo, proto=proto)


def panel(nodes, algo="Ring", collective="all_reduce"):
    return protocol_race({p: [forced(collective, nodes, algo, p, size) for size in SIZES] for p in PROTOCOLS})


explore(panel, nodes=Choice([1, 16], 16, label="Nodes"), algo=Choice(["Ring", "Tree"], label="Algorithm"))

# %% [markdown]
# A log scale hides small differences, so here are both ends of all four panels.


# %%
def race(nodes, size):
    return {
        (a, p): forced("all_reduce", nodes, a, p, size).time_us for a in ("Ring", "Tree") for p in PROTOCOLS
    }


rows = []
for nodes in (1, 16):
    for size in (16 * KiB, 4 * GiB):
        times = race(nodes, size)
        best = min(times.values())
        rows.append(
            [nodes, format_size(size), format_time(best), *(f"{t / best:.2f}" for t in times.values())]
        )
Table(
    ["Nodes", "Size", "Fastest", *map("/".join, times)],
    rows,
    "Simulated AllReduce, as multiples of the fastest",
)

# %% [markdown]
# On 16 nodes LL loses far more than its half, because the proxy (the CPU thread that drives the NIC) must read every flag before it sends.
#
# | The paper measured | Our simulator |
# |:--|:--|
# | Between nodes, LL and LL128 win below 64 KiB. | Agrees. |
# | Inside a node, LL is best for small calls and Simple for large ones. | Agrees. |
# | Ring beats Tree for large calls. | Agrees, though on 16 nodes only just. |
# | Tree beats Ring for small calls. | Agrees on 16 nodes, but **not inside one**. There the tree is a chain, with as many hops as the ring. NCCL's table favours Ring too. |
# | Inside a node, LL128 is about level with LL when small, and 5% behind Simple when large. | **Disagrees**, except for a large Tree: it is further behind. None of our measurements forces LL128, so we know its costs poorly. |
# | Between nodes, LL and LL128 fall far behind at gigabytes, and LL128 can even trail LL. | Agrees for LL, but **LL128 loses far less**, and stays well ahead of LL. |
#
# > **Paper and NCCL.** The authors blame LL128's collapse on its many flags and on stalls, but do not isolate the cause. NCCL expects no
# > collapse: it gives Ring/LL128 92% of Simple's bandwidth (`src/graph/tuning.cc`). Nor does any mechanism of ours produce one. Their measurement stands.
#
# Figure 7 repeats the experiment with Ring for the other four collectives, and finds the same trends. Can you find an exception here?

# %%
others = ["all_gather", "reduce_scatter", "broadcast", "reduce"]
explore(panel, collective=Choice(others, label="Collective"), nodes=Choice([1, 16], label="Nodes"))

# %% [markdown]
# <details><summary>After you have looked</summary>
#
# On 16 nodes our small Broadcast and Reduce are *slowest* under LL. NCCL gives that call one channel of 96 threads, and our GPUs
# forward a chunk only when they have all of it, 63 times over. Trust us least here. We also time one call, whereas
# nccl-tests averages back-to-back calls, which overlap along a chain.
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
# took seven times as long as 2 MiB. No mechanism of ours explains that, and we have not bent the simulator to imitate it.
#
# ## How good is the estimate?
#
# We have sweeps from five kinds of machine, and can ask the tuner what it expected of every call in them, except for all-to-all and
# send/recv, which it does not model. The **error** is the gap between the two times, as a share of the measured one.
#
# > **Predict.** NVIDIA wrote this model for its own hardware. Is the typical error nearer 2%, 5% or 20%? Is it worse for small calls or for huge ones?

# %%
sweeps = {
    name: s for name in sweep_names() if (s := sweep(name)).collective not in ("all_to_all", "send_recv")
}
calls = [(s, size) for s in sweeps.values() for size in s.sizes.tolist()]
measured = np.concatenate([s.times_us for s in sweeps.values()])
estimated = np.array([nm.plan(s.collective, size, s.cluster, **s.options).estimate_us for s, size in calls])
estimate_scatter(np.array([size for _, size in calls]), estimated / measured)

# %%
median, tail = np.percentile(abs(estimated / measured - 1), [50, 90])
print(f"Half of the estimates are off by more than {median:.0%}, and a tenth by more than {tail:.0%}.")

# %% [markdown]
# **NCCL's own estimate is often far off**, and mostly too hopeful. It does best on huge calls, where only the wires matter. (The
# sweeps come from several NCCL versions, and the model from 2.28.9.) Is NCCL
# choosing badly, then? One owner of H100s timed both Ring and NVLS, [chapter 11](11_help_from_the_switch.ipynb)'s
# algorithm in which the switch adds, so we can look.

# %%
rows = []
for k in (2, 6):
    for algo in ("Ring", "NVLS"):
        real = sweep(f"h100x{k}-{algo.lower()}-large-all_reduce")
        estimate = nm.plan("all_reduce", 8 * GiB, real.cluster, algo=algo).estimate_us
        picked = nm.plan("all_reduce", 8 * GiB, real.cluster).algorithm == algo
        rows.append([k, algo, format_time(estimate), format_time(real.times_us[-1]), "picked" * picked])
Table(["GPUs", "Algorithm", "Estimate", "Measured", "Tuner"], rows, "AllReduce of 8 GiB")

# %% [markdown]
# On two GPUs the estimate for NVLS is wrong by a factor of two, and it does no harm at all. On six the tuner sees almost a dead heat where
# there is none, and is right by a whisker. Its job is to put the candidates in order, and that is easier than timing them.
#
# ### Exercise 4: How wrong may the table be?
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
# That margin is often thin, so the tuner must sometimes pick a loser. What does it cost? We have no real sweep of all six
# candidates, so let the simulator judge, with the times from our rerun.
#
# > **Predict.** At a typical size, how much slower than the best candidate is the tuner's pick? And the worst pick?

# %%
rows = []
for nodes in (1, 16):
    slowdowns = []
    for size in SIZES:
        times = race(nodes, size)
        plan, best = nm.plan("all_reduce", size, alps(nodes)), min(times.values())
        slowdowns.append([times[plan.algorithm, plan.protocol] / best, *(t / best for t in times.values())])
    rows += [
        [nodes, label, *(f"{x:.2f}" for x in over(slowdowns, axis=0))]
        for label, over in (("median", np.median), ("worst", np.max))
    ]
Table(["Nodes", "Over sizes", "Tuner", *map("/".join, times)], rows, "Simulated, as multiples of the fastest")

# %% [markdown]
# Typically the tuner loses next to nothing. It does slip: on 16 nodes, Tree/LL128 throughout would have a milder worst case. But every fixed choice
# is over twice too slow somewhere. Three things protect the tuner.
#
# - **Shared errors cancel.** A slow launch adds the same to every candidate, and an overrated link slows them all. The order survives.
# - **Large gaps survive errors.** The candidates that would be a disaster are too far behind to win by mistake.
# - **Small gaps hardly matter.** Near a crossover a wrong pick is likely, but there the two are about equally good.
#
# What hurts is a large error in one candidate alone, as the spikes on Slingshot may be. So the paper's advice stands: leave the
# choice to NCCL, unless a sweep of your own shows a problem.
#
# ## And how good are we?
#
# Our simulator has sixteen costs for each measured machine, such as a fence's time and a block's copying rate, and they are
# fitted to these same sweeps. So for this test each sweep was left out in turn, the costs
# were fitted to the rest, and the missing sweep was predicted.

# %%
left_out = json.loads(data_path("presets", "fitted", "errors.json").read_text())
ours = np.concatenate([left_out[name] for name in sweeps])
machines = np.array([s.cluster.name for s, _ in calls])
groups = {name: machines == name for name in sorted(set(machines))} | {"all": machines != ""}
rows = []
for name, among in groups.items():
    errors = [np.percentile(abs(times / measured - 1)[among], [50, 90]) for times in (ours, estimated)]
    rows.append([name, among.sum(), *(f"{error:.0%}" for error in np.ravel(errors))])
Table(
    ["Machine", "Calls", "Ours: median", "Ours: 90th percentile", "NCCL: median", "NCCL: 90th percentile"],
    rows,
    "Error against measurements",
)

# %% [markdown]
# The 90th percentile is the error that nine calls in ten stay within. Overall, our median error is less than half of NCCL's. But the race is not a fair
# one: we saw other sweeps of the same machines, and designed the simulator with all of them in view. On the paper's own machine, with its spikes, our 90th percentile is no better than NCCL's.
#
# ## How long on my cluster?
#
# > **Predict.** You AllReduce 1 GiB on 64 H100s, and then on 100,000. Does the time grow a thousandfold, tenfold, or hardly at all? What about an AllGather
# > with 1 GiB of output?


# %%
def my_cluster(machine, gpus, collective, size):
    cluster = nm.Cluster.preset(machine, gpus // nm.Cluster.preset(machine).gpus_per_node)
    return forecast({n: nm.predict(collective, n, cluster) for n in SIZES}, size)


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
# Our largest sweep has 80 GPUs. Beyond that you are extrapolating, on a network with no congestion and no slow GPU, so expect a real cluster to be slower.
#
# ### Exercise 5: All the crossovers
#
# Suppose that you have measured better latencies and bandwidths than NCCL's. A **tuner plugin**, a library that NCCL loads, can overrule its choice, and a simple
# one needs only a list of size ranges. From a table as in exercise 1, return a dict that maps each winner to the size at which its range begins, in bytes and
# unrounded. The first begins at 0. Leave out any candidate that never leads outright. Latencies or bandwidths may be equal, and at least one candidate is enabled.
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
# ## Recap
#
# - For every call, the tuner takes the candidate with the lowest latency + N / bandwidth. Both numbers come from constants and the wiring.
# - The crossovers move with the cluster. On many nodes, Tree wins all but the largest calls.
# - A sweep shows latency at the top and bandwidth at the bottom.
# - NCCL's estimate is a poor clock and a good judge: it needs only the order, and close calls are cheap to lose.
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
# On so few nodes Tree saves little latency, and a large call is decided by bandwidth, where Ring is ahead. ([Asked on GitHub](https://github.com/NVIDIA/nccl/issues/1368).)
#
# </details>
#
# ## Read on
#
# - Chapter 13 puts these times into a training step.
# - Sections III-D and V-F of [the paper](https://arxiv.org/abs/2507.04786), with Figures 6 and 7.
# - `tuning.cc` in [NCCL's `src/graph`](https://github.com/NVIDIA/nccl/tree/master/src/graph), and [nccl-tests](https://github.com/NVIDIA/nccl-tests).
# - [The command line](../docs/command-line.md) lists the flags of `ncclmini perf`, and [Fidelity](../docs/fidelity.md) our errors.

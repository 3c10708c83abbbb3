# %% [markdown]
# # 05 · Protocols
#
# GPU 0 has just written a piece of your gradient into the memory of GPU 1. No bell rings. The bytes at some
# address used to be one thing and are now another, and either could be a perfectly good gradient. How does GPU 1
# know when to start adding? If it waits too long, you lose time at every hop of every collective. If it starts too
# early, you train on rubbish.
#
# A **protocol** is an agreed answer to that question, and NCCL has three: Simple, LL and LL128.
#
# By the end you can
#
# - explain why stores can be seen out of order, and what a fence costs;
# - build the FIFO that joins two GPUs, and pack and poll LL and LL128;
# - predict which protocol is fastest for a given message and link;
# - say what each protocol needs from the hardware, and what happens without it.
#
# About 75 minutes. Builds on the α + N/B model of [chapter 02](02_collectives.ipynb). Follows section III of
# Hu et al., *Demystifying NCCL* (arXiv 2507.04786).

# %%
from functools import partial
from itertools import permutations

import numpy as np

import ncclmini as nm
from ncclmini.analysis.formulas import busbw
from ncclmini.analysis.measurements import sweep
from ncclmini.course import check, hint  # noqa: F401
from ncclmini.protocols import fifo, ll, ll128, simple
from ncclmini.units import MiB, ceil_div, format_time
from ncclmini.viz.explorer import Choice, Slider, explore
from ncclmini.viz.fifo import fifo_frames
from ncclmini.viz.protocols import estimates_beside, fence_diagram, protocol_race
from ncclmini.viz.source import show_source
from ncclmini.viz.stepper import Stepper
from ncclmini.viz.table import Table
from ncclmini.viz.wire import wire_view

# %% [markdown]
# ## The obvious plan
#
# A **store** is one write to memory, and a GPU can aim one at its neighbour's memory. So let the sender store
# `x = 3`, then `y = 4`, then `ready = 1`. The receiver **polls**: it reads `ready` over and over until it sees 1,
# and then it adds `x` and `y`.
#
# There is one catch. A GPU does not wait for a store to arrive before it issues the next. Stores to different
# addresses may sit in different queues, or take different links, and they land when they land.
#
# > **Predict.** Memory starts as zeros, and the three stores can land in six orders. In how many does a quick
# > receiver get 7?

# %%
stores = {"x": 3, "y": 4, "ready": 1}


def receiver_gets(order):
    memory = dict.fromkeys(stores, 0)
    for address in order:
        memory[address] = stores[address]
        if memory["ready"]:
            break
    return memory["x"] + memory["y"]


Table(
    ["Order of landing", "x + y"],
    [[" → ".join(order), receiver_gets(order)] for order in permutations(stores)],
)

# %% [markdown]
# In only two. In the others the receiver reads **stale** data, whatever was at that address before, and has no way
# to tell.
#
# The cure is a **fence**, an instruction that makes every earlier store visible before any later one. Think of it
# as waiting to hear that the data has landed. Call the time of one flight across the link L, its **latency**. The
# data flies out, the news flies back, and only then does `ready` set out: 3L, where the data itself needed L.

# %%
fence_diagram()

# %% [markdown]
# ### Exercise 1: Two messages, one fence
#
# The sender has two messages, and so four stores: `"data A"`, `"ready A"`, `"data B"` and `"ready B"`. List them in
# an order, with `"fence"` where you need it, so that neither `ready` can land before its data. Budget: one fence.
# One line. Stuck? Try `hint("place_the_fence")`.

# %%
program = ["data A", "data B", "fence", "ready A", "ready B"]  ### SOLUTION
check("place_the_fence", program)

# %% [markdown]
# ## Simple: eight slots and two counters
#
# One fence can cover any amount of data, so it is cheap if the messages are large. That is the idea of the
# **Simple** protocol. But with a single mailbox the link would stand idle while the sender fenced and the receiver
# read. NCCL therefore gives each one-way connection a **FIFO** (first in, first out): a buffer cut into eight
# **slots**, which are used in rotation. Messages are numbered from 0. NCCL calls that number the **step**, and
# step n goes in slot n mod 8.
#
# Two counters keep the ends from treading on each other. The **tail** counts the slots filled. The sender advances
# it after the fence, so it plays the part of `ready`. The **head** counts the slots read. The receiver advances it,
# which tells the sender that a slot may be used again.
#
# > **Predict.** We send ten slots' worth of data. How many messages leave before the sender has to stop, and which
# > counter is it then waiting for?

# %%
# With overheads=True, fences and flags cost time.
link = nm.Cluster.ideal(2, bandwidth=10, latency_us=2, overheads=True)
data = np.ones(10 * 1024, np.float32)  # 40 KiB
run = nm.run("broadcast", [data, None], link, proto="Simple", env={"NCCL_BUFFSIZE": 8 * 4096})
Stepper(fifo_frames(run.trace, sender=0, receiver=1), still=19)

# %% [markdown]
# Eight leave at once, and the ninth waits for the head. Step through and follow slot 0. It is *in flight*, then
# *landed* but useless until the tail passes it, then *ready*, then *read*, and at last *free* when the new head has
# flown back. Meanwhile the other slots keep the link busy. We shrank the FIFO with `NCCL_BUFFSIZE`; by default it
# is 4 MiB, in slots of 512 KiB.
#
# ### Exercise 2: A FIFO with head and tail
#
# `push` puts message n in slot `n % size` and returns `True`, or returns `False` if every slot holds an unread
# message. `pop` returns the oldest unread message, or `None`. The counters only ever grow; only `push` may change
# `tail`, and only `pop` may change `head`. About five lines each.


# %%
class SlotFifo:
    def __init__(self, size):
        self.size, self.slots = size, [None] * size
        self.head = self.tail = 0

    def push(self, message):
        ### BEGIN SOLUTION
        if self.tail - self.head == self.size:
            return False
        self.slots[self.tail % self.size] = message
        self.tail += 1  # on a GPU, the fence goes just before this line
        return True
        ### END SOLUTION

    def pop(self):
        ### BEGIN SOLUTION
        if self.head == self.tail:
            return None
        message = self.slots[self.head % self.size]
        self.head += 1
        return message
        ### END SOLUTION


check("slot_fifo", SlotFifo)

# %% [markdown]
# In the simulator, as on real GPUs, each end sees the other's counter late. That is harmless: an old head or tail
# can make you wait, but it can never make you go too soon.

# %%
show_source(fifo.Connection, simple.poll)

# %% [markdown]
# > **A common belief.** Head and tail are said to be updated by atomic read-modify-write operations, and the number
# > of slots to be set by a variable `NCCL_STEPS`. Each counter has one writer, so a plain store is enough
# > (`src/device/prims_simple.h`), and the 8 is fixed when NCCL is compiled (`src/include/device.h`).
#
# ## LL: a flag beside every word
#
# For a tiny message the fence is most of the cost. Can we do without it? The trouble was that the data and its
# announcement were separate stores. But the hardware does promise that an aligned 8-byte store is **atomic**: it
# becomes visible all at once or not at all. So put 4 bytes of data and a 4-byte **flag** in the same store. Whoever
# sees the flag has the data too.
#
# This is **LL**, for low latency. It has no fence and no tail, though it still needs the head. Two such pairs make
# a 16-byte **line**: data, flag, data, flag.
#
# > **Predict.** Slots are reused, and nobody wipes them. What goes wrong at step 8 if the flag is always 1? What
# > would you use instead?

# %%
link = nm.Cluster.ideal(2, latency_us=1, overheads=True)
data = np.arange(1, 8 * 16 + 7, dtype=np.float32)  # eight slots of 16 values, and 6 more
run = nm.run("broadcast", [data, None], link, proto="LL", env={"NCCL_LL_BUFFSIZE": 8 * 128})
landings = [moment for moment in run.trace.fifo(0, 1)[1:] if moment.event.kind == "land"]
wire_view(landings[8], slot=0)

# %% [markdown]
# Here is slot 0 on its second lap. Step 8 has overwritten six values, and the rest are left over from step 0. With a
# constant flag, the receiver would have accepted the old values before step 8 had even been sent. So the flag is
# **step + 1**: it differs on every lap, and the + 1 keeps untouched memory, all zeros, from passing for step 0.
#
# ### Exercise 3: Pack and poll LL
#
# Work in `uint32` **words** of 4 bytes. `pack` returns a flat `uint32` array of whole lines, with a zero to pad an
# odd message. `poll` gets the whole slot, which is longer than the message. It returns the `count` words of data if
# all the flags in the message's lines are this step's, and otherwise `None`. About four lines each;
# `ceil_div(a, b)` divides and rounds up.


# %%
class LL:
    def pack(self, data, step):
        ### BEGIN SOLUTION
        wire = np.zeros(4 * ceil_div(len(data), 2), np.uint32)
        wire[0 : 2 * len(data) : 2] = data
        wire[1::2] = step + 1
        return wire
        ### END SOLUTION

    def poll(self, slot, step, count):
        ### BEGIN SOLUTION
        wire = slot[: 4 * ceil_div(count, 2)]
        if (wire[1::2] != step + 1).any():
            return None
        return wire[0::2][:count]
        ### END SOLUTION


check("ll_protocol", LL)

# %% [markdown]
# The simulator's version also copes with the day when a 32-bit flag runs out and starts again.

# %%
show_source(ll.flag, ll.pack, ll.unpack, ll.write)

# %% [markdown]
# > **Paper and NCCL.** The paper gives LL a 256 KiB buffer. It is 512 KiB, so a slot is 64 KiB and carries 32 KiB of
# > data (`src/init.cc`). The paper also puts that buffer in host memory, where the CPU can poll it. That is true only
# > at the sending end of a network connection (`src/transport/net.cc`). Over NVLink no CPU is involved.
#
# ## LL128: a flag for every line
#
# LL's price is steep: half of what it sends is flags. But a warp, a group of 32 GPU threads that move in step, can
# write 128 adjacent bytes in one go, and NVLink delivers them together. **LL128** uses a line of that size: 120 bytes
# of data, and one 8-byte flag at the end. Here are 60 values in two lines.

# %%
run = nm.run("broadcast", [np.arange(1, 61, dtype=np.float32), None], link, proto="LL128")
wire_view(run.trace.fifo(0, 1)[2], size=256)  # moment 0 is the start, 1 the send, and 2 the landing

# %% [markdown]
# Where are 31 and 32? NCCL shuffles the data so
# that each thread can load 16 adjacent bytes, and those two values ride four lines further on. A warp always moves
# 16 lines, so the least that LL128 ever sends is 2,048 bytes, with room for 1,920 of data.
#
# Inside a node, the receiver can start on those lines while later ones are on their way. Towards a network card,
# LL128 behaves more like Simple: the GPU fills a slot, fences, and tells the CPU to send it.
#
# ### Exercise 4: Pack and poll LL128
#
# Leave out the shuffle and the groups of 16. Words are now `uint64`, and a line is 15 words of data, in order, and
# then the flag, step + 1. Pad the last line with zeros. Otherwise the rules are those of exercise 3. About four lines
# each.


# %%
class LL128:
    def pack(self, data, step):
        ### BEGIN SOLUTION
        lines = np.full((ceil_div(len(data), 15), 16), step + 1, np.uint64)
        lines[:, :15] = np.pad(data, (0, -len(data) % 15)).reshape(-1, 15)
        return lines.ravel()
        ### END SOLUTION

    def poll(self, slot, step, count):
        ### BEGIN SOLUTION
        lines = slot.reshape(-1, 16)[: ceil_div(count, 15)]
        if (lines[:, 15] != step + 1).any():
            return None
        return lines[:, :15].ravel()[:count]
        ### END SOLUTION


check("ll128_protocol", LL128)

# %%
show_source(ll128)

# %% [markdown]
# > **Paper and NCCL.** The paper says that LL128 reaches about 95% of a link's bandwidth. The format allows at most
# > 120/128 = 93.75%, and NCCL plans with 92% for rings (`src/graph/tuning.cc`).
#
# ## Which is fastest?
#
# Send N bytes over a link with bandwidth B, latency L and a cost α for each message. Simple pays for three flights
# and sends only data. The other two pay for one flight and send their flags as well.
#
# | Protocol | Time for one message |
# |---|---|
# | Simple | α + 3L + N/B |
# | LL | α + L + 2N/B |
# | LL128 | α + L + 2048 × ceil(N/1920) / B |
#
# ### Exercise 5: Where flags stop paying
#
# Suppose that a fraction `share` of a flag protocol's bytes is data: 1/2 for LL, and 15/16 for LL128 if we ignore
# the rounding. Return the size N, in bytes, at which it takes as long as Simple. `bandwidth` is in GB/s. Some algebra,
# then one line.


# %%
def crossover(latency_us, bandwidth, share):
    ### BEGIN SOLUTION
    return 2 * latency_us * 1000 * bandwidth / (1 / share - 1)
    ### END SOLUTION


check("flag_crossover", crossover)

# %% [markdown]
# > **Predict.** You move to a link with four times the bandwidth and the same latency. Does Simple take over at a
# > smaller size or a larger one? Decide, and then move the slider.

# %%
# Slots so large that every size below travels as one message.
roomy = dict.fromkeys(["NCCL_BUFFSIZE", "NCCL_LL_BUFFSIZE", "NCCL_LL128_BUFFSIZE"], 128 * MiB)


def by_formula(latency_us, bandwidth, proto, size):
    flights = 3 if proto == "Simple" else 1
    on_wire = {"Simple": size, "LL": 2 * size, "LL128": 2048 * ceil_div(size, 1920)}[proto]
    return 1 + flights * latency_us + on_wire / (1000 * bandwidth)  # α is 1 µs


def by_simulator(latency_us, bandwidth, proto, size):
    link = nm.Cluster.ideal(2, alpha_us=1, bandwidth=bandwidth, latency_us=latency_us, overheads=True)
    return nm.run("broadcast", [np.zeros(size, np.uint8), None], link, proto=proto, env=roomy).time_us


def race(latency_us, bandwidth):
    return protocol_race(
        partial(by_formula, latency_us, bandwidth), partial(by_simulator, latency_us, bandwidth)
    )


explore(
    race,
    latency_us=Slider([0.25, 0.5, 1, 2, 4], start=1, label="Latency L", show=format_time),
    bandwidth=Slider([2.5, 5, 10, 20, 40, 100], start=10, label="Bandwidth B", show="{} GB/s".format),
)

# %% [markdown]
# At a larger one. A fence wastes 2L, time in which the link could have carried 2LB bytes, and flags are the better
# bargain until they weigh that much. For LL that happens at N = 2LB, and for LL128 at 30LB: 20 kB and 300 kB at the
# starting settings. Notice also how little LL128 ever loses. At worst it is a fifteenth slower than Simple on a large
# message, while LL takes twice as long.
#
# Our model counts only flights and bytes, so it makes LL and LL128 nearly equal on tiny messages. NCCL's own model
# gives LL a clearer lead.
#
# > **Paper and NCCL.** The paper quotes about 1, 2 and 6 µs a hop for LL, LL128 and Simple. NCCL's own figures depend
# > on the link: in a ring they are 0.6, 1.9 and 3.4 µs over NVLink, and 2.7, 4 and 14 µs over the network
# > (`src/graph/tuning.cc`).
#
# Let us hold those figures against a published measurement: eight V100s, forced to use a ring and Simple. A ring
# AllReduce on k = 8 GPUs makes 2(k−1) = 14 hops, each with N/8 bytes. NCCL adds a start-up time for each protocol.

# %%
measured = sweep("v100x8-ring-simple-all_reduce")
B = busbw("all_reduce", measured.sizes[-1], measured.times_us[-1], ranks=8)  # taken from the largest size
# NCCL's figures: µs to start up, µs for each hop, and the share of B that is left for data.
quoted = {"Simple": (8.4, 3.4, 1), "LL": (6.6, 0.6, 0.5), "LL128": (14, 1.9, 0.92)}


def estimate(proto, size):
    start_up, hop, share = quoted[proto]
    return start_up + 14 * (hop + size / 8 / (1000 * B * share))


print(f"B = {B:.0f} GB/s")
for size, time_us in zip(measured.sizes[[0, 10]], measured.times_us[[0, 10]], strict=True):
    estimates = ", ".join(f"{proto} {estimate(proto, size):.0f} µs" for proto in quoted)
    print(f"{size // 1024:>4} KiB: Simple measured {time_us:.0f} µs. Estimated: {estimates}")
estimates_beside(measured, estimate)

# %% [markdown]
# The right-hand end agrees because we took B from it. The left-hand end is a fair test: 56 µs estimated and 49 µs
# measured, to move just 1 KiB. LL's estimate there is 15 µs. In the middle the estimate is too hopeful, 70 µs against
# 101 at 1 MiB. (This sweep comes from a research fork of nccl-tests and is noisy; `data/README.md` credits it.)
#
# Our data has no sweep forced to LL or LL128, so those two curves are estimates only. The paper did measure all three
# (section V-F). Inside a node, LL won at the small end and Simple at the large end, with LL128 close at both. Between
# nodes the flag protocols won below 64 KiB, and fell far behind at gigabyte sizes. NCCL makes an estimate much like
# ours for every call, and takes the lowest.
#
# ## A different link
#
# If LL128 is never far from the best, why not set `NCCL_PROTO=LL128` and be done with it? Let us try that on a link
# which, like some PCIe paths, may cut a store into 64-byte pieces and deliver them in any order. No byte is ever
# lost or altered.
#
# > **Predict.** We broadcast the numbers 1 to 30 under each protocol. Which of them finish, which hang, and which
# > raise an error?

# %%
values = np.arange(1, 31, dtype=np.float32)
for proto in ("Simple", "LL", "LL128"):
    run = nm.run("broadcast", [values, None], nm.Cluster.ideal(2, atomic_bytes=64), proto=proto)
    print(f"{proto:<6} finished:", *run.outputs[1].astype(int))

# %% [markdown]
# All three finish, and none complains. But LL128 has delivered **16 wrong values out of 30**. Its line was **torn**:
# the second half, with the flag, overtook the first. The receiver saw the flag it was waiting for, and took the whole
# line. Your `poll` would have done the same.
#
# Why did the others survive, and how small must the pieces be to break LL? Here is the slot at the instant when the
# first bytes arrive.


# %%
def first_look(proto, atomic_bytes):
    run = nm.run("broadcast", [values, None], nm.Cluster.ideal(2, atomic_bytes=atomic_bytes), proto=proto)
    wrong = np.count_nonzero(run.outputs[1] != values)
    moment = run.trace.fifo(0, 1)[2]
    return wire_view(moment, size=256, note=f"Rank 1 ends up with {wrong} wrong values out of 30.")


explore(
    first_look,
    proto=Choice(["Simple", "LL", "LL128"], start="LL128", label="Protocol"),
    atomic_bytes=Slider([4, 8, 16, 32, 64, 128], start=64, label="Arrives in one piece", show="{} B".format),
)

# %% [markdown]
# Simple never looks at a slot until the fence is over. LL looks, finds some old flags, and keeps polling. It is safe
# down to 8 bytes, all that it asks of the hardware, and fails at 4. LL128 fails as soon as the pieces are smaller
# than its line. (At 4 bytes it escapes, by luck. Our link always delivers every second piece first, and that happens to
# hold back the half of the flag that changed.)
#
# Zeros are easy to spot. In a long job, though, a slot holds the gradients from eight messages ago.

# %%
gradients = np.random.default_rng(0).standard_normal((4, 100_000)).astype(np.float32)
small_fifo = {"NCCL_LL128_BUFFSIZE": 8 * 2048}  # so that the slots are reused many times
for atomic_bytes in (128, 64):
    cluster = nm.Cluster.ideal(4, atomic_bytes=atomic_bytes)
    result = nm.run("all_reduce", gradients, cluster, proto="LL128", env=small_fifo).outputs[0]
    wrong = ~np.isclose(result, gradients.sum(axis=0), atol=1e-4)
    nans, spread = np.isnan(result).sum(), result.std()
    print(f"{atomic_bytes:>3} B pieces: {wrong.mean():>3.0%} wrong, {nans} NaNs, spread {spread:.1f}")

# %% [markdown]
# Half of the simulated result is wrong, yet there is no NaN, and its spread (standard deviation) looks healthy. Our link at least
# tears every time. A real one might do it rarely, and in a different place on each run.
#
# That is why NCCL turns LL128 on only where it trusts the whole path: NVLink inside a node, a short way from GPU to
# network card between nodes, and GPUs that are all of one generation, Volta or later (`src/graph/tuning.cc`).
# **Setting `NCCL_PROTO` can bypass that check.** Even `NCCL_PROTO=^LL`, which means "anything but LL", allows LL128
# where it would have been off. If you suspect corruption, `NCCL_PROTO=^LL128` is the safe experiment.
#
# ### Exercise 6: Audit a wire format
#
# A colleague spells line formats with a letter for every 4 bytes, `D` for data and `F` for flag. LL is `"DFDF"`, and
# LL128 is 30 `D`s and then `"FF"`. The link cuts a line into pieces of `atomic_bytes`, counting from its start, and
# may deliver them in any order. The receiver accepts the line once every `F` is fresh. At worst, how many `D`s are
# then stale? About three lines.


# %%
def words_at_risk(line, atomic_bytes):
    ### BEGIN SOLUTION
    letters = atomic_bytes // 4
    pieces = [line[start : start + letters] for start in range(0, len(line), letters)]
    return sum(len(piece) for piece in pieces if "F" not in piece)
    ### END SOLUTION


check("words_at_risk", words_at_risk)

# %% [markdown]
# Now use it to design: what is the leanest safe format for a link with 64-byte pieces? And for 8-byte pieces?
#
# <details><summary>Answer</summary>
#
# Every piece needs a flag of its own. With 64 bytes that leaves 60 for data. With 8 it leaves 4, and you have
# invented LL.
#
# </details>
#
# ## Recap
#
# Stores can land out of order, so a receiver needs proof that its data is there. All three protocols use a FIFO of
# eight slots, and a head that keeps the sender from overwriting unread data. They differ in the proof.
#
# | | Simple | LL | LL128 |
# |---|---|---|---|
# | Proof | a fence, then the tail | a flag for 4 bytes | a flag for 120 bytes |
# | Flights in our model | 3 | 1 | 1 |
# | Share of bytes that are data | 100% | 50% | 93.75% |
# | Relies on | the fence | atomic 8-byte stores | atomic 128-byte stores |
# | Best for | large messages | tiny ones | those in between |
#
# A flag vouches only for the bytes that arrive with it. Where that is less than a line, LL128 reports success and
# returns wrong numbers.

# %% [markdown]
# ## Questions you can now answer
#
# <details><summary>Why does NCCL enable LL128 only on some hardware?</summary>
#
# One flag speaks for 128 bytes. If any hop can split and reorder them, the flag may arrive first and the data is
# silently wrong ([NCCL issue 786](https://github.com/NVIDIA/nccl/issues/786)).
#
# </details>
#
# <details><summary>I forced LL128 over sockets, and now my results are wrong at random. Why?</summary>
#
# Forcing it skips the checks that would have kept it off, so nothing guarantees that lines arrive whole. That is the
# likely cause, though we have not confirmed it for this report
# ([NCCL issue 831](https://github.com/NVIDIA/nccl/issues/831)).
#
# </details>
#
# <details><summary>An LL line is 16 bytes. Does LL need atomic 16-byte stores?</summary>
#
# No, 8 are enough. Each half of the line has its own flag, and the receiver checks both
# ([NCCL issue 824](https://github.com/NVIDIA/nccl/issues/824)).
#
# </details>
#
# ## Read on
#
# - [Chapter 08](08_primitives.ipynb) builds sending, receiving and adding on top of these FIFOs, and shows how a
#   large buffer is cut up to pass through them.
# - Section III of [the paper](https://arxiv.org/abs/2507.04786), and its Figure 6 for all three protocols measured.
# - In [NCCL's source](https://github.com/NVIDIA/nccl), `prims_simple.h`, `prims_ll.h` and `prims_ll128.h` under
#   `src/device/`. You have written the heart of each.

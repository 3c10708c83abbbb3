# %% [markdown]
# # 06 · Inside a node
#
# Your workstation has two GPUs, and CUDA reports that each can write straight into the other's memory. Yet NCCL's log
# says `via SHM`: it is sending every byte to the host's memory and fetching it out again. One variable
# overrules that. Should you set it?
#
# By the end you can
#
# - write the rule by which NCCL connects two GPUs of one machine;
# - follow a slice along each route, and count its copies and the bytes on each link;
# - say what sharing a process saves, and what registering a buffer saves;
# - read the `via` lines of a log, and tell a healthy `SHM` from a suspicious one.
#
# About 60 minutes. Builds on chapters [01](01_wires.ipynb), [02](02_collectives.ipynb) and [05](05_protocols.ipynb). Follows section IV-A of Hu et al., *Demystifying NCCL* (arXiv 2507.04786).

# %%
import numpy as np

import ncclmini as nm
from ncclmini.course import check, hint
from ncclmini.planning.access import Access
from ncclmini.units import MiB, format_size, format_time
from ncclmini.viz.cluster import draw_cluster
from ncclmini.viz.explorer import Choice, Slider, explore
from ncclmini.viz.fold import Fold
from ncclmini.viz.illustrations.slice_places import rate_against_share, slice_frames
from ncclmini.viz.source import show_source
from ncclmini.viz.table import Table

# %% [markdown]
# ## Where does the FIFO live?
#
# In chapter 05 two GPUs talked through a **FIFO**, a queue of eight slots. The sender filled it one **slice**, or piece
# of the message, at a time, and the receiver emptied it. Those slots have to be somewhere. A **node**, that is, one
# machine, offers three memories to choose from: the sender's, the receiver's and the host's. A **transport** is NCCL's
# way of placing the FIFO and reaching it, and there are three:
#
# - **P2P**, peer to peer: one GPU reaches into the other's memory, over NVLink if they have it and PCIe if not.
# - **SHM**, shared memory: both GPUs reach into the same piece of the host's memory.
# - **NET**: the data goes through network cards, or NICs, as if the GPUs were in different nodes.
#
# Here are two small machines to try them on. In `near`, the GPUs share a PCIe switch. In `far`, which is your
# workstation, each GPU belongs to a different CPU. They are on different **sockets**, after the connector
# that a CPU sits in (no relation to network sockets).

# %%
box = nm.Machine("one switch")
switch = box.switch(box.cpu("intel"))
for _ in range(2):
    box.gpu(switch, compute_capability=86)
near = box.cluster()


def two_sockets(cpu_link=10, nic_gbps=None):
    box = nm.Machine("two sockets")
    for _ in range(2):
        switch = box.switch(box.cpu("intel", link_bandwidth=cpu_link))
        box.gpu(switch, compute_capability=86)
        if nic_gbps:
            box.nic(switch, gbps=nic_gbps)
    return box.cluster()


far = two_sockets()
draw_cluster(far, highlight=far.node.path("gpu0", "gpu1"))

# %% [markdown]
# We shall send 8 MiB from GPU 0 to GPU 1, as a Broadcast on one channel with the Simple protocol. The trace records
# every **stage** of the journey, meaning every copy from one place to the next.
#
# > **Predict.** On `near`, NCCL uses P2P. How many times is each byte copied between GPU 0's input and GPU 1's output?
# > How many of those copies does a CPU make?


# %%
def send(cluster, **options):
    inputs = np.ones((2, 8 * MiB // 4), np.float32)
    return nm.run("broadcast", inputs, cluster, proto="Simple", channels=1, **options)


def copies(run):
    stages = run.trace.copies_per_stage().items()
    return Table(["Stage", "Slices", "Bytes"], [[name, n, format_size(size)] for name, (n, size) in stages])


copies(send(near))

# %% [markdown]
# Each byte is copied twice, and both times by a **kernel**, NCCL's program on the GPU. The sender's kernel stores to
# addresses that happen to lie in another GPU, and the hardware carries those stores across. The receiver's kernel
# then finds the slice in its own memory, where looking is cheap, and moves it to the output.
#
# > **Predict.** With SHM the FIFO is in the host's memory. How many copies now, and who makes them? And through the NICs?
#
# Choose a route and step through its trace.

# %%
routes = {
    "P2P": send(near),
    "P2P, reading": send(near, env={"NCCL_P2P_READ_ENABLE": 1}),
    "SHM": send(far),
    "NET": send(two_sockets(nic_gbps=50), env={"NCCL_SHM_DISABLE": 1}),
}
explore(lambda route: slice_frames(routes[route]), route=Choice(list(routes), label="Route"))

# %% [markdown]
# SHM also takes two copies, and by default the CPU makes neither: it only lends its memory. What changes is that
# *both* copies now cross links. The NICs need a third copy, because each GPU has a FIFO of its own;
# [chapter 07](07_between_nodes.ipynb) explains who drives them.
#
# The reading form of P2P is the mirror image of the usual one: the FIFO is at the sender, and the receiver fetches from
# it. NCCL chooses it for Simple between GPUs of compute capability 8.0, such as A100s, that are joined by NVLink.
#
# ## The choice
#
# NCCL picks a transport for each one-way connection. The first question is whether P2P
# is allowed. The driver must support it, and the GPUs must be close enough. Recall the types of path, from near to far:
# NVL (NVLink), NVB (NVLink through another GPU), PIX (one PCIe switch), PXB (several), PHB (through a CPU) and SYS
# (across sockets).
#
# `NCCL_P2P_LEVEL` names the farthest type that may use P2P, and the default is PXB. (On an AMD x86 host with at most
# two GPUs it is SYS. Our exercises leave that exception out.) `NCCL_P2P_DISABLE=1` forbids P2P at any distance.
#
# ### Exercise 1: How far is too far?
#
# Return `True` if a path of this type may use P2P. `env` holds the variables that are set, as in
# `{"NCCL_P2P_LEVEL": "SYS", "NCCL_P2P_DISABLE": 0}`, and may be empty. Two lines. If you are stuck, try `hint("may_use_p2p")`.


# %%
def may_use_p2p(path, env):
    near_to_far = ["NVL", "NVB", "PIX", "PXB", "PHB", "SYS"]
    ### BEGIN SOLUTION
    limit = near_to_far.index(env.get("NCCL_P2P_LEVEL", "PXB"))
    return env.get("NCCL_P2P_DISABLE") != 1 and near_to_far.index(path) <= limit
    ### END SOLUTION


check("may_use_p2p", may_use_p2p)

# %% [markdown]
# NCCL offers the connection to P2P, then to SHM, then to NET, and the first to accept gets it. SHM accepts two GPUs of
# one host unless `NCCL_SHM_DISABLE=1`, and NET takes whatever is left.
#
# > **Predict.** Give each GPU of `far` a NIC on its own switch, first of 50 Gb/s and then of 200 Gb/s. The GPUs are
# > still in one box, with 10 GB/s between the sockets. Does the choice change?

# %%
for gbps in (50, 200):
    chosen = nm.transport(two_sockets(nic_gbps=gbps), 0, 1)
    print(f"NICs of {gbps} Gb/s: {chosen.name}\n  {chosen.reason.split('. ')[0]}")

# %% [markdown]
# With fast NICs, the quickest way to the other side of the box is out of the back and in again. P2P and SHM both step
# aside if *each* GPU has a NIC at PXB or closer whose path is strictly faster than the path between the GPUs.
# `NCCL_NET_DISABLE_INTRA=1` stops them from stepping aside. It does not remove NET as the last resort.
#
# > **Paper and NCCL.** The paper names `NCCL_CROSS_NIC` as the control for this detour. In NCCL that variable says
# > whether a ring or tree may leave a node by a different NIC from the one it entered by (`src/graph/search.cc`). The
# > detour is chosen by comparing bandwidths (`src/graph/paths.cc`).
#
# ### Exercise 2: NCCL's choice
#
# Return `"P2P"`, `"SHM"` or `"NET"`. `p2p_allowed` is the verdict of exercise 1, and `inside` the GB/s between the GPUs.
# `nics` holds two rates in GB/s: each GPU's to its best NIC at PXB or closer, or 0 if it has none so close. Obey
# `NCCL_SHM_DISABLE` and `NCCL_NET_DISABLE_INTRA`, each of which may be 1, 0 or missing from `env`. About five lines.


# %%
def pick_transport(p2p_allowed, inside, nics, env):
    ### BEGIN SOLUTION
    if min(nics) > inside and env.get("NCCL_NET_DISABLE_INTRA") != 1:
        return "NET"
    if p2p_allowed:
        return "P2P"
    return "NET" if env.get("NCCL_SHM_DISABLE") == 1 else "SHM"
    ### END SOLUTION


check("pick_transport", pick_transport)

# %%
show_source(Access.p2p, Access.inside)

# %% [markdown]
# ## Overruling NCCL
#
# Back to your workstation. Its path is SYS, so NCCL refuses P2P, but now you know how to insist.
#
# > **Predict.** With `NCCL_P2P_LEVEL=SYS` the data no longer stops in host memory. Which links carry fewer bytes? Does
# > the 8 MiB arrive sooner, later, or at the same time?

# %%
insist = {"NCCL_P2P_LEVEL": "SYS"}
by_shm, by_p2p = send(far), send(far, env=insist)
print(f"P2P takes {by_p2p.time_us / by_shm.time_us:.1f} times as long as SHM (simulated, uncalibrated).")

shm_bytes, p2p_bytes = by_shm.trace.bytes_per_link(), by_p2p.trace.bytes_per_link()
rows = [[link, format_size(shm_bytes.get(link, 0)), format_size(size)] for link, size in p2p_bytes.items()]
Table(["Link", "SHM", "P2P"], rows, "Bytes carried")

# %% [markdown]
# Not one wire was spared. Host memory was on the way all along, and the stop there costs little: while the receiver
# reads one slice, the sender is already writing the next.
#
# The difference is the last row, which is not a wire but a job. A CPU is built to move data between devices and its own
# memory. Passing one device's traffic on to a device on another socket is a sideline, and the paper reports that CPUs
# do it badly. SHM asks the CPUs only for what they are good at. So **going through host memory can beat peer access**.
#
# We model forwarding as a **share** f of the rate of the link between the CPUs, and
# **f = 1/3 is our assumption**, neither measured nor taken from NCCL. The simulator's ratio merely hands it back. The
# evidence for the direction is the paper, NCCL's default, and a
# [maintainer's answer](https://github.com/NVIDIA/nccl/issues/896) that shared memory is faster through a CPU.
#
# How much does f matter? A pipeline runs at the rate of its slowest part, so with PCIe at
# $B_\text{PCIe}$ and the CPUs' link at $B_\text{CPU}$,
#
# $$B_\text{SHM} = \min(B_\text{PCIe},\ B_\text{CPU}) \qquad B_\text{P2P} = \min(B_\text{PCIe},\ f\,B_\text{CPU})$$
#
# > **Predict.** Is there any share at which P2P wins? The slider has NCCL's figures for four generations of Intel CPU.


# %%
def draw_rates(cpu_link):
    cluster = two_sockets(cpu_link)
    runs = {"SHM": send(cluster), "P2P": send(cluster, env=insist)}
    rates = {name: 8 * MiB / run.time_us / 1e3 for name, run in runs.items()}
    return rate_against_share(cluster.node.path("gpu0", "cpu0").bandwidth, cpu_link, rates)


explore(draw_rates, cpu_link=Slider([6, 10, 22, 40], 10, label="CPU link", show=lambda b: f"{b} GB/s"))

# %% [markdown]
# By these formulas P2P can at best draw level, because both routes use the same wires. SHM's dot falls a little short
# of its line, since the pipeline takes time to fill. The formulas leave out other work that competes for the host's
# memory, so on a real machine, measure both before you set the variable.
#
# ### Exercise 3: When would P2P catch up?
#
# An older server has PCIe at 12 GB/s and 16 GB/s between its CPUs. Suppose that f is 1/4. Give both rates in GB/s, and
# the smallest f, as a fraction, at which P2P would equal SHM. Three lines.

# %%
rates = {}
rates["shm"] = min(12, 16)  ### SOLUTION
rates["p2p"] = min(12, 16 / 4)  ### SOLUTION
rates["share_to_tie"] = 12 / 16  ### SOLUTION
check("socket_rates", rates)

# %% [markdown]
# ## Pointers and handles
#
# To write into the receiver's FIFO, the sender needs its address. An address means something only within one process.
# If both ranks are threads of the same process, the receiver can simply hand over a pointer, and the paper calls this
# mode **P2P_DIRECT**. If they are separate processes, as under `torchrun`, the receiver must export a **handle**, a token
# that the driver turns into an address in the other process, which **maps** the memory there. CUDA has two kinds of handle: the older **IPC** (inter-process
# communication) handles, and those of its newer **cuMem** interface, which NCCL prefers.
#
# > **Predict.** Which of the three saves a copy?

# %%
mappings = {
    "One process": send(near, launch="thread"),
    "Two processes": send(near),
    "Two processes, NCCL_CUMEM_ENABLE=0": send(near, env={"NCCL_CUMEM_ENABLE": 0}),
}
rows = [
    [how, *run.trace.transports.values(), len(run.trace.copies_per_stage())] for how, run in mappings.items()
]
Table(["Launch", "Name in the log", "Copies of each byte"], rows)

# %% [markdown]
# None does. A handle is opened once, when the connection is made, and from then on it is a pointer like any other.
#
# To save a copy, the sender would have to write into the receiver's *output*. But NCCL has mapped only its own FIFO, and
# your output may be somewhere new at every call. **Registering** a buffer, with `comm.register(buffer)` (NCCL's
# `ncclCommRegister`), tells NCCL that it is here to stay and worth mapping too. `registered=True` does that for all the
# buffers of a run.

# %%
slice_frames(send(near, registered=True))[-1]

# %% [markdown]
# One copy, even between separate processes. The same bytes cross the same links, and what we have saved is the
# receiver's work in its own memory. (The simulator charges no time for that, so count copies here and ignore the clock.)
# The shortcut needs P2P and Simple: LL and LL128 mix flags with the data, and those must not land in your output.
#
# > **Paper and NCCL.** The paper says that ranks in one process skip the intermediate FIFO. In NCCL 2.19.1 they did, but
# > only under Simple and only for data in its final form. In 2.28.9 it takes registered buffers, and sharing a process
# > is not enough (`src/device/prims_simple.h`).
#
# ### Exercise 4: What still needs the FIFO?
#
# Recall chapter 02's rings. k ranks pass chunks of `size / k` bytes to their neighbours, adding as they go in
# `"reduce_scatter"`, just copying in `"all_gather"`, and doing one after the other in `"all_reduce"`. A slice can skip
# the FIFO only if the receiver would store it in its output exactly as it arrives. Return the bytes that pass through *one*
# rank's incoming FIFO, with P2P and Simple. `size` counts all k chunks and divides by k. About four lines.


# %%
def fifo_bytes(collective, k, size, registered):
    ### BEGIN SOLUTION
    one_trip = (k - 1) * size // k
    partial_sums = 0 if collective == "all_gather" else one_trip
    finished = 0 if collective == "reduce_scatter" else one_trip
    return partial_sums if registered else partial_sums + finished
    ### END SOLUTION


check("fifo_bytes", fifo_bytes)

# %%
gradients = np.ones((2, 8 * MiB // 4), np.float32)
summed = nm.run("all_reduce", gradients, near, algo="Ring", proto="Simple", channels=1, registered=True)
Fold("After you have tried: a registered AllReduce of 8 MiB, both ranks together", copies(summed))

# %% [markdown]
# ## One variable, many consequences
#
# A common cure for a job that hangs at start-up is `NCCL_P2P_DISABLE=1`, and it tends to stay in the job script long
# after the fault is mended. NCCL's **tuner**, which estimates the time of each algorithm and protocol and takes the
# quickest, works from the paths that are left.
#
# > **Predict.** The script moves to a DGX A100, which has NVLink at 240 GB/s and fast NICs. Which transport joins GPUs 0
# > and 7, on different sockets? What becomes of an AllReduce of 16 MiB?

# %%
dgx = nm.Cluster.preset("dgx-a100")
rows = []
for names in ([], ["NCCL_P2P_DISABLE"], ["NCCL_P2P_DISABLE", "NCCL_NET_DISABLE_INTRA"]):
    env = dict.fromkeys(names, 1)
    plan = nm.plan("all_reduce", 16 * MiB, dgx, env=env)
    tuned = [f"{plan.algorithm}, {plan.protocol}", plan.channels, format_time(plan.estimate_us)]
    rows.append([", ".join(names) or "nothing", nm.transport(dgx, 0, 7, env=env).kind, *tuned])
Table(
    ["Set to 1", "GPU 0 to 7", "Tuner's choice", "Channels", "Estimate"],
    rows,
    "Estimated with NCCL's cost model",
)

# %% [markdown]
# Here NVLink is reached only through P2P, so one variable has unplugged all of it. The pair does not even fall back to SHM,
# because the NICs are now the faster way. The tuner drops LL128, most of the channels go, and the estimate grows several
# times over. Only the clock and the log will tell you.
#
# ## Reading the log
#
# With `NCCL_DEBUG=INFO`, NCCL prints a line for each connection that it makes. The simulator writes them in the same
# form. Here is a ring through a box of eight GPUs without NVLink.
#
# > **Predict.** Find the sockets in the picture. How many of the ring's eight connections must use SHM?

# %%
eight = nm.Cluster.preset("pcie-box-8")
draw_cluster(eight)

# %%
run = nm.run("all_reduce", np.ones((8, 64), np.float32), eight, algo="Ring", channels=1)
print("\n".join(line for line in run.trace.debug_log().splitlines() if " via " in line))

# %% [markdown]
# One ring can mix transports. This one has to cross between the sockets and come back, and those two connections use SHM.
# Take a line such as `Channel 00/0 : 0[4] -> 1[5] via P2P/CUMEM/read` apart:
#
# | Piece | Meaning |
# |:--|:--|
# | `00/0` | channel 0, and which of its connections to that peer; SHM lines give only the channel |
# | `0[4] -> 1[5]` | rank 0, on its node's device 4, sends to rank 1, on device 5 |
# | `P2P/direct pointer`, `P2P/CUMEM`, `P2P/IPC` | P2P, and how the peer's memory was mapped |
# | `/read` | the receiver fetches from the sender's memory |
# | `P2P/indirect` | an NVB path: the FIFO is in a third GPU, between the two |
# | `SHM/direct/direct` | SHM, with the kernels at both ends doing their own copying |
#
# Beware of the word `direct`. In neither `direct pointer` nor `SHM/direct/direct` does it mean that the FIFO is skipped.
#
# ### Exercise 5: Find the needless detours
#
# A colleague sends you a log, as one string, and `paths`, a dict such as `{(0, 1): "NVL"}` that gives the type of path
# for each pair of ranks in it. Return a sorted list of the `(sender, receiver)` ranks that use SHM although they are
# close enough for P2P by default. Name each pair once. Expect several channels, other kinds of line, and ranks above 9. About
# eight lines.


# %%
def needless_shm(log, paths):
    ### BEGIN SOLUTION
    pairs = set()
    for line in log.splitlines():
        if "via SHM" in line:
            words = line.split()
            arrow = words.index("->")
            pairs.add(tuple(int(words[arrow + side].split("[")[0]) for side in (-1, 1)))
    return sorted(pair for pair in pairs if paths[pair] not in ("PHB", "SYS"))
    ### END SOLUTION


check("needless_shm", needless_shm)

# %% [markdown]
# In a real log, look for a forgotten variable first, and then ask whether the driver
# allows peer access between those GPUs. If you find `via NET` within a node that has NVLink, look at the containers too:
# P2P and SHM both need the ranks to see the same `/dev/shm`, the place where Linux keeps shared memory.
#
# ## Recap
#
# | Transport | The FIFO is in | Copies | Chosen when |
# |:--|:--|:-:|:--|
# | P2P | the receiver's memory (the sender's with `/read`) | 2 | the path is PXB or closer |
# | P2P, registered | the same, but finished data skips it | 1 or 2 | you register the buffers, under Simple |
# | SHM | host memory | 2 | P2P is refused |
# | NET | one at each end | 3 | both GPUs' NICs are faster, or nothing else is left |
#
# - Across sockets, SHM uses the same wires as P2P and spares the CPUs from forwarding.
# - Pointers, IPC and cuMem differ only in how memory is mapped.
# - A variable that changes the transport can also change the channels and the tuner's choice.
#
# ## Questions you can now answer
#
# <details><summary>CUDA says that peer access works. Why does NCCL not use it?</summary>
#
# The path goes through a CPU, where shared memory is usually faster. `NCCL_P2P_LEVEL=SYS` lets you compare the two.
# ([Asked on GitHub](https://github.com/NVIDIA/nccl/issues/896).)
#
# </details>
#
# <details><summary>Does NCCL_CROSS_NIC decide whether two GPUs of one node talk through their NICs?</summary>
#
# No. It lets a ring or tree enter and leave a node by different NICs, and the variable you want is `NCCL_NET_DISABLE_INTRA`.
# (A [related question on GitHub](https://github.com/NVIDIA/nccl/issues/2193) asks what it does mean.)
#
# </details>
#
# ## Read on
#
# - [Chapter 07](07_between_nodes.ipynb) follows a slice through the NICs, and [chapter 08](08_primitives.ipynb) shows what a
#   kernel does with it on arrival.
# - Section IV-A and Figure 1 of [the paper](https://arxiv.org/abs/2507.04786).
# - `p2p.cc` and `shm.cc` in [NCCL's `src/transport`](https://github.com/NVIDIA/nccl/tree/master/src/transport).

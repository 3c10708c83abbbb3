"""A small cluster for each transport, and the evidence in a trace that the transport was really used."""

from dataclasses import dataclass, field

import numpy as np

import ncclmini as nm

WRITE = "sender writes the FIFO in the receiver's memory"
READ = "receiver reads the FIFO in the sender's memory"
DIRECT = "sender writes the receiver's buffer"
FILL_HOST, DRAIN_HOST = "sender writes the FIFO in host memory", "receiver reads the FIFO in host memory"
FILL_GPU, DRAIN_GPU = "sender writes the FIFO in its own memory", "receiver reads the FIFO in its own memory"
FILL_RELAY = "sender writes the FIFO in the relay GPU"


def variables(**values):
    return {f"NCCL_{name}": value for name, value in values.items()}


def two_sockets(gpus_each=2):
    box = nm.Machine()
    for _ in range(2):
        switch = box.switch(box.cpu(link_bandwidth=10))
        for _ in range(gpus_each):
            box.gpu(switch, 90)
    return box.cluster()


def nvswitch_box(nodes, gpus, capability):
    """Like a DGX, but with no spare NICs, which would make every search for routes slow."""
    box = nm.Machine()
    cpu = box.cpu()
    for _ in range(gpus):
        switch = box.switch(cpu)
        box.nvlink(box.gpu(switch, capability), count=12)
        box.nic(switch, 200)
    return box.cluster(nodes)


def nvlink_chain():
    """The two ends reach each other only through the GPU in the middle."""
    box = nm.Machine()
    cpu = box.cpu()
    left, middle, right = (box.gpu(cpu, 70) for _ in range(3))
    box.nvlink(left, middle, count=2)
    box.nvlink(middle, right, count=2)
    return box.cluster()


def one_nic_for_two():
    """The second GPU is far from the NIC, and sends through the first."""
    box = nm.Machine()
    near, far = box.switch(box.cpu()), box.switch(box.cpu())
    box.nvlink(box.gpu(near, 90), box.gpu(far, 90), count=8)
    box.nic(near, 200)
    return box.cluster(2)


def lone_gpus(nodes=2, capability=90, kind="infiniband"):
    box = nm.Machine()
    switch = box.switch(box.cpu())
    box.gpu(switch, capability)
    box.nic(switch, 100, kind=kind)
    return box.cluster(nodes)


@dataclass
class Setup:
    cluster: nm.Cluster
    transport: str  # a pattern that some connection's name must match
    stages: set[str]  # these must be among the stages of a Simple AllReduce by Ring
    env: dict = field(default_factory=dict)
    fabric: nm.Fabric | None = None
    registered: bool = False


H100, A100 = nvswitch_box(1, 3, 90), nvswitch_box(1, 3, 80)
LEAF_EACH = nm.Fabric(nodes_per_leaf=1, spines=3)
GDR, SOME_QPS = r"NET/IB/\d/GDRDMA", variables(IB_QPS_PER_CONNECTION=3)

SETUPS = {
    "NVLink": Setup(H100, "P2P/CUMEM", {WRITE, DRAIN_GPU}),
    "NVLink, registered": Setup(H100, "P2P/CUMEM", {WRITE, DIRECT}, registered=True),
    "read": Setup(A100, "P2P/CUMEM/read", {FILL_GPU, READ}),
    "read, registered": Setup(A100, "P2P/CUMEM/read", {READ, DIRECT}, registered=True),
    "indirect": Setup(nvlink_chain(), "P2P/indirect", {FILL_RELAY}, registered=True),
    "PCIe": Setup(nm.Cluster.preset("pcie-box-8", gpus_per_node=3), "P2P/CUMEM", {WRITE}),
    "across sockets": Setup(two_sockets(), "P2P/CUMEM", {WRITE}, variables(P2P_LEVEL="SYS")),
    "SHM": Setup(two_sockets(), "SHM/direct/direct", {FILL_HOST, DRAIN_HOST}, registered=True),
    "NIC inside a node": Setup(H100, GDR, {"clear to send"}, variables(P2P_DISABLE=1, SHM_DISABLE=1)),
    "Socket": Setup(lone_gpus(3, kind="socket"), "NET/Socket/0", {FILL_HOST, "TCP", DRAIN_HOST}),
    "GDR at both ends": Setup(lone_gpus(3, 80), GDR, {FILL_GPU, "RDMA_READ to flush", DRAIN_GPU}),
    "GDR at one end": Setup(lone_gpus(3), "NET/IB/0", {FILL_HOST, DRAIN_GPU}, variables(NET_GDR_READ=0)),
    "no GDR": Setup(lone_gpus(3), "NET/IB/0", {FILL_HOST, DRAIN_HOST}, variables(NET_GDR_LEVEL="LOC")),
    "QPs in turn": Setup(lone_gpus(3), GDR, {"RDMA_WRITE_WITH_IMM"}, SOME_QPS, LEAF_EACH),
    "QPs split": Setup(
        lone_gpus(3, 80),
        GDR,
        {"RDMA_WRITE"},
        SOME_QPS | variables(IB_SPLIT_DATA_ON_QPS=1, IB_AR_THRESHOLD=256),
        LEAF_EACH,
    ),
    "NVLink and IB": Setup(
        nvswitch_box(2, 2, 80), "P2P/CUMEM/read", {DIRECT, "RDMA_READ to flush"}, {}, LEAF_EACH, True
    ),
    "PXN": Setup(one_nic_for_two(), r"NET/IB/0\(\d\)/GDRDMA", {FILL_RELAY}),
}


def hops(trace, name):
    return [hop for hop in trace.hops if hop.stage.name == name]


def numbered(ranks, size):
    """`size` bytes for each rank. No element is zero, and no two are the same."""
    return list(np.arange(1, ranks * size // 4 + 1, dtype=np.int32).reshape(ranks, -1))

"""Plausible wrong answers to chapter 16's exercises."""

from collections import Counter


def tally(log, skip="[receive]", is_gdr=lambda words: "GDRDMA" in words, sockets="sockets"):
    counts = Counter()
    for line in log.splitlines():
        if " via " in line and skip not in line:
            words = line.split(" via ")[1].split("/")
            network = sockets if "Socket" in words else "GDR" if is_gdr(words) else "host RDMA"
            counts[network if words[0] == "NET" else words[0]] += 1
    return counts


def plain_bisection(nodes, is_slow):
    while len(nodes) > 1:
        half = len(nodes) // 2
        nodes = nodes[:half] if is_slow(nodes[:half]) else nodes[half:]
    return nodes[0]


def leave_one_out(nodes, is_slow):
    return next(node for node in nodes if not is_slow([other for other in nodes if other != node]))


FIRST = {"A": "few channels", "B": "no gdr", "C": "no p2p"}
HARDER = {"D": "forced protocol", "E": "healthy", "F": "cannot tell"}

MISTAKES = {
    "busbw_ceiling": [
        (lambda nodes, nvlink, nics, gbps: min(nvlink, nics * gbps / 8), "one node"),
        (lambda nodes, nvlink, nics, gbps: min(nvlink, nics * gbps), "in bits"),
        (lambda nodes, nvlink, nics, gbps: min(nvlink, gbps / 8), "different NIC"),
        (lambda nodes, nvlink, nics, gbps: nvlink if nodes == 1 else nics * gbps / 8, "GPU to GPU"),
    ],
    "tally_connections": [
        (lambda log: tally(log, skip="nothing"), "Both ends"),
        (lambda log: tally(log, is_gdr=lambda words: words[-1] == "GDRDMA"), "last word"),
        (lambda log: tally(log, sockets="host RDMA"), "not RDMA at all"),
        (lambda log: {kind: log.count(kind) for kind in ("P2P", "SHM")}, "Only a line with"),
    ],
    "first_diagnoses": [
        (FIRST | {"C": "few channels"}, "symptom"),
        (FIRST | {"B": "sockets"}, "Which network"),
        (FIRST | {"A": "channels"}, "Choose one of"),
    ],
    "harder_diagnoses": [
        (HARDER | {"D": "healthy"}, "small end"),
        (HARDER | {"E": "no p2p"}, "crosses a CPU"),
        (HARDER | {"F": "no gdr"}, "NET lines"),
        (HARDER | {"F": "healthy"}, "ceiling"),
    ],
    "find_bad_node": [
        (plain_bisection, "needs a partner"),
        (leave_one_out, "the budget is 2"),
        (lambda nodes, is_slow: is_slow(nodes[0]), "list of the nodes' names"),
    ],
}

"""Plausible wrong answers to chapter 06's exercises."""

ORDER = ["NVL", "NVB", "PIX", "PXB", "PHB", "SYS"]


def choosing(detour):
    return lambda p2p, inside, nics, env: "NET" if detour(inside, nics) else "P2P" if p2p else "SHM"


def traffic(collective, k, size):
    return (2 if collective == "all_reduce" else 1) * (k - 1) * size // k


MISTAKES = {
    "may_use_p2p": [
        (lambda path, env: ORDER.index(path) < 3, "exactly at the level"),
        (lambda path, env: ORDER.index(path) <= 3, "moves the limit"),
        (lambda path, env: path <= "PXB", "spelling"),
        (lambda path, env: ORDER.index(path) <= ORDER.index(env.get("NCCL_P2P_LEVEL", "PXB")), "overrules"),
    ],
    "pick_transport": [
        (choosing(lambda inside, nics: False), "step aside"),
        (choosing(lambda inside, nics: max(nics) > inside), "both NICs"),
        (choosing(lambda inside, nics: min(nics) >= inside), "tie"),
        (choosing(lambda inside, nics: min(nics) > inside), "Look at env"),
    ],
    "socket_rates": [
        ({"shm": 6, "p2p": 4, "share_to_tie": 0.75}, "overlap"),
        ({"shm": 12, "p2p": 3, "share_to_tie": 0.75}, "not to PCIe"),
        ({"shm": 12, "p2p": 4, "share_to_tie": 1}, "needs less"),
    ],
    "fifo_bytes": [
        (lambda name, k, size, registered: 0 if registered else traffic(name, k, size), "partial sum"),
        (lambda name, k, size, registered: traffic(name, k, size), "skips the FIFO"),
    ],
    "needless_shm": [
        (lambda log, paths: sorted(paths) if "SHM" in log else [], "normal choice"),
        (lambda log, paths: sorted(pair for pair in paths if paths[pair] in ORDER[:4]), "healthy"),
        (lambda log, paths: [], "its path, NVL"),
        (lambda log, paths: [paths[4, 5]], "in brackets is the device"),
    ],
}

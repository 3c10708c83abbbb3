"""Plausible wrong answers to the exercises of chapter 04."""

from ncclmini.planning.trees import first_tree


def unrotated(route, nodes):
    return [node * len(route) + gpu for node in range(nodes) for gpu in route]


def rotates_the_route(route, nodes):
    return unrotated(route[route.index(0) :] + route[: route.index(0)], nodes)


def ignores_the_edge(node, nodes):
    b = node & -node
    return -1 if node == 0 else node + b if (node + b) % (4 * b) else node - b


def always_mirrors(first):
    return [-1 if parent < 0 else len(first) - 1 - parent for parent in reversed(first)]


def counts(pool, size):
    return pool, max(1, min(pool, size // 32768))


LOG = {"pool": 16, "rank_0_receives_from": 1, "rail": 2, "parent_of_10": 2, "root_of_channel_10": 10}

MISTAKES = {
    "stitch_ring": [
        (unrotated, "start at rank 0"),
        (rotates_the_route, "Rotate the finished ring"),
        (lambda route, nodes: route * nodes, "Turn them into ranks"),
    ],
    "tree_parent": [
        (ignores_the_edge, "no such node"),
        (lambda node, nodes: node - (node & -node) if node else -1, "next level up"),
        (lambda node, nodes: first_tree(node, nodes).parent, "first_tree"),
    ],
    "second_tree_parents": [
        (always_mirrors, "odd number of nodes, shift"),
        (lambda first: first[::-1], "new labels too"),
        (lambda first: [len(first) - 1 - parent for parent in reversed(first)], "-1 is not a node"),
    ],
    "channel_counts": [
        (lambda routes, size, least, most: counts(max(min(routes, most), least), size), "two channels"),
        (lambda routes, size, least, most: counts(min(max(2 * routes, least), most), size), "last word"),
        (lambda routes, size, least, most: (2 * routes, min(2 * routes, size // 32768)), "needs one channel"),
    ],
    "read_channel_log": [
        (LOG | {"rank_0_receives_from": 7}, "sends to 7"),
        (LOG | {"rail": 3}, "enter node 1"),
        (LOG | {"parent_of_10": 11}, "parent comes last"),
    ],
    "nodes_from_log": [(9, "odd count"), (16, "rank 1's parent"), (6, "child called 8")],
}

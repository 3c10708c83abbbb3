from ncclmini.algorithms.beyond.halving_doubling import recursive_doubling_all_reduce
from ncclmini.algorithms.beyond.sccl import search


def doubling_round_all_ranks(rank, loop):
    k, me = rank.size, rank.number
    rank.copy(loop.whole)
    for bit in range((k - 1).bit_length()):
        link = rank.peers([(me - 2**bit) % k], [(me + 2**bit) % k])
        link.send_from_output(loop.whole)
        link.recv_reduce_copy(loop.whole.from_output())


def doubling_that_receives_first(rank, loop):
    rank.recv_reduce_copy(loop.whole)
    rank.send(loop.whole)


def everything_to_everybody(rank, loop):
    others = [other for other in range(rank.size) if other != rank.number]
    rank.peers(destinations=others).send(loop.whole)
    rank.peers(sources=others).recv_reduce_copy(loop.whole)


def with_a_second_team(rank, loop):
    others = [other for other in range(rank.size) if other != rank.number]
    rank.team("sender", destinations=others).send(loop.whole)
    rank.peers(sources=others).recv_reduce_copy(loop.whole)


def sends_all_it_has(k, links):
    held, steps = [{rank} for rank in range(k)], 0
    while any(len(blocks) < k for blocks in held):
        held = [held[rank].union(*(held[a] for a, b in links if b == rank)) for rank in range(k)]
        steps += 1
    return steps


def greedy(pick):
    def fewest_steps(k, links):
        held, steps = [{rank} for rank in range(k)], 0
        while any(len(blocks) < k for blocks in held):
            after = [set(blocks) for blocks in held]
            for a, b in links:
                after[b].add(pick(held[a] - after[b], default=b))
            held, steps = after, steps + 1
        return steps

    return fewest_steps


def asks_the_package(k, links):
    return len(search([[int((a, b) in links) for b in range(k)] for a in range(k)]).steps)


RIGHT = {"latency_bound_us": 8, "bandwidth_bound_us": 220, "greatest_speedup": 1.2}
CHAIN = {1: 0, 2: 1, 3: 2}

MISTAKES = {
    "room_to_win": [
        (RIGHT | {"latency_bound_us": 7.17}, "Round the logarithm up"),
        (RIGHT | {"bandwidth_bound_us": 110}, "must hear it too"),
        (RIGHT | {"greatest_speedup": 264 / 228}, "do not add up"),
        (RIGHT | {"greatest_speedup": 33}, "divide by the larger"),
        (RIGHT | {"bandwidth_bound_us": 230.7}, "not 6 MiB"),
    ],
    "doubling_all_reduce": [
        (doubling_round_all_ranks, "counted twice"),
        (doubling_that_receives_first, "deadlock"),
        (everything_to_everybody, "messages (budget"),
        (recursive_doubling_all_reduce, "Write your own"),
    ],
    "packed_trees": [
        ([CHAIN], "room for 4"),
        ([CHAIN] * 4, "4 trees send from GPU 0 to GPU 1"),
        ([{0: 1, 1: 2, 2: 3}], "child: parent"),
        ([{1: 0, 2: 3, 3: 2}], "in a circle"),
        (CHAIN, "a list of trees"),
    ],
    "fewest_steps": [
        (sends_all_it_has, "only one block"),
        (lambda k, links: k - 1, "the ring's count"),
        (greedy(min), "every choice"),
        (greedy(max), "every choice"),
        (asks_the_package, "Write your own"),
    ],
    "beat_nccl": [
        (everything_to_everybody, "too slow"),
        (everything_to_everybody, "sends 7 buffers (the ring: 1.75). Longest chain: 1 hop."),
        (lambda rank, loop: rank.copy(loop.whole), "disqualified. Wrong (missing)"),
        (with_a_second_team, "the rules allow one"),
    ],
}

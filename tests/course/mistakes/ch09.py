from ncclmini.algorithms import ring


def gather_against_the_flow(rank, loop):
    k, me = rank.size, rank.position
    rank.copy_send(loop.chunk(me))
    for step in range(1, k - 1):
        rank.recv_copy_send(loop.chunk(me + step))
    rank.recv(loop.chunk(me + k - 1))


def gather_without_own_block(rank, loop):
    k, me = rank.size, rank.position
    rank.send(loop.chunk(me))
    for step in range(1, k - 1):
        rank.recv_copy_send(loop.chunk(me - step))
    rank.recv(loop.chunk(me + 1))


def gather_that_forwards_the_last_block(rank, loop):
    rank.copy_send(loop.chunk(rank.position))
    for step in range(1, rank.size):
        rank.recv_copy_send(loop.chunk(rank.position - step))


def scatter_from_own_block(rank, loop):
    k, me = rank.size, rank.position
    rank.send(loop.chunk(me))
    for step in range(1, k - 1):
        rank.recv_reduce_send(loop.chunk(me - step))
    rank.recv_reduce_copy(loop.chunk(me + 1))


def scatter_without_own_share(rank, loop):
    k, me = rank.size, rank.position
    rank.send(loop.chunk(me - 1))
    for step in range(1, k - 1):
        rank.recv_reduce_send(loop.chunk(me - 1 - step))
    rank.recv(loop.chunk(me))


def all_reduce_unfused(rank, loop):
    k, me = rank.size, rank.position
    ring_steps(rank.send, rank.recv_reduce_send, rank.recv_reduce_copy, loop, me - 1, k)
    ring_steps(rank.send_from_output, rank.recv_copy_send, rank.recv, loop, me, k)


def halves_glued_together(rank, loop):
    k, me = rank.size, rank.position
    ring_steps(rank.send, rank.recv_reduce_send, rank.recv_reduce_copy, loop, me - 1, k)
    ring_steps(rank.copy_send, rank.recv_copy_send, rank.recv, loop, me, k)


def ring_steps(first, middle, last, loop, start, k):
    for step, primitive in enumerate([first, *[middle] * (k - 2), last]):
        primitive(loop.chunk(start - step))


def all_reduce_that_keeps_adding(rank, loop):
    k, me = rank.size, rank.position
    rank.send(loop.chunk(me - 1))
    for step in range(1, 2 * k - 2):
        rank.recv_reduce_copy_send(loop.chunk(me - 1 - step))
    rank.recv(loop.chunk(me + 1))


def whole_buffer_once_round(rank, loop):
    rank.send(loop.whole)
    for _ in range(rank.size - 2):
        rank.recv_reduce_send(loop.whole)
    rank.recv_reduce_copy(loop.whole)


def one_way(rank, loop):
    k = rank.size
    adding, copying = [rank.recv_reduce_send] * (k - 2), [rank.recv_copy_send] * (k - 2)
    for step, primitive in enumerate([rank.send, *adding, rank.recv_reduce_copy_send, *copying, rank.recv]):
        primitive(loop.chunk(rank.position - 1 - step))


def one_direction_after_the_other(rank, loop, equal_arcs=False):
    k, me = rank.size, rank.position
    behind, ahead = (me - 1) % k, (me + 1) % k
    arcs = [(rank, 1, k // 2), (rank.peers([ahead], [behind]), -1, k // 2 if equal_arcs else (k - 1) // 2)]
    for way, sign, length in arcs:
        way.send(loop.chunk(me + sign * length))
        for distance in range(length - 1, 0, -1):
            way.recv_reduce_send(loop.chunk(me + sign * distance))
    rank.peers([behind, ahead], [behind, ahead]).recv_reduce_copy_send(loop.chunk(me))
    for way, sign, length in arcs:
        for distance in range(1, length):
            way.recv_copy_send(loop.chunk(me - sign * distance))
        way.recv(loop.chunk(me - sign * length))


def costs(**wrong):
    return {"time_us": 3042, "time_with_double_b_us": 2543, "break_even_mb": 51.2} | wrong


MISTAKES = {
    "block_handled": [
        (lambda position, step, k: (position + step) % k, "started behind you"),
        (lambda position, step, k: position - step, "The ring closes"),
    ],
    "ring_all_gather": [
        (gather_against_the_flow, "right with 2 ranks, wrong with 3"),
        (gather_without_own_block, "None of rank 0's steps stores block 0"),
        (gather_that_forwards_the_last_block, "never receives"),
        (ring.ring_all_gather, "Write your own"),
    ],
    "ring_reduce_scatter": [
        (scatter_from_own_block, "holds only its own block"),
        (scatter_without_own_share, "rank 0's block 0 lacks rank 0's share"),
        (ring.ring_reduce_scatter, "Write your own"),
    ],
    "ring_all_reduce": [
        (all_reduce_unfused, "4 steps (budget 3)"),
        (halves_glued_together, "from its input and overwrote the finished sum"),
        (all_reduce_that_keeps_adding, "counted twice"),
        (whole_buffer_once_round, "× N bytes sent (budget"),
        (lambda rank, loop: ring.ring_all_reduce(rank, loop), "Write your own"),
    ],
    "large_ring_cost": [
        (costs(time_us=998), "leaves out α"),
        (costs(time_with_double_b_us=1521), "Only one of the two terms"),
        (costs(break_even_mb=0.1), "size of one chunk"),
    ],
    "two_way_all_reduce": [
        (one_way, "no better than the one-way ring"),
        (whole_buffer_once_round, "over budget"),
        (
            lambda rank, loop: one_direction_after_the_other(rank, loop, equal_arcs=True),
            "rank 3 brought the shares of ranks 2 and 3.\n  rank 1 brought the shares of ranks 2 and 1.",
        ),
        (one_direction_after_the_other, "wait for something that comes from the other"),
    ],
}

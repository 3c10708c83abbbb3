def star(switch_step="recv_send", gpu_step="recv"):
    def algorithm(rank, loop):
        switch = rank.size - 1
        if rank.number == switch:
            getattr(rank.peers(range(switch), range(switch)), switch_step)(loop.whole)
        else:
            link = rank.peers([switch], [switch])
            link.send(loop.whole)
            getattr(link, gpu_step)(loop.whole)

    return algorithm


def chain_that_forgets_to_add(rank, loop, g):
    me, switch = rank.number, rank.size - 1
    above, below = [me - 1 if me % g else switch], [me + 1]
    if me == switch:
        rank.peers(range(0, switch, g), range(0, switch, g)).recv_send(loop.whole)
    elif me % g == g - 1:
        rank.peers(above, above).send(loop.whole)
        rank.peers(above, above).recv(loop.whole)
    else:
        rank.peers(below, above).recv_send(loop.whole)
        rank.peers(above, below).recv_copy_send(loop.whole)


def gather_from_each_in_turn(rank, loop):
    k, me = rank.size, rank.number
    rank.copy(loop.block(me))
    for d in range(1, k):
        link = rank.peers([(me + d) % k], [(me - d) % k])
        link.send(loop.block(me))
        link.recv(loop.block((me + d) % k))


def doubling_past_the_end(rank, loop):
    k, me = rank.size, rank.number
    rank.copy(loop.block(me))
    for d in (2**i for i in range((k - 1).bit_length())):
        link = rank.peers([(me + d) % k], [(me - d) % k])
        link.send_from_output(*[loop.block((me + i) % k) for i in range(d)])
        link.recv(*[loop.block((me + d + i) % k) for i in range(d)])


RIGHT = {"algbw": 298.7, "link_rate": 317.3, "ring_slowdown": 1.514}

MISTAKES = {
    "be_the_switch": [
        (star(switch_step="recv_reduce_send"), "no data of its own"),
        (star(gpu_step="recv_reduce_copy"), "added twice"),
    ],
    "behind_the_busbw": [
        (RIGHT | {"algbw": 320}, "for 8 GPUs"),
        (RIGHT | {"link_rate": 298.7}, "own piece"),
        (RIGHT | {"ring_slowdown": 1.76}, "compares bytes"),
    ],
    "collnet_chain": [
        (chain_that_forgets_to_add, "missing from the sum"),
        (lambda rank, loop, g: star()(rank, loop), "no wire joins them"),
    ],
    "doubling_all_gather": [
        (gather_from_each_in_turn, "over budget"),
        (doubling_past_the_end, "3 ranks"),
        (lambda rank, loop: rank.send(loop.block(rank.number + rank.size)), "Block 2 does not exist"),
        (lambda rank, loop: rank.send([loop.block(rank.number)]), "Unpack the list"),
    ],
    "pxn_route": [
        (lambda s, r, g: [s, s // g * g + r % g, r], "no rank twice"),
        (lambda s, r, g: list(dict.fromkeys([s, r // g * g + s % g, r])), "sender's node"),
        (lambda s, r, g: [s, r], "different rails"),
    ],
}

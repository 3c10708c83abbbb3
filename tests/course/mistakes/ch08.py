"""Plausible wrong answers to the exercises of chapter 08."""

import numpy as np

from ncclmini.algorithms.ring import ring_all_reduce

NAMES = {
    "share": "copy_send",
    "relay": "recv_copy_send",
    "contribute": "recv_reduce_send",
    "finish": "recv_reduce_copy",
}


def forgets_own_block(rank, loop):
    rank.send(loop.chunk(rank.position))
    rank.recv(loop.chunk(rank.position + 1))


def receives_first(rank, loop):
    rank.recv(loop.chunk(rank.position + 1))
    rank.copy_send(loop.chunk(rank.position))


def invents_recv_copy(rank, loop):
    rank.copy_send(loop.chunk(rank.position))
    rank.recv_copy(loop.chunk(rank.position + 1))


def both_add_everything(rank, loop):
    rank.send(loop.whole)
    rank.recv_reduce_copy(loop.whole)


def sends_own_chunk(rank, loop):
    rank.send(loop.chunk(rank.position))
    rank.recv_reduce_copy_send(loop.chunk(rank.position))
    rank.recv(loop.chunk(rank.position + 1))


def search(moments=slice(None), report_receiver=False, fifos_left_out=0):
    def find(run, k, value):
        for sender in range(k - fifos_left_out):
            for moment in run.trace.fifo(sender, (sender + 1) % k)[moments]:
                for slot in range(8):
                    if moment.peek(slot, 4).view(np.float32)[0] == value:
                        return (sender + report_receiver) % k, slot
        return None

    return find


def ignores_short_loops(index, count, part_length, chunk_length, k):
    channel, offset = divmod(index, part_length)
    return channel, offset // (k * chunk_length), offset // chunk_length % k


def locating(multiple=4, buffer_ends=True):
    def locate(index, count, part_length, chunk_length, k):
        channel, offset = divmod(index, part_length)
        loop, offset = divmod(offset, k * chunk_length)
        part = min(part_length, count - channel * part_length) if buffer_ends else part_length
        length = min(k * chunk_length, part - loop * k * chunk_length)
        return channel, loop, offset // (multiple * -(-length // (multiple * k)))

    return locate


MISTAKES = {
    "name_the_primitive": [
        (NAMES | {"share": "send"}, "own output"),
        (NAMES | {"contribute": "recv_reduce_copy_send"}, "keeps nothing"),
    ],
    "pair_all_gather": [
        (forgets_own_block, "stores block 0"),
        (receives_first, "stuck"),
        (invents_recv_copy, "Plain recv already stores"),
    ],
    "pair_all_reduce": [
        (both_add_everything, "adds up 16 of the 16"),
        (sends_own_chunk, "belongs elsewhere"),
        (ring_all_reduce, "ring_all_reduce"),
    ],
    "find_in_slots": [
        (search(moments=slice(-1, None)), "Slots are reused"),
        (search(fifos_left_out=1), "from rank 2 to rank 0"),
        (search(report_receiver=True), "(sender, slot)"),
    ],
    "locate_element": [
        (ignores_short_loops, "short last loop"),
        (locating(buffer_ends=False), "The last part ends where the buffer ends"),
        (locating(multiple=1), "its loop has 14, in chunks of [8, 6, 0]"),
    ],
}

from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

import ncclmini as nm
from ncclmini.algorithms.textbook import central_all_reduce
from ncclmini.viz.palette import ALERT, FAINT, rank_colour
from ncclmini.viz.ring import ring_frames


def frames(collective, k, **options):
    return ring_frames(nm.run(collective, np.ones((k, 4 * k), np.float32), nm.Cluster.ideal(k), **options))


def shapes(picture, tag):
    return ElementTree.fromstring(picture.svg).findall(f".//{{*}}{tag}")


def box(rect):
    x, y, width, height = (float(rect.get(name)) for name in ("x", "y", "width", "height"))
    return x, y, x + width, y + height


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def cards_and_messages(picture, k):
    rects = shapes(picture, "rect")
    cards = [box(rect) for rect in rects if rect.get("stroke") in map(rank_colour, range(k))]
    messages = [box(rect) for rect in rects if (rect.get("width"), rect.get("fill")) == ("24", FAINT)]
    return cards, messages


@pytest.mark.parametrize("k", range(2, 9))
@pytest.mark.parametrize("collective", ["all_gather", "reduce_scatter", "all_reduce"])
def test_every_message_is_in_the_open(collective, k):
    picture = frames(collective, k)[1]
    cards, messages = cards_and_messages(picture, k)
    assert len(cards) == len(messages) == k
    assert not any(overlap(a, b) for a, b in combinations(cards + messages, 2))
    _, _, right, bottom = box(shapes(picture, "rect")[0])
    assert all(card[0] > 0 and card[1] > 0 and card[2] < right and card[3] < bottom for card in cards)


@pytest.mark.parametrize("k", [4, 6, 8])
def test_short_cuts_keep_their_messages_off_the_cards(k):
    cards, messages = cards_and_messages(frames("all_reduce", k, algo=central_all_reduce)[2], k)
    assert len(messages) == k - 1
    assert not any(overlap(card, message) for card in cards for message in messages)


def test_a_message_shows_every_block_and_hides_no_other_message():
    pictures = frames("all_gather", 5, algo="PAT")
    drawn = [cards_and_messages(picture, 5)[1] for picture in pictures]
    assert [len(blocks) for blocks in drawn if blocks] == [5, 5, 10]  # each rank lacks 1 + 1 + 2
    shrunk = [[(x + 1, y + 1, right - 1, bottom - 1) for x, y, right, bottom in blocks] for blocks in drawn]
    assert not any(overlap(a, b) for blocks in shrunk for a, b in combinations(blocks, 2))


def test_there_is_a_frame_for_the_start_and_for_each_step():
    assert [picture.alt.split(". ")[0] for picture in frames("all_reduce", 2)] == [
        "AllReduce, before the first step",
        "AllReduce, step 0: send",
        "AllReduce, step 1: recv_reduce_copy_send",
        "AllReduce, step 2 (the last): recv",
    ]


def test_outputs_fill_only_in_the_second_half():
    for picture, written in zip(frames("all_reduce", 3), [0, 0, 0, 3, 6, 9], strict=True):
        assert f"and {written} output chunks" in picture.alt


def test_only_misplaced_data_is_struck_out():
    def swapped(rank, loop):
        rank.send(loop.chunk(rank.position))
        rank.recv(loop.chunk(rank.position))

    assert frames("all_gather", 2, algo=swapped)[-1].svg.count(ALERT) == 2
    assert ALERT not in frames("all_gather", 2)[-1].svg


def test_too_many_ranks_are_refused_with_advice():
    with pytest.raises(nm.InvalidArgument, match=r"room for 8 ranks.*timeline"):
        frames("all_reduce", 9)

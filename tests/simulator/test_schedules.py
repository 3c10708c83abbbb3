"""The general form of a schedule: any peers, several teams, several sources, scratch, and several ranges."""

import numpy as np
import pytest

import ncclmini as nm
from tests.oracle import PROTOCOLS, assert_outputs, expected, random_inputs


def star_with_a_stem(rank, loop):
    """Ranks 2, 3 and 4 hang from rank 1, which hangs from rank 0. Data goes up and down at once."""
    children = {0: [1], 1: [4, 2, 3]}.get(rank.number, [])
    parent = {0: [], 1: [0]}.get(rank.number, [1])
    for piece in loop.pieces(20):
        if not parent:
            rank.peers(children, children).recv_reduce_copy_send(piece)
        elif children:
            rank.team("up", children, parent).recv_reduce_send(piece)
            rank.team("down", parent, children).recv_copy_send(piece)
        else:
            rank.team("up", (), parent).send(piece)
            rank.team("down", parent).recv(piece)


@pytest.mark.parametrize("proto", PROTOCOLS)
def test_two_teams_and_a_three_source_step(proto):
    scales = np.float32([[1], [1e3], [1e-2], [1e5], [7]])
    x = list(np.random.default_rng(0).normal(size=(5, 400)).astype(np.float32) * scales)
    run = nm.run("all_reduce", x, nm.Cluster.ideal(5), algo=star_with_a_stem, proto=proto)

    in_source_order = x[0] + (x[1] + x[4] + x[2] + x[3])
    assert not np.array_equal(in_source_order, x[0] + (x[1] + x[2] + x[3] + x[4]))
    assert_outputs(run.outputs, [in_source_order] * 5)
    up, down = ([s for s in run.trace.steps if (s.rank, s.team) == (1, team)] for team in ("up", "down"))
    assert {record.step.sources for record in up} == {(4, 2, 3)}
    assert up[1].end_ps < down[0].end_ps < up[-1].end_ps  # neither team waits for the other


def all_gather_in_one_message(rank, loop):
    """On three ranks, rank 0 collects the blocks and returns two of them to each rank as one message."""
    rank.copy(loop.block(rank.number))
    if rank.number == 0:
        for peer in (1, 2):
            rank.peers([peer]).recv(loop.block(peer))
        for peer in (1, 2):
            rank.peers((), [peer]).send_from_output(loop.block(0), loop.block(3 - peer))
    else:
        centre = rank.peers([0], [0])
        centre.send(loop.block(rank.number))
        centre.recv(loop.block(0), loop.block(3 - rank.number))


def test_a_step_can_name_several_ranges():
    inputs = random_inputs("all_gather", 3, 11)
    run = nm.run("all_gather", inputs, nm.Cluster.ideal(3), algo=all_gather_in_one_message)
    assert_outputs(run.outputs, expected("all_gather", inputs))
    assert [sent.payload_size for sent in run.trace.transfers if sent.sender == 0] == [88, 88]


def reduce_through_scratch(rank, loop):
    if rank.number == 0:
        rank.peers([1]).recv_reduce_copy(loop.whole.to_scratch(5))
        rank.peers([2]).recv_reduce_copy(loop.whole.from_scratch(5))
    else:
        rank.peers((), [0]).send(loop.whole)


def test_a_partial_sum_can_wait_in_scratch():
    inputs = random_inputs("reduce", 3, 9)
    run = nm.run("reduce", inputs, nm.Cluster.ideal(3), algo=reduce_through_scratch)
    assert_outputs(run.outputs, expected("reduce", inputs))


def test_an_actor_without_buffers_can_reduce_as_a_switch_does():
    def through_rank_3(rank, loop):
        if rank.number == 3:
            rank.peers(range(3), range(3)).recv_send(loop.whole)
        else:
            rank.peers([3], [3]).send(loop.whole)
            rank.peers([3], [3]).recv(loop.whole)

    inputs = random_inputs("all_reduce", 4, 7)
    run = nm.run("all_reduce", inputs, nm.Cluster.ideal(4), algo=through_rank_3)
    assert_outputs(run.outputs[:3], expected("all_reduce", inputs[:3]))
    assert not run.outputs[3].any()


@pytest.mark.parametrize(
    ("primitive", "stored", "sent"),
    [
        ("send", 0, 10),
        ("copy_send", 10, 10),
        ("recv", 1, None),
        ("recv_copy_send", 1, 1),
        ("recv_reduce_send", 0, 11),
        ("recv_reduce_copy", 11, None),
        ("recv_reduce_copy_send", 11, 11),
    ],
)
def test_what_each_primitive_stores_and_sends(primitive, stored, sent):
    def chain(rank, loop):
        if rank.number == 0 and primitive.startswith("recv"):
            rank.send(loop.whole)
        elif rank.number == 1:
            getattr(rank, primitive)(loop.whole)
        elif rank.number == 2 and sent is not None:
            rank.recv(loop.whole)

    run = nm.run("all_reduce", [np.array([value]) for value in (1, 10, 100)], nm.Cluster.ideal(3), algo=chain)
    assert [int(output[0]) for output in run.outputs] == [0, stored, sent or 0]


def test_everyone_receiving_first_hangs():
    with pytest.raises(nm.Hang, match=r"step 0 \(recv\)") as caught:
        nm.run(
            "all_reduce", [np.ones(4)] * 3, nm.Cluster.ideal(3), algo=lambda rank, loop: rank.recv(loop.whole)
        )
    assert caught.value.waiting == {0: [2], 1: [0], 2: [1]}


@pytest.mark.parametrize("proto", PROTOCOLS)
def test_a_sender_gets_eight_slots_ahead_and_no_further(proto):
    def send_first(pieces):
        def algorithm(rank, loop):
            for move in (rank.send, rank.recv):
                for piece in loop.pieces(pieces):
                    move(piece)

        return nm.run("all_reduce", [np.ones(72)] * 2, nm.Cluster.ideal(2), algo=algorithm, proto=proto)

    assert send_first(8).outputs[0].all()
    with pytest.raises(nm.Hang, match="room"):
        send_first(9)


def two_teams_one_fifo(rank, loop):
    for name in "ab":
        rank.team(name, (), [1 - rank.number]).send(loop.whole)


@pytest.mark.parametrize(
    ("collective", "algorithm", "words"),
    [
        ("all_reduce", lambda rank, loop: rank.send(0), "takes a chunk"),
        ("all_reduce", lambda rank, loop: rank.peers([5]), "from 0 to 1"),
        ("all_reduce", lambda rank, loop: rank.peers([rank.number]), "other ranks"),
        ("all_reduce", lambda rank, loop: rank.peers().recv(loop.whole), "no source"),
        ("all_reduce", two_teams_one_fifo, "one team"),
        ("all_gather", lambda rank, loop: rank.send(loop.chunk(1)), "only its own block"),
        ("all_gather", lambda rank, loop: rank.recv_reduce_send(loop.chunk(0)), "no operator"),
        ("all_gather", lambda rank, loop: rank.recv(loop.block(2)), "Block 2 does not exist"),
        ("all_gather", lambda rank, loop: rank.recv(loop.block(rank.size / 2)), "not 1.0. To divide, use //"),
        ("all_reduce", lambda rank, loop: rank.send(loop.chunk(rank.size / 2)), "not 1.0. To divide, use //"),
        ("broadcast", lambda rank, loop: rank.send(loop.whole), "only the root"),
    ],
)
def test_an_impossible_schedule_is_refused(collective, algorithm, words):
    with pytest.raises(nm.InvalidUsage, match=words):
        nm.run(collective, [np.ones(4)] * 2, nm.Cluster.ideal(2), algo=algorithm)


async def written_like_a_program(rank, loop):
    rank.copy(loop.whole)


def written_as_a_generator(rank, loop):
    yield rank.copy(loop.whole)


@pytest.mark.parametrize("algorithm", [written_like_a_program, written_as_a_generator])
def test_an_algorithm_whose_body_would_never_run_is_refused(algorithm):
    with pytest.raises(nm.InvalidUsage, match="plain function"):
        nm.run("all_reduce", [np.ones(4)] * 2, nm.Cluster.ideal(2), algo=algorithm)
    with pytest.raises(nm.InvalidUsage, match="plain function"):
        nm.predict("all_reduce", 32, nm.Cluster.ideal(2), algo=algorithm)

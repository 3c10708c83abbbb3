import numpy as np
import pytest

import ncclmini as nm
from ncclmini.units import parse_size

ONES = np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("collective", "inputs", "options", "words"),
    [
        ("all_reduce", [ONES, ONES[:3]], {}, r"Rank 1's input has shape \(3,\).*same shape"),
        ("all_reduce", [ONES, np.ones(4)], {}, "type float64.*same type"),
        ("all_reduce", [ONES], {}, "2 ranks.*one array per rank"),
        ("all_reduce", [ONES, [1, 2, 3, 4]], {}, "NumPy array, not list"),
        ("broadcast", [None, [1, 2, 3, 4]], {"root": 1}, "Rank 1's input must be a NumPy array"),
        ("all_reduce", [ONES.astype(np.int16)] * 2, {}, "element type 'int16'.*astype"),
        ("all_reduce", [ONES.astype(">f4")] * 2, {}, "byte order"),
        ("all_reduce", [ONES[::2]] * 2, {}, "not contiguous.*ascontiguousarray"),
        ("all_reduce", [ONES] * 2, {"op": "summ"}, "Did you mean 'sum'"),
        ("all_reduce", [ONES] * 2, {"channels": 0}, "1 or more"),
        ("all_reduce", [ONES] * 2, {"channels": 65}, "at most 64"),
        ("all_reduce", [ONES] * 2, {"env": "NCCL_PROTO=LL"}, "must be a dict"),
        ("broadcast", [ONES] * 2, {"root": 2}, "out of range.*0 to 1"),
        ("reduce", [ONES] * 2, {"root": -1}, "0 or more"),
        ("reduce_scatter", [ONES[:3]] * 2, {}, "Pad the buffer to 4"),
        ("all_redcue", [ONES] * 2, {}, "Did you mean 'all_reduce'"),
    ],
)
def test_run_names_the_cause_and_the_fix(collective, inputs, options, words):
    with pytest.raises(nm.InvalidArgument, match=words):
        nm.run(collective, inputs, nm.Cluster.ideal(2), **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda comm, y: comm.all_reduce(ONES[:3], y),
        lambda comm, y: comm.all_reduce(np.ones(4), y),
        lambda comm, y: comm.all_reduce(ONES, y, op="mean"),
        lambda comm, y: comm.all_reduce(ONES[:2], y[::2]),
        lambda comm, y: comm.all_reduce(ONES, np.broadcast_to(y, 4)),
        lambda comm, y: comm.all_gather(ONES, y),
        lambda comm, y: comm.broadcast(ONES, y, root=7),
    ],
)
def test_a_refused_call_touches_nothing_and_leaves_the_communicator_usable(call):
    async def program(comm):
        y = np.full(4, 7, np.float32)
        with pytest.raises(nm.InvalidArgument):
            call(comm, y)
        await comm.synchronize()
        comm.all_reduce(y, y)
        await comm.synchronize()
        return y.tolist()

    assert nm.Simulation(nm.Cluster.ideal(2)).launch(program) == [[14] * 4] * 2


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"NCCL_PROTO": "LL64"}, "Choose from: LL, LL128, Simple"),
        ({"NCCL_BUFFSIZE": "4M"}, "without a unit"),
        ({"NCCL_BUFFSIZE": 64}, "no room"),
    ],
)
def test_bad_variables_are_invalid_usage(env, words):
    with pytest.raises(nm.InvalidUsage, match=words):
        nm.run("all_reduce", [ONES] * 2, nm.Cluster.ideal(2), env=env)


def test_a_variable_that_is_not_modelled_warns():
    with pytest.warns(UserWarning, match="NCCL_PROTOS is not modelled.*NCCL_PROTO") as caught:
        nm.run("all_reduce", [ONES] * 2, nm.Cluster.ideal(2), env={"NCCL_PROTOS": "LL"})
    assert caught[0].filename == __file__


def test_the_real_environment_is_never_read(monkeypatch):
    monkeypatch.setenv("NCCL_PROTO", "LL")
    assert nm.run("all_reduce", [ONES] * 2, nm.Cluster.ideal(2)).plan.protocol == "Simple"


@pytest.mark.parametrize(
    "options", [{"ranks": 0}, {"ranks": 2.5}, {"bandwidth": 0}, {"alpha_us": -1}, {"atomic_bytes": 100}]
)
def test_impossible_clusters_are_refused(options):
    with pytest.raises(nm.InvalidArgument, match=next(iter(options))):
        nm.Cluster.ideal(**{"ranks": 2, **options})


@pytest.mark.parametrize(
    ("text", "size"),
    [("256MiB", 2**28), ("1 GB", 10**9), ("8G", 2**33), ("1.5 KiB", 1536), ("12", 12), (7, 7)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "lots", "-1 MiB", "400 Gb", -1, 1.5])
def test_unreadable_sizes(text):
    with pytest.raises(nm.InvalidArgument):
        parse_size(text)

"""Thirty wrong or odd programs end here as they did under real NCCL, on each rank."""

import warnings
from collections import Counter

import numpy as np
import pytest

import ncclmini as nm
from tests.recordings import recorded_programs

PROGRAMS = recorded_programs()
CODES = {nm.InvalidArgument: 4, nm.InvalidUsage: 5, type(None): 0}
CLUSTER = nm.Cluster.preset("h100-tcp", nodes=2)
MISTAKEN_BUT_FINISHED = {
    "count differs, large",
    "dtype differs, same width",
    "op differs",
    "each is its own root",
    "send smaller than receive",
}


def make_call(comm, call, send, recv):
    options = {name: call[name] for name in ("op", "root") if name in call}
    match call["call"]:
        case "GroupStart":
            comm.group_start()
        case "GroupEnd":
            comm.group_end()
        case "Send":
            comm.send(send, call["peer"])
        case "Recv":
            comm.recv(recv, call["peer"])
        case "AllGather":
            comm.all_gather(send, np.tile(recv, 2))
        case name:
            {"AllReduce": comm.all_reduce, "Broadcast": comm.broadcast}[name](send, recv, **options)


def replay(scenario):
    async def program(comm):
        calls = scenario["calls"][comm.rank]
        shape = next((call for call in calls if "count" in call), {"count": 1, "dtype": "float32"})
        values = [float(value) for value in shape.get("values", [comm.rank + 1])]
        send = np.tile(np.array(values, shape["dtype"]), shape["count"] // len(values))
        recv = np.zeros_like(send)
        try:
            for call in calls:
                make_call(comm, call, send, recv)
            await comm.synchronize(timeout_us=3e6)
        except nm.Timeout:
            error = comm.async_error
            comm.abort()
            return {"outcome": "hangs", "async_error": CODES[type(error)]}
        except nm.NcclError as error:
            return {"outcome": "error", "code": CODES[type(error)]}
        return {"outcome": "completes", "async_error": CODES[type(comm.async_error)], "output": recv}

    try:
        simulation = nm.Simulation(CLUSTER, env=scenario["env"], connected=not scenario["env"])
    except nm.NcclError as error:
        return [{"outcome": "error", "code": CODES[type(error)]}] * 2, []
    with warnings.catch_warnings(action="ignore"):
        return simulation.launch(program), simulation.warnings


@pytest.mark.parametrize("name", PROGRAMS)
def test_ends_as_under_real_nccl(name):
    outcomes, reported = replay(PROGRAMS[name])
    for ours, theirs in zip(outcomes, PROGRAMS[name]["seen"], strict=True):
        assert ours["outcome"] == theirs["outcome"]
        assert ours.get("async_error") == theirs.get("async_error")
        if "error" in theirs:
            assert theirs["error"].startswith(f"code {ours['code']}:")
        if "output" in theirs:
            assert [str(value) for value in ours["output"].tolist()] == theirs["output"]
        if "output_value_counts" in theirs:
            values, counts = np.unique(ours["output"], return_counts=True)
            assert (
                Counter(dict(zip(map(str, values.tolist()), counts, strict=True)))
                == theirs["output_value_counts"]
            )
    if all(ours["outcome"] == "completes" for ours in outcomes):
        assert bool(reported) == (name in MISTAKEN_BUT_FINISHED)


def test_there_are_thirty():
    assert len(PROGRAMS) == 30

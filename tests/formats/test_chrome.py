import json
from itertools import groupby, pairwise

import numpy as np
import pytest

import ncclmini as nm


def exported(trace, folder):
    nm.save_chrome_trace(trace, folder / "trace.json", overwrite=True)
    events = json.loads((folder / "trace.json").read_text(encoding="utf-8"))["traceEvents"]
    return [event for event in events if event["ph"] == "X"], [
        event for event in events if event["ph"] == "M"
    ]


def test_every_step_and_byte_is_there_and_no_bars_of_a_thread_overlap(tmp_path):
    run = nm.run(
        "all_reduce", [np.ones(300_000, np.float32)] * 8, nm.Cluster.preset("gh200", nodes=2), algo="Tree"
    )
    bars, labels = exported(run.trace, tmp_path)
    assert sum("step" in bar["args"] for bar in bars) == len(run.trace.steps)
    assert sum(bar["args"].get("payload bytes", 0) for bar in bars) == 2 * 7 * 1_200_000
    assert max(bar["ts"] + bar["dur"] for bar in bars) == pytest.approx(run.time_us, abs=0.002)
    assert {bar["tid"] for bar in bars} == {
        label["tid"] for label in labels if label["name"] == "thread_name"
    }
    for _, row in groupby(bars, lambda bar: bar["tid"]):
        assert all(one["ts"] + one["dur"] <= other["ts"] + 1e-9 for one, other in pairwise(row))


def test_a_hang_and_a_users_names_export(tmp_path):
    async def program(comm):
        comm.stream.compute(5, name='"<b>α\n')
        if comm.rank:
            comm.recv(np.ones(1), 0)

    with pytest.raises(nm.Hang) as caught:
        nm.Simulation(nm.Cluster.ideal(2), connected=True).launch(program)
    names = [bar["name"] for bar in exported(caught.value.trace, tmp_path)[0]]
    assert names == ['"<b>α\n', '"<b>α\n', "call 1, recv(1 × float64, peer=0) (stuck)"]


def test_an_empty_trace_exports_and_a_file_is_not_overwritten(tmp_path):
    trace = nm.Simulation(nm.Cluster.ideal(1)).trace
    assert exported(trace, tmp_path) == ([], [])
    with pytest.raises(nm.InvalidArgument, match="overwrite=True"):
        nm.save_chrome_trace(trace, tmp_path / "trace.json")
    with pytest.raises(nm.InvalidArgument, match=r"run\.trace"):
        nm.save_chrome_trace("trace.json", trace)

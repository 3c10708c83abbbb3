"""Chapter 12: NCCL's estimate is often far off, yet its choice is good. The paper's findings have their own file."""

import json
import re
from dataclasses import fields, replace

import numpy as np
import pytest

import ncclmini as nm
from ncclmini.analysis.formulas import algbw, busbw
from ncclmini.analysis.measurements import sweep, sweep_names
from ncclmini.analysis.prediction import timing_with
from ncclmini.course.exercises.ch12_tuner import EXERCISES
from ncclmini.datafiles import data_path
from ncclmini.engine.fitted import costs_of
from ncclmini.errors import InvalidArgument
from ncclmini.planning.call import Call
from ncclmini.planning.planner import Planner
from ncclmini.settings import Settings
from ncclmini.transports.costs import Costs
from ncclmini.units import GiB, KiB, MiB
from ncclmini.viz.illustrations.benchmark_curves import forecast
from tools.chapter_source import CHAPTERS

SIZES = [16 * KiB * 4**i for i in range(10)]
SIX = [(algo, proto) for algo in ("Ring", "Tree") for proto in ("LL", "LL128", "Simple")]


def alps(nodes):
    return nm.Cluster.preset("gh200", nodes)


def enabled(plan):
    return {(c.algorithm, c.protocol): c for c in plan.candidates if not c.disabled}


@pytest.fixture(scope="module")
def calls():
    """For each measured call that NCCL models: its machine and size, and each predicted time over the measured one."""
    left_out = json.loads(data_path("presets", "fitted", "errors.json").read_bytes())
    rows = [
        (s.cluster.name, n, nm.plan(s.collective, n, s.cluster, **s.options).estimate_us / time, ours / time)
        for name in sweep_names()
        if (s := sweep(name)).collective not in ("all_to_all", "send_recv")
        for n, time, ours in zip(s.sizes.tolist(), s.times_us, left_out[name], strict=True)
    ]
    return np.rec.fromrecords(rows, names="machine,bytes,nccl,ours")


def test_nccls_estimate_is_often_far_off_and_mostly_too_hopeful(calls):
    errors = abs(calls.nccl - 1)
    assert 0.15 < np.median(errors) < 0.25
    assert np.percentile(errors, 90) > 0.5
    assert np.mean(calls.nccl < 1) > 0.7
    assert 5 * np.median(errors[calls.bytes >= GiB]) < np.median(errors[calls.bytes <= MiB])


def test_our_median_error_is_under_half_of_nccls_and_worst_on_the_papers_machine(calls):
    errors = abs(calls.ours - 1)
    assert 2 * np.median(errors) < np.median(abs(calls.nccl - 1))
    by_machine = {name: np.percentile(errors[calls.machine == name], 90) for name in set(calls.machine)}
    assert len(by_machine) == 5
    assert max(by_machine, key=by_machine.get) == "gh200"
    assert by_machine["gh200"] >= np.percentile(abs(calls.nccl - 1)[calls.machine == "gh200"], 90)
    assert len(fields(Costs)) == 16
    assert max(sweep(name).ranks for name in sweep_names()) == 80
    assert all(sweep(name).options.get("proto") != "LL128" for name in sweep_names())


def test_on_real_h100s_wrong_estimates_give_the_right_choice():
    estimates = {}
    for k in (2, 6):
        real = {algo: sweep(f"h100x{k}-{algo.lower()}-large-all_reduce") for algo in ("Ring", "NVLS")}
        assert all(one.sizes[-1] == 8 * GiB for one in real.values())
        plan = nm.plan("all_reduce", 8 * GiB, real["Ring"].cluster)
        assert plan.algorithm == min(real, key=lambda algo: real[algo].times_us[-1])
        estimates[k] = {algo: enabled(plan)[algo, "Simple"].estimate_us for algo in real}
    assert estimates[2]["NVLS"] == pytest.approx(
        2 * sweep("h100x2-nvls-large-all_reduce").times_us[-1], rel=0.05
    )
    assert estimates[6]["NVLS"] == pytest.approx(estimates[6]["Ring"], rel=0.001)


@pytest.mark.parametrize("nodes", [1, 16])
def test_the_tuner_typically_loses_next_to_nothing(nodes):
    def slowdown(size):
        times = [nm.predict("all_reduce", size, alps(nodes), algo=a, proto=p).time_us for a, p in SIX]
        return nm.predict("all_reduce", size, alps(nodes)).time_us / min(times)

    assert np.median([slowdown(size) for size in SIZES]) < 1.02


def test_reading_flags_is_what_holds_ll_back_between_nodes():
    planner = Planner(alps(16), Settings.read(None, algo="Ring", proto="LL"))
    call, costs = Call.of_size("all_reduce", 4 * GiB, "float32", 64), costs_of(alps(16))
    usual, free = (
        timing_with(c, planner, "all_reduce", call) for c in (costs, replace(costs, flag_rate=1e6))
    )
    assert usual.time_us > 1.5 * free.time_us


def test_the_winner_at_4_mib_is_best_at_neither_number_and_only_two_lines_are_straight():
    plan = nm.plan("all_reduce", 4 * MiB, alps(16))
    table = enabled(plan)
    assert set(table) == set(SIX)
    assert min(table, key=lambda name: table[name].latency_us) == ("Tree", "LL")
    assert max(table, key=lambda name: table[name].bandwidth) == ("Ring", "Simple")
    assert (plan.algorithm, plan.protocol) == ("Tree", "LL128")
    straight = {
        name
        for name, c in table.items()
        if np.isclose(c.estimate_us, c.latency_us + 4 * MiB / 1000 / c.bandwidth)
    }
    assert straight == {("Ring", "LL"), ("Ring", "LL128")}
    assert table["Ring", "LL128"].bandwidth == pytest.approx(0.92 * table["Ring", "Simple"].bandwidth)


@pytest.mark.parametrize("nodes", [1, 2, 7, 16])
def test_exercise_2_describes_nccls_own_latencies(nodes):
    table = enabled(nm.plan("all_reduce", KiB, alps(nodes)))
    levels = int(np.log2(nodes))
    assert table["Ring", "LL128"].latency_us == pytest.approx(14 + 2 * (3 * nodes * 1.9 + (nodes - 1) * 4))
    assert table["Tree", "LL128"].latency_us == pytest.approx(14 + 2 * (3 * 1.25 + levels * 8.5))


def test_ring_takes_over_later_on_more_nodes_and_not_on_two():
    def ring_from(nodes):
        sizes = [KiB * 4**i for i in range(13)]
        return next(n for n in sizes if nm.plan("all_reduce", n, alps(nodes)).algorithm == "Ring")

    assert ring_from(4) < ring_from(16) < ring_from(64) < ring_from(256)
    assert nm.plan("all_reduce", 16 * GiB, alps(2)).algorithm == "Tree"
    assert [nm.plan("all_reduce", 64 * MiB, alps(nodes)).protocol for nodes in (1, 16)] == ["Simple", "LL128"]


def test_exercise_3_quotes_a_real_sweep():
    real = sweep("a100x8-2n-hdr-azure-all_reduce")
    times = dict(zip(real.sizes.tolist(), real.times_us, strict=True))
    source = next(path for path in CHAPTERS if path.name == "12_tuner.py").read_text(encoding="utf-8")
    rows = re.findall(r"^# +(\d+) +([\d.]+) +([\d.]+) +([\d.]+)$", source, re.MULTILINE)
    assert len(rows) == 4
    for size, *figures in rows:
        n, time = int(size), times[int(size)]
        expected = [time, algbw(n, time), busbw("all_reduce", n, time, real.ranks)]
        assert list(map(float, figures)) == pytest.approx(expected, abs=0.006)
    rate = algbw(8 * GiB, times[8 * GiB])
    reading = {"ranks": real.ranks, "latency_us": times[KiB], "bandwidth": rate}
    reading["line_at_4_mib_us"] = times[KiB] + 4 * MiB / (1000 * rate)
    assert f"took {times[4 * MiB]:.0f} µs" in EXERCISES[2].judge(reading)


def test_slingshot_has_a_spike_that_the_simulator_lacks():
    real = sweep("gh200x4-4n-all_reduce")
    times = dict(zip(real.sizes.tolist(), real.times_us, strict=True))
    assert round(times[MiB] / times[2 * MiB]) == 7
    one, two = (nm.predict("all_reduce", n, real.cluster).time_us for n in (MiB, 2 * MiB))
    assert one < 1.2 * two


def test_a_small_ll_broadcast_gets_one_thin_channel():
    plan = nm.plan("broadcast", 16 * KiB, alps(16), proto="LL")
    assert (plan.channels, plan.threads) == (1, 96)


def test_on_100_000_gpus_all_reduce_hardly_changes_and_all_gather_pays_for_every_hop():
    few, many = (nm.Cluster.preset("dgx-h100", nodes) for nodes in (8, 12_500))
    assert (
        0.7 < nm.predict("all_reduce", GiB, many).time_us / nm.predict("all_reduce", GiB, few).time_us < 1.4
    )
    gathers = {n: nm.predict("all_gather", n, many) for n in (16 * KiB, 4 * MiB, GiB)}
    assert all(gathers[n].plan.algorithm == "Ring" and gathers[n].time_us > 1e5 for n in (4 * MiB, GiB))
    assert "AllGather of 1 GiB on 100,000 GPUs" in forecast(gathers, GiB).text()
    with pytest.raises(InvalidArgument, match="Choose a larger size"):
        forecast(gathers, 16 * KiB)

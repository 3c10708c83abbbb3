"""The simulator against calls recorded from real NCCL: the same choices, and the same output bit for bit.

By default only the calls that move little data are run. This runs them all:

    NCCLMINI_RECORDINGS=all pytest tests/test_recordings.py
"""

import os
from functools import cache

import pytest

import ncclmini as nm
from tests.recordings import digest_of, recorded_calls

CALLS = recorded_calls()
QUICK = [call for call in CALLS if call.size * call.ranks <= 4 << 20]
SHARE = os.environ.get("NCCLMINI_RECORDINGS") or "quick"
if SHARE not in ("quick", "all"):
    raise pytest.UsageError(f"NCCLMINI_RECORDINGS is {SHARE!r}. Set it to quick or all.")


@cache
def cluster_of(ranks):
    return nm.Cluster.preset("h100-tcp", nodes=ranks)


def choice(made):
    return made.algorithm, made.protocol, made.channels


@pytest.mark.parametrize("call", CALLS if SHARE == "all" else QUICK, ids=str)
def test_choice_and_output(call):
    cluster = cluster_of(call.ranks)
    run = nm.run(
        call.collective, call.inputs(), cluster, op=call.op or "sum", root=call.root or 0, env=call.env
    )
    assert choice(run.plan) == choice(call)
    assert digest_of(run.outputs) == call.digest


def test_choice_of_every_call():
    """A plan moves no data, so the large calls are quick too."""
    assert len(CALLS) == 1520
    for call in CALLS:
        cluster = cluster_of(call.ranks)
        plan = nm.plan(
            call.collective, call.size, cluster, dtype=call.dtype, op=call.op or "sum", env=call.env
        )
        assert choice(plan) == choice(call), str(call)


@pytest.mark.parametrize(
    "fields",
    [("collective", "algorithm", "protocol"), ("dtype",), ("op", "protocol"), ("ranks",)],
    ids="-".join,
)
def test_the_quick_share_leaves_out_no_kind_of_call(fields):
    def kinds(calls):
        return {tuple(getattr(call, field) for field in fields) for call in calls}

    assert kinds(QUICK) == kinds(CALLS)

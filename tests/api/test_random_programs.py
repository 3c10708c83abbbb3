"""Random correct programs give NumPy's results and no warning. With one mistake put in, it is reported.

NCCLMINI_EXAMPLES=2000 tries more of them than the usual few.
"""

import os
import warnings
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import ncclmini as nm
from tests.oracle import COLLECTIVES, OPERATIONS, expected

EXAMPLES = int(os.environ.get("NCCLMINI_EXAMPLES", "0"))
CLUSTERS = [
    nm.Cluster.ideal(3),
    nm.Cluster.ideal(4),
    nm.Cluster.ideal(7),
    nm.Cluster.preset("dgx-a100", nodes=2, gpus_per_node=3),
    nm.Cluster.preset("gh200", nodes=2),
    nm.Cluster.preset("pcie-box-4"),
    nm.Cluster.preset("h100-tcp", nodes=3),
]
KINDS = [*COLLECTIVES, "all_to_all", "gather", "scatter"]
REDUCING = ("all_reduce", "reduce", "reduce_scatter")
ROOTED = ("broadcast", "reduce", "gather", "scatter")
MESSAGES = ("send", "recv")
TYPES = ["int32", "float32", "int64", "uint8"]


def examples(usual):
    return settings(
        max_examples=EXAMPLES or usual,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@dataclass(frozen=True)
class Call:
    """One rank's call. `team` is 0 for the first communicator and 1 for the split one; `root` is a peer too."""

    serial: int
    kind: str
    team: int
    count: int
    dtype: str
    op: str
    root: int
    in_place: bool


@dataclass
class Job:
    """`rounds[gpu]` lists that GPU's rounds, each a list of calls. `manners` has each round's depth and stream."""

    cluster: nm.Cluster
    options: dict
    one_thread: bool
    wishes: list
    manners: list
    rounds: list

    def members(self, team, gpu):
        everyone = range(self.cluster.ranks)
        if team == 0:
            return list(everyone)
        same = [other for other in everyone if self.wishes[other][0] == self.wishes[gpu][0]]
        return sorted(same, key=lambda other: self.wishes[other][1])

    def calls(self, gpu):
        return [call for calls in self.rounds[gpu] for call in calls]

    def number(self, gpu, turn, index):
        team = self.rounds[gpu][turn][index].team
        earlier = [call for calls in self.rounds[gpu][:turn] for call in calls]
        return 1 + sum(call.team == team for call in earlier + self.rounds[gpu][turn][:index])


@st.composite
def jobs(draw):
    cluster = draw(st.sampled_from(CLUSTERS))
    options = {
        "connected": draw(st.booleans()),
        "proto": draw(st.sampled_from([None, "Simple", "LL"])),
        "channels": draw(st.sampled_from([1, 2])),
        "launch": draw(st.sampled_from(["process", "thread"])),
        "env": {"NCCL_NVLS_ENABLE": 0},
    }
    wishes = [(draw(st.integers(0, 1)), draw(st.integers(-2, 2))) for _ in range(cluster.ranks)]
    job = Job(cluster, options, draw(st.booleans()), wishes, [], [[] for _ in wishes])
    for turn in range(draw(st.integers(1, 4))):
        width = draw(st.integers(1, 3))
        for rounds in job.rounds:
            rounds.append([])
        for serial in range(3 * turn, 3 * turn + width):
            kind = draw(st.sampled_from([*KINDS, "send", "send", "send"]))
            count = 16 * draw(st.sampled_from([0, 1, 60, 700])) + serial + 1  # no two calls are alike
            details = draw(st.sampled_from(TYPES)), draw(st.sampled_from(list(OPERATIONS)))
            call = Call(serial, kind, draw(st.integers(0, 1)), count, *details, 0, draw(st.booleans()))
            add_call(job, call, draw(st.integers(0, 7)), draw(st.booleans()))
        alone = all(len(rounds[-1]) < 2 for rounds in job.rounds) and not job.one_thread
        job.manners.append((draw(st.integers(0 if alone else 1, 3)), draw(st.integers(0, 1))))
    return job


def add_call(job, call, choice, all_send):
    for gpu, rounds in enumerate(job.rounds):
        members = job.members(call.team, gpu)
        rank, size = members.index(gpu), len(members)
        if call.kind != "send":
            rounds[-1].append(replace(call, root=choice % size))
            continue
        to, source = (rank + choice) % size, (rank - choice) % size
        if all_send or rank == 0:
            rounds[-1].append(replace(call, root=to))
        if all_send or source == 0:
            rounds[-1].append(replace(call, kind="recv", root=source))


def data(call, gpu, size):
    """Small whole numbers, so that floats add and multiply exactly in any order."""
    blocks = size if call.kind in ("reduce_scatter", "all_to_all", "scatter") else 1
    return np.random.default_rng([call.serial, gpu]).integers(1, 5, call.count * blocks).astype(call.dtype)


def make(comm, call, stream):
    send = data(call, comm.gpu, comm.size)
    blocks = comm.size if call.kind in ("all_gather", "all_to_all", "gather") else 1
    recv = np.zeros(call.count * blocks, call.dtype)
    if call.kind in MESSAGES:
        getattr(comm, call.kind)(send if call.kind == "send" else recv, call.root, stream=stream)
        return recv
    if call.in_place and call.kind != "all_to_all":
        own = slice(comm.rank * call.count, (comm.rank + 1) * call.count)
        if recv.size > send.size:
            recv[own] = send
            send = recv[own]
        else:
            recv = send[own] if recv.size < send.size else send
    options = {"op": call.op} if call.kind in REDUCING else {}
    options |= {"root": call.root} if call.kind in ROOTED else {}
    getattr(comm, call.kind)(send, recv, stream=stream, **options)
    return recv


def right_answer(job, gpu, call):
    members = job.members(call.team, gpu)
    rank, size = members.index(gpu), len(members)
    inputs = [data(call, member, size) for member in members]
    match call.kind:
        case "send":
            return None
        case "recv":
            return inputs[call.root]
        case "all_to_all":
            return np.concatenate([np.split(array, size)[rank] for array in inputs])
        case "gather":
            return np.concatenate(inputs) if rank == call.root else None
        case "scatter":
            return np.split(inputs[call.root], size)[rank]
    return expected(call.kind, inputs, call.op, call.root)[rank]


def run(job):
    """Each GPU's results, in the order of its calls, and the warnings."""
    results = [[] for _ in job.rounds]

    async def program(comms):
        with comms[0].group():
            requests = [comm.split(*job.wishes[comm.gpu]) for comm in comms]
        teams = [(comm, await request) for comm, request in zip(comms, requests, strict=True)]
        streams = {comm.gpu: (comm.stream, comm.new_stream()) for comm in comms}
        for turn, (depth, stream) in enumerate(job.manners):
            with ExitStack() as groups:
                for _ in range(depth):
                    groups.enter_context(comms[0].group())
                for pair in teams:
                    gpu = pair[0].gpu
                    for call in job.rounds[gpu][turn]:
                        results[gpu].append(make(pair[call.team], call, streams[gpu][stream ^ call.team]))
        for pair in teams:
            for comm in pair:
                await comm.synchronize()

    simulation = nm.Simulation(job.cluster, **job.options)
    with warnings.catch_warnings(action="ignore", category=nm.NcclWarning):
        if job.one_thread:
            simulation.launch_host(program)
        else:
            simulation.launch(lambda comm: program([comm]))
    return results, simulation.warnings


def report_on(job):
    try:
        _, found = run(job)
    except nm.Hang as hang:
        return hang
    assert found, "The mistake went unreported."
    return found[0]


@examples(60)
@given(jobs())
def test_a_correct_program_gives_numpys_results_and_no_warning(job):
    results, found = run(job)
    assert not found
    for gpu, outputs in enumerate(results):
        for call, output in zip(job.calls(gpu), outputs, strict=True):
            if (right := right_answer(job, gpu, call)) is not None:
                np.testing.assert_array_equal(output, right, strict=True)


def pick(job, draw, suits):
    """A call on a communicator of three ranks or more, where there is a majority to tell who is wrong."""
    places = [
        (gpu, turn, index)
        for gpu, rounds in enumerate(job.rounds)
        for turn, calls in enumerate(rounds)
        for index, call in enumerate(calls)
        if len(members := job.members(call.team, gpu)) > 2
        and suits(call)
        and not (call.kind in MESSAGES and members[call.root] == gpu)
    ]
    assume(places)
    return draw(st.sampled_from(places))


def spoil(calls, index, mistake, others):
    """Put the mistake into one round's calls. `others` are the roots or peers that would be wrong."""
    call = calls[index]
    instead = {
        "collective": [replace(call, kind=KINDS[(KINDS + list(MESSAGES)).index(call.kind) % 8 - 1])],
        "count": [replace(call, count=2 * call.count + 20_000)],
        "type": [replace(call, dtype=TYPES[TYPES.index(call.dtype) - 1])],
        "op": [replace(call, op="max" if call.op == "sum" else "sum")],
        "root": [replace(call, root=others[0])],
        "peer": [replace(call, root=others[0])],
        "missing": [],
        "extra": [replace(call, count=call.count + 20_000), call],
    }
    calls[index : index + 1] = instead[mistake]


@pytest.mark.parametrize("mistake", ["collective", "count", "type", "op", "root", "missing", "extra"])
@examples(12)
@given(jobs(), st.data())
def test_a_wrong_collective_is_reported_with_its_rank_and_call(mistake, job, choices):
    kinds = {"op": REDUCING, "root": ROOTED}.get(mistake, KINDS)
    gpu, turn, index = pick(job, choices.draw, lambda call: call.kind in kinds)
    calls = job.rounds[gpu][turn]
    call, numbers = calls[index], {job.number(gpu, turn, index)}
    if mistake == "missing":
        # The call has no number on this rank. The report gives another rank's, or that of the one in its place.
        for other in job.members(call.team, gpu):
            place = next(
                i for i, theirs in enumerate(job.rounds[other][turn]) if theirs.serial == call.serial
            )
            numbers.add(job.number(other, turn, place))
        later = [one for one in job.calls(gpu) if one.team == call.team and one.serial > call.serial]
        numbers |= {job.number(gpu, turn, index) + i for i, one in enumerate(later) if one.kind in KINDS}
    spoil(calls, index, mistake, [int(call.root == 0)])
    report = report_on(job)
    assert report.ranks == (gpu,), str(report)
    assert report.call in numbers, str(report)


@examples(12)
@given(jobs(), st.data())
def test_a_last_call_that_only_one_rank_makes_is_reported(job, choices):
    gpu, turn, index = pick(job, choices.draw, lambda call: call.kind in KINDS)
    last = job.rounds[gpu][-1]
    last.append(job.rounds[gpu][turn][index])
    report = report_on(job)
    assert (report.ranks[0], report.call) == (gpu, job.number(gpu, len(job.manners) - 1, len(last) - 1)), str(
        report
    )


@examples(12)
@given(jobs(), st.data())
def test_a_swap_is_reported_with_its_rank_and_call(job, choices):
    gpu, turn, index = pick(job, choices.draw, lambda call: call.kind in KINDS)
    rounds = job.rounds[gpu]
    first = rounds[turn][index]
    later = [
        (calls, place)
        for calls in rounds
        for place, call in enumerate(calls)
        if call.kind in KINDS and call.team == first.team and call.serial > first.serial
    ]
    assume(later)
    calls, place = later[0]
    rounds[turn][index], calls[place] = calls[place], first
    report = report_on(job)
    assert (report.ranks, report.call) == ((gpu,), job.number(gpu, turn, index)), str(report)
    assert "in another order" in str(report)


@pytest.mark.parametrize("mistake", ["count", "type", "peer", "missing", "extra"])
@examples(12)
@given(jobs(), st.data())
def test_a_wrong_message_is_reported_with_its_rank_and_call(mistake, job, choices):
    """Two ends make no majority, so the report names the call of one, and need only involve the other."""
    gpu, turn, index = pick(job, choices.draw, lambda call: call.kind in MESSAGES)
    calls = job.rounds[gpu][turn]
    call, members = calls[index], job.members(calls[index].team, gpu)
    peer, number = members[call.root], job.number(gpu, turn, index)
    answer = next(
        place
        for place, theirs in enumerate(job.rounds[peer][turn])
        if theirs.serial == call.serial and theirs.kind != call.kind
    )
    answer_number = job.number(peer, turn, answer)
    spoil(calls, index, mistake, [rank for rank, other in enumerate(members) if other not in (gpu, peer)])
    report = report_on(job)
    cause = report.cause if isinstance(report, nm.Hang) else str(report)
    if mistake == "peer":
        assert (report.ranks[0], report.call) == (gpu, number), str(report)
        assert f"meant peer={call.root}" in cause
    else:
        assert set(report.ranks) <= {gpu, peer}, str(report)
        assert f"rank {gpu}" in cause, str(report)
        assert f"call {answer_number if mistake == 'missing' else number}" in cause, str(report)

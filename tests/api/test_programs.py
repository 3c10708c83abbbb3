"""Exceptions, forgotten awaits and interrupts."""

import gc
import sys
import traceback
import warnings

import numpy as np
import pytest

import ncclmini as nm
from ncclmini.runtime.limits import collector_paused

IDEAL = nm.Cluster.ideal(2)


def launch(program, **options):
    return nm.Simulation(IDEAL, **options).launch(program)


@pytest.mark.parametrize("in_a_kernel", [False, True])
def test_an_exception_keeps_its_rank_and_its_traceback(in_a_kernel):
    def culprit():
        raise KeyError("lost")

    async def program(comm):
        await comm.sleep(1)
        if comm.rank == 1:
            comm.stream.compute(1, culprit) if in_a_kernel else culprit()
        comm.bcast(np.ones(1))
        await comm.synchronize()

    with pytest.raises(KeyError) as caught:
        launch(program)
    assert caught.value.args == ("lost",)
    assert "of rank 1." in caught.value.__notes__[0]
    assert traceback.extract_tb(caught.tb)[-1].name == "culprit"


@pytest.mark.parametrize(
    "forget",
    [
        lambda comm: comm.synchronize(),
        lambda comm: comm.stream.synchronize(),
        lambda comm: comm.sleep(1),
        lambda comm: comm.destroy(),
        lambda comm: comm.split(0),
        lambda comm: comm.split(0).rank,
        lambda comm: list(comm.split(0)),
        lambda comm: comm.shrink([]).bcast(np.ones(1)),
        lambda comm: comm.init_rank(nm.UniqueId(), 1, 0),
    ],
)
def test_a_forgotten_await(forget):
    async def program(comm):
        forget(comm)

    with pytest.raises(nm.InvalidUsage, match=r"(?s)`await`.*lambda comm: "):
        launch(program)


def test_an_error_that_follows_from_a_forgotten_await_mentions_it():
    async def program(comm):
        x = np.ones(1)
        comm.all_reduce(x, x)
        comm.synchronize()
        assert x[0] == 2

    with pytest.raises(AssertionError, match="without `await`"):
        launch(program)


def test_awaiting_the_wrong_thing():
    async def a_call(comm):
        await comm.bcast(np.ones(1))

    async def a_method(comm):
        await comm.synchronize

    for program, words in ((a_call, "only enqueues"), (a_method, "with brackets")):
        with pytest.raises(TypeError, match=words):
            launch(program)


async def tidy(comm):
    x = np.ones(4)
    try:
        try:
            part = await comm.split(0)
            with comm.group():
                part.all_reduce(x, x)
            comm.stream.compute(1, lambda: np.add(x, 1, out=x))
            await part.synchronize()
        finally:
            await comm.sleep(1)
    finally:
        await comm.sleep(1)
    return x[0]


@collector_paused  # a collection runs Hypothesis's callback, and Python ignores an interrupt that lands there
def interrupted(simulation, at_line):
    """Launch with Ctrl-C pressed just before the n-th line of Python, and return how many lines ran."""
    lines, previous = 0, sys.gettrace()

    def trace(frame, event, _):
        nonlocal lines
        lines += event == "line"
        if lines == at_line and event == "line":
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        simulation.launch(tidy)
    except KeyboardInterrupt:
        return None
    finally:
        sys.settrace(previous)
    return lines


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_anywhere_leaves_nothing_behind():
    simulation, float_errors = nm.Simulation(IDEAL), np.geterr()
    assert simulation.launch(tidy) == [3, 3]
    lines = interrupted(simulation, None)
    with warnings.catch_warnings(record=True, action="always") as stray:
        points = [*range(1, 250), *range(250, lines - 100, 53)]
        ends = []
        for at_line in points:
            ends.append(interrupted(simulation, at_line))
            assert simulation.launch(tidy) == [3, 3]
            assert np.geterr() == float_errors
        gc.collect()
    assert ends == [None] * len(points)
    assert [str(warning.message) for warning in stray] == []

"""Runs a learner's `async` program on every rank, and turns hangs and warnings into feedback."""

import inspect
import warnings
from collections.abc import Callable, Coroutine
from typing import Any

from ncclmini.communicator import Communicator
from ncclmini.course.exercise import NotYet, trying
from ncclmini.errors import Hang, NcclWarning
from ncclmini.simulation import Simulation
from ncclmini.viz.streams import stream_timeline

Program = Callable[[Communicator], Coroutine[Any, Any, Any]]


def require_async(answer: object) -> None:
    if not inspect.iscoroutinefunction(answer):
        raise NotYet("the answer should be a function defined with `async def`. Pass its name without ().")


def launch_quietly(simulation: Simulation, program: Program, case: str, if_stuck: str) -> list[Any]:
    """What each rank returned. Warnings are left in `simulation.warnings`, for the judge to explain."""
    with warnings.catch_warnings(), trying(case):
        warnings.simplefilter("ignore", NcclWarning)
        try:
            return simulation.launch(program)
        except Hang as hang:
            raise NotYet(
                f"with {case}, it hangs. {if_stuck}", stream_timeline(hang.trace, "Your run")
            ) from None


def object_to_warnings(simulation: Simulation, case: str) -> None:
    if simulation.warnings:
        raise NotYet(f"with {case}: {simulation.warnings[0]}", stream_timeline(simulation.trace, "Your run"))

"""Runs one `async` program for each rank, on the virtual clock, without threads."""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any

from ncclmini.communicator import Clique, Communicator, Synchronize
from ncclmini.engine.engine import Engine
from ncclmini.engine.trace import Trace
from ncclmini.errors import InvalidArgument, InvalidUsage
from ncclmini.hardware.cluster import Cluster
from ncclmini.planning.planner import Planner
from ncclmini.settings import Environment, Settings

Program = Callable[[Communicator], Coroutine[Any, Any, Any]]


class Simulation:
    """A cluster and its settings. Every launch starts afresh, and leaves its record in `trace`."""

    def __init__(
        self,
        cluster: Cluster,
        *,
        algo: str | None = None,
        proto: str | None = None,
        channels: int | None = None,
        launch: str = "process",
        env: Environment | None = None,
        keep_slots: bool = False,
    ) -> None:
        self._planner = Planner(
            cluster, Settings.read(env, algo=algo, proto=proto, channels=channels, launch=launch)
        )
        self._keep_slots = keep_slots
        self.trace = Trace()

    def launch(self, program: Program) -> list[Any]:
        """Run `program(comm)` on every rank, and return what each returned."""
        engine = Engine(self._keep_slots)
        self.trace = engine.trace
        clique = Clique(engine, self._planner)
        hosts: list[_Host] = []
        try:
            for rank in range(self._planner.cluster.ranks):
                hosts.append(_Host(rank, program, Communicator(clique, rank)))
                engine.clock.after(0, hosts[-1].resume)
            engine.run()
        finally:
            for host in hosts:
                host.coroutine.close()
        return [host.result for host in hosts]


class _Host:
    """One rank's CPU thread: it runs the program until that awaits something."""

    def __init__(self, rank: int, program: Program, comm: Communicator) -> None:
        self.rank = rank
        self.result: Any = None
        if not callable(program) or not inspect.iscoroutine(coroutine := program(comm)):
            raise InvalidArgument(
                "launch takes a function defined as `async def program(comm):`, not yet called."
            )
        self.coroutine = coroutine

    def resume(self) -> None:
        try:
            request = self.coroutine.send(None)
        except StopIteration as finished:
            self.result = finished.value
            return
        except Exception as error:
            error.add_note(f"Raised by the program of rank {self.rank}.")
            raise
        if not isinstance(request, Synchronize):
            raise InvalidUsage(
                f"Rank {self.rank} awaited something outside the simulation, such as asyncio.sleep(). "
                "A program runs on the virtual clock, and can only await comm.synchronize()."
            )
        request.stream.when_idle(self.resume)

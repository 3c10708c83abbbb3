"""Watches the user's buffers, for overlaps that NCCL does not allow and for changes while a call is in flight."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ncclmini.buffers import is_in_place
from ncclmini.engine.arithmetic import Array
from ncclmini.engine.ledger import Finding
from ncclmini.engine.tasks import Task
from ncclmini.runtime.orders import Order

_IN_PLACE = {
    "all_gather": "sendbuff must be this rank's own block of recvbuff",
    "gather": "sendbuff must be the root's own block of recvbuff",
    "reduce_scatter": "recvbuff must be this rank's own block of sendbuff",
    "scatter": "recvbuff must be the root's own block of sendbuff",
    "all_to_all": "there is no such form: use two buffers",
}

Region = tuple[int, int]  # an address and a size
Use = tuple[Region, Order]


def overlaps(orders: Sequence[Order]) -> Iterator[Finding]:
    """The calls of a group run in no particular order, so none may write where another reads or writes."""
    for order in orders:
        shared = np.may_share_memory(order.send, order.recv)
        if shared and not is_in_place(order.call, order.member.rank, order.send, order.recv):
            rule = _IN_PLACE.get(order.call.collective, "they must be the very same buffer")
            yield _about(
                "overlap",
                order,
                f"has buffers that overlap, so its result is undefined. To work in place, {rule}.",
            )
    uses = [(_region(array), written, order) for order in orders for written, array in _buffers(order)]
    readers: list[Use] = []  # of those that start lower down, the ones that may still reach this far
    writers: list[Use] = []
    for region, written, order in sorted(uses, key=lambda use: use[0]):
        writers = [use for use in writers if sum(use[0]) > region[0]]
        if written:
            readers = [use for use in readers if sum(use[0]) > region[0]]
        for other_region, other in writers + readers if written else writers:
            to_itself = region == other_region and all(_is_to_itself(one) for one in (order, other))
            if other is not order and not to_itself:
                first, second = sorted((order, other), key=orders.index)
                advice = (
                    "A group's calls run in any order, and one of these writes there. Use separate buffers."
                )
                yield _about("group", second, f"shares memory with {first.name}, in the same group. {advice}")
                return
        (writers if written else readers).append((region, order))


class Watch:
    """User code runs only in short stretches, with the clock stopped. So whatever changes in one is its doing."""

    def __init__(self, findings: list[Finding]) -> None:
        self._findings = findings
        self._in_flight: dict[Region, dict[Task, tuple[Array, bool, Order]]] = {}
        self._regions: dict[Task, list[Region]] = {}
        self._seen: dict[Region, tuple[int, Array, bool, Order]] | None = None

    def add(self, launch: Task, orders: Sequence[Order]) -> None:
        """Kept by region, so that a thousand calls on one buffer cost no more to watch than one."""
        uses = {
            _region(array): (array, written, order) for order in orders for written, array in _buffers(order)
        }
        for region, use in uses.items():
            self._in_flight.setdefault(region, {})[launch] = use
        self._regions[launch] = list(uses)
        launch.when_done(self._remove)

    def note(self, order: Order) -> None:
        """Remember what the buffers hold now, unless an earlier call already has."""
        for written, array in _buffers(order):
            if self._seen is not None and _region(array) not in self._seen:
                self._seen[_region(array)] = _checksum(array), array, written, order

    def forget(self, orders: Sequence[Order]) -> None:
        """These calls were refused, so their buffers are free."""
        if self._seen:
            refused = set(orders)
            self._seen = {region: seen for region, seen in self._seen.items() if seen[-1] not in refused}

    def _remove(self, launch: Task) -> None:
        for region in self._regions.pop(launch):
            del self._in_flight[region][launch]
            if not self._in_flight[region]:
                del self._in_flight[region]

    @contextmanager
    def user_code(self, doer: str, among: Iterable[Task] | None = None) -> Iterator[None]:
        """Watch the buffers of every unfinished call, or only of those `among` some tasks."""
        self._seen = {}
        if among is None:
            uses = [(region, next(iter(users))) for region, users in self._in_flight.items()]
        else:
            uses = [(region, task) for task in among for region in self._regions.get(task, [])]
        for region, launch in uses:
            if not launch.cancelled:
                array, written, order = self._in_flight[region][launch]
                self._seen[region] = _checksum(array), array, written, order
        yield
        seen, self._seen = self._seen, None
        for checksum, array, written, order in seen.values():
            aborted = order.member.clique.ledger.endings.get(order.member.gpu) == "aborted"
            if not aborted and _checksum(array) != checksum:
                advice = (
                    "NCCL uses a buffer when the kernel runs, not when you call. Wait for the call first."
                )
                buffer = "recvbuff" if written else "sendbuff"
                self._findings.append(
                    _about("changed", order, f"was in flight when {doer} changed its {buffer}. {advice}")
                )


def _about(kind: str, order: Order, text: str) -> Finding:
    gpu = order.member.gpu
    return Finding(f"Rank {gpu}'s {order.name}, {text}", (gpu,), order.number, order.site, kind)


def _buffers(order: Order) -> list[tuple[bool, Array]]:
    return [(written, array) for written, array in ((False, order.send), (True, order.recv)) if array.size]


def _is_to_itself(order: Order) -> bool:
    return order.call.collective in ("send", "recv") and order.call.root == order.member.rank


def _region(array: Array) -> Region:
    return array.ctypes.data, array.nbytes


def _checksum(array: Array) -> int:
    return zlib.crc32(array.view(np.uint8).data)

"""Compares what the ranks asked for: the first calls that differ, or that some rank did not make."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from ncclmini.engine.ledger import Entry, Finding, Ledger, named
from ncclmini.planning.call import EXCHANGES, MESSAGES, Call

_ASPECTS: dict[str, Callable[[Call], str]] = {
    "collective": lambda call: f"called {call.collective}",
    "count": lambda call: (
        f"passed {call.count:,} element{'s' * (call.count != 1)}{' a block' * (call.blocks > 1)}"
    ),
    "dtype": lambda call: f"passed {call.dtype}",
    "op": lambda call: f"passed op={call.op}",
    "root": lambda call: f"passed root={call.root}",
}


class Absence(NamedTuple):
    """A call that these GPUs have not made, though another's `entry` needs it. They may only be late."""

    gpus: tuple[int, ...]
    number: int | None
    what: str
    entry: Entry


def compare(ledger: Ledger) -> list[Finding | Absence]:
    """Only the first trouble among the collectives, and between each two ranks: the rest follows from it."""
    among_messages = list(_compare_messages(ledger))
    # An exchange is just sends and receives, and may rightly be answered by those.
    ignored = MESSAGES if among_messages else MESSAGES + EXCHANGES
    if not among_messages and not _compare_collectives(ledger, ignored):
        return []
    trouble = _compare_collectives(ledger, MESSAGES)
    if trouble is None:
        return among_messages
    return [trouble, *(item for item in among_messages if _is_plain(item))]


def _is_plain(item: Finding | Absence) -> bool:
    return isinstance(item, Absence) and item.entry.call.collective in MESSAGES


def _compare_collectives(ledger: Ledger, ignored: tuple[str, ...]) -> Finding | Absence | None:
    histories = [
        [entry for entry in ledger.entries.get(rank, []) if entry.call.collective not in ignored]
        for rank in range(len(ledger.gpus))
    ]
    for index, row in enumerate(zip_longest(*histories)):
        made = [entry for entry in row if entry]
        if len({entry.call for entry in made}) > 1:
            return _difference(ledger, made, {rest[0].gpu: rest for h in histories if (rest := h[index:])})
        if len(made) < len(row):
            absent = tuple(gpu for gpu, entry in zip(ledger.gpus, row, strict=True) if not entry)
            return Absence(absent, made[0].number, f"{made[0]}{ledger.suffix}", made[0])
    return None


def _difference(ledger: Ledger, made: list[Entry], remaining: dict[int, list[Entry]]) -> Finding:
    """The ranks that disagree with the majority are taken to be wrong."""
    usual = Counter(entry.call for entry in made).most_common(1)[0][0]
    model = next(entry for entry in made if entry.call == usual)
    odd = [entry for entry in made if entry.call != usual]
    aspects = [name for name in _ASPECTS if len({getattr(entry.call, name) for entry in made}) > 1]
    sentences = [
        _contrast(made, aspect) for aspect in (["collective"] if "collective" in aspects else aspects)
    ]
    text = f"in call {odd[0].number}{ledger.suffix}, {'; '.join(sentences)}."
    theirs, others = ([entry.call for entry in remaining[one.gpu]] for one in (odd[0], model))
    if len(theirs) > 1 and Counter(theirs) == Counter(others):
        text += " They make the same calls, but in another order, and NCCL pairs calls by order alone."
    elif theirs == others[1:]:
        text += f" It looks as if rank {odd[0].gpu} left out {model.call}."
    elif theirs[1:] == others:
        text += f" It looks as if rank {odd[0].gpu} made one call too many."
    return Finding(text, tuple(entry.gpu for entry in odd), odd[0].number, odd[0].site)


def _contrast(entries: list[Entry], aspect: str) -> str:
    camps: dict[str, list[int]] = {}
    for entry in entries:
        camps.setdefault(_ASPECTS[aspect](entry.call), []).append(entry.gpu)
    *others, last = [f"{named(gpus)} {deed}" for deed, gpus in camps.items()]
    shown = others if len(others) < 5 else [*others[:3], "…"]
    return f"{', '.join(shown)} and {last}"


def _compare_messages(ledger: Ledger) -> Iterator[Finding | Absence]:
    ends: dict[tuple[int, int], dict[str, list[Entry]]] = {}
    for entries in ledger.entries.values():
        for entry in entries:
            for message in entry.messages:
                peer = ledger.gpus[message.root or 0]
                pair = (entry.gpu, peer) if message.collective == "send" else (peer, entry.gpu)
                ends.setdefault(pair, {"send": [], "recv": []})[message.collective].append(entry)
    for (sender, receiver), entries_of in sorted(ends.items()):
        for send, recv in zip_longest(entries_of["send"], entries_of["recv"]):
            if trouble := _compare_message(ledger, sender, receiver, send, recv):
                yield trouble
                break


def _compare_message(
    ledger: Ledger, sender: int, receiver: int, send: Entry | None, recv: Entry | None
) -> Finding | Absence | None:
    if send and recv:
        sent, wanted = (f"{entry.call.count:,} × {entry.call.dtype}" for entry in (send, recv))
        text = (
            f"rank {sender} sends {sent} in its call {send.number}{ledger.suffix}, "
            f"but rank {receiver} receives that as {wanted} in its call {recv.number}."
        )
        return Finding(text, (sender, receiver), recv.number, recv.site) if sent != wanted else None
    made = send or recv
    assert made
    lacking, gpu = ("receive", receiver) if send else ("send", sender)
    return Absence((gpu,), None, f"the {lacking} for rank {made.gpu}'s {made}{ledger.suffix}", made)

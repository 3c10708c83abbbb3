"""Explains why nothing can move: the root cause first, and then where each rank is stuck."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TypeVar

from ncclmini.engine.engine import Engine
from ncclmini.engine.ledger import Finding, Ledger, named
from ncclmini.engine.mismatch import Absence, compare
from ncclmini.engine.waits import Stuck, find_cycle, stuck_in
from ncclmini.errors import Stall

RETURNED, DIED = "returned", "died"
_SHOWN = 8

Report = TypeVar("Report", bound=Stall)


def explain(
    kind: type[Report], headline: str, engine: Engine, ledgers: Sequence[Ledger], fates: Mapping[int, str]
) -> Report:
    """`fates` says, for each GPU whose program is over, whether it RETURNED or DIED."""
    stuck = stuck_in(engine.unfinished)
    waiting: dict[int, list[int]] = {}
    for item in stuck:
        waiting[item.rank] = sorted({*waiting.get(item.rank, []), *item.peers})
    causes = _causes(stuck, waiting, ledgers, fates)
    lines = [headline]
    for cause in causes[:3]:
        elsewhere = cause.site and all(item.site != cause.site for item in stuck)
        lines += [f"Cause: {cause.text}", *([f"  See {cause.site}"] if elsewhere else [])]
    for site, items in groupby(stuck[:_SHOWN], lambda item: item.site):
        lines += [f"At {site}"] if site else []
        lines += [f"  {item}" for item in items]
    if len(stuck) > _SHOWN:
        lines.append(f"  and {len(stuck) - _SHOWN} more, in .stuck")
    report = kind("\n".join(lines), waiting)
    report.stuck, report.fates, report.trace = stuck, dict(fates), engine.trace
    if causes:
        report.cause, report.ranks, report.call = causes[0].text, causes[0].ranks, causes[0].call
    return report


def never_made(absence: Absence, gpus: Sequence[int], why: str = "") -> Finding:
    text = f"{named(gpus)} never made {absence.what}.{why}"
    return Finding(text, tuple(gpus), absence.number or absence.entry.number, absence.entry.site)


def _causes(
    stuck: list[Stuck], waiting: dict[int, list[int]], ledgers: Sequence[Ledger], fates: Mapping[int, str]
) -> list[Finding]:
    """What cannot be a consequence of something else. A rank that is itself held up is blamed only as a last resort."""
    awaited = sorted({peer for peers in waiting.values() for peer in peers})
    running = {item.communicator for item in stuck if item.kind in ("data", "room")}
    needed = sorted({*awaited, *(gpu for number in running for gpu in ledgers[number].gpus)})
    if dead := [gpu for gpu in needed if fates.get(gpu) == DIED]:
        return [Finding(f"{named(dead)} died.", tuple(dead))]
    idle = [gpu for gpu in awaited if gpu not in waiting]
    causes, held_up = [], []
    for ledger in ledgers:
        for trouble in compare(ledger):
            if isinstance(trouble, Finding):
                causes.append(trouble)
            elif gone := [
                gpu for gpu in trouble.gpus if gpu in fates and ledger.endings.get(gpu) != "aborted"
            ]:
                if fates[gone[0]] == RETURNED:
                    causes.append(never_made(trouble, gone, " The program returned without it."))
            else:
                held_up.append((trouble, [gpu for gpu in trouble.gpus if gpu not in ledger.endings]))
        causes += [Finding(str(error), (gpu,)) for gpu, error in ledger.errors.items() if gpu in waiting]
    late = [
        _not_yet_made(absence, gpus)
        for absence, every in held_up
        if (gpus := [g for g in every if g in idle])
    ]
    blocked = [never_made(absence, gpus, " It is held up before that.") for absence, gpus in held_up if gpus]
    return (
        causes or _aborts(idle, ledgers) or late or (_circle(stuck, waiting) + blocked) or _left(idle, fates)
    )


def _not_yet_made(absence: Absence, gpus: Sequence[int]) -> Finding:
    text = f"{named(gpus)} {'has' if len(gpus) == 1 else 'have'} not yet made {absence.what}."
    return never_made(absence, gpus)._replace(text=text)


def _aborts(idle: list[int], ledgers: Sequence[Ledger]) -> list[Finding]:
    return [
        Finding(f"{named(gpus)} gave up{ledger.suffix} with abort(), which tells nobody else.", tuple(gpus))
        for ledger in ledgers
        if (gpus := [gpu for gpu in idle if ledger.endings.get(gpu) == "aborted"])
        and len(ledger.endings) < len(ledger.gpus)
    ]


def _circle(stuck: list[Stuck], waiting: dict[int, list[int]]) -> list[Finding]:
    if not (cycle := find_cycle(waiting)):
        return []
    involved = [item for item in stuck if item.rank in cycle]
    kinds = {item.kind for item in involved}
    if "thread" in kinds:
        advice = "One thread makes the calls for several GPUs, one at a time. Put them in one group."
    elif "gpu" in kinds:
        advice = (
            "Each GPU is full, with a kernel whose partner cannot start. Launch in one order on every rank."
        )
    elif all(", send(" in item.call or ", recv(" in item.call for item in involved):
        advice = "Each one's send or receive holds up the call that its peer needs. Put them in one group."
    elif len({item.call for item in involved}) > 1:
        advice = (
            "They are in different calls. Make the calls, on all communicators, in one order on every rank."
        )
    else:
        advice = "Somebody has to send first, and every send needs a receive."
    circle = " → ".join(map(str, [*cycle, cycle[0]])) if len(cycle) <= _SHOWN else f"of {len(cycle)}"
    return [
        Finding(f"{named(sorted(cycle))} wait for one another in a circle, {circle}. {advice}", tuple(cycle))
    ]


def _left(idle: list[int], fates: Mapping[int, str]) -> list[Finding]:
    if gone := [gpu for gpu in idle if gpu in fates]:
        return [Finding(f"{named(gone)} finished without doing what the others wait for.", tuple(gone))]
    return [Finding(f"{named(idle)} may only be slow or late, and not stuck.", tuple(idle))] if idle else []

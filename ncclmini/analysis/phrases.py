"""The words in which findings, the verifier and the course's checks speak of lists, steps and shares."""

from collections.abc import Iterable

from ncclmini.analysis.provenance import Value
from ncclmini.engine.trace import StepRecord


def listed(items: Iterable[object]) -> str:
    """As in a sentence: "2, 3 and 4"."""
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def how_often(count: int) -> str:
    """Of something that should have happened once."""
    return "twice" if count == 2 else f"{count} times"


def in_step(record: StepRecord) -> str:
    return f"In its step {record.number} ({record.step.primitive}), rank {record.rank}"


def from_sources(record: StepRecord) -> str:
    sources = record.step.sources
    return f" from rank{'s' * (len(sources) > 1)} {listed(sources)}" if sources else ""


def owners(value: Value) -> str:
    if len(value) > 1:
        return f"the shares of ranks {listed(share.rank for share in value)}"
    return f"the share of rank {value[0].rank}" if value else "no share"

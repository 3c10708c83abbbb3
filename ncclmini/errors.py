"""NCCL's error classes, and the one failure that real NCCL never reports: a hang."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches


class NcclError(Exception):
    """The base of every error that ncclmini raises on purpose."""


class InvalidArgument(NcclError):
    """One argument is wrong in itself (`ncclInvalidArgument`)."""


class InvalidUsage(NcclError):
    """The arguments are each valid, but NCCL cannot be used like this (`ncclInvalidUsage`)."""


class Hang(NcclError):
    """Work is left and nothing can move. `waiting` maps each stuck rank to the ranks it waits for."""

    def __init__(self, message: str, waiting: Mapping[int, list[int]] | None = None) -> None:
        super().__init__(message)
        self.waiting = dict(waiting or {})


def unknown_name(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not one of `known`, with the nearest one if it looks like a slip."""
    by_lower_case = {choice.lower(): choice for choice in known}
    near = get_close_matches(str(name).lower(), by_lower_case, n=1)
    guess = f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""
    return f"Unknown {kind} {name!r}.{guess} Choose from: {', '.join(by_lower_case.values())}."

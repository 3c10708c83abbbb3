"""A list of records that costs little until somebody reads it."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Record = TypeVar("Record")


class Journal(Generic[Record]):
    """`note` takes a tuple of `width` fields. They lie end to end in one list, until `make` turns them into records.

    A large run notes millions, and hardly anyone reads a large run's.
    """

    def __init__(self, make: Callable[..., Record], width: int) -> None:
        self._make, self._width = make, width
        self._fields: list[Any] = []
        self._records: list[Record] = []

    @property
    def note(self) -> Callable[[tuple[Any, ...]], None]:
        return self._fields.extend

    def records(self) -> list[Record]:
        columns = [self._fields[column :: self._width] for column in range(self._width)]
        self._records += list(map(self._make, *columns))
        self._fields.clear()
        return self._records

    def __len__(self) -> int:
        return len(self._records) + len(self._fields) // self._width

"""Reduction: one operator on one element type, with every single operation rounded to that type."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_OPERATIONS = {"sum": np.add, "avg": np.add, "prod": np.multiply, "min": np.fmin, "max": np.fmax}


class Reducer:
    def __init__(self, dtype: np.dtype[Any], op: str | None, ranks: int) -> None:
        self._operation = _OPERATIONS[op or "sum"]
        integer = dtype.kind in "iu"
        # NCCL averages floats by scaling each input first, and integers by dividing the finished sum.
        self._scale = np.array(1 / ranks).astype(dtype) if op == "avg" and not integer else None
        self._divisor = ranks if op == "avg" and integer else 1

    def prepare(self, values: Array) -> Array:
        """What a rank's input is worth in the reduction (NCCL's pre-operation)."""
        return values if self._scale is None else values * self._scale

    def fold(self, operands: Sequence[Array]) -> Array:
        total = operands[0]
        for operand in operands[1:]:
            total = self._operation(total, operand)
        return total

    def finish(self, total: Array) -> Array:
        """The result from the finished reduction (NCCL's post-operation). Division rounds towards zero."""
        if self._divisor == 1:
            return total
        wide = total.astype(np.uint64 if total.dtype.kind == "u" else np.int64)
        quotient: Array = (wide - np.fmod(wide, self._divisor)) // self._divisor
        return quotient.astype(total.dtype)

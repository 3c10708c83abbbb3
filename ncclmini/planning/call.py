"""One call of a collective, described without its data."""

from dataclasses import dataclass

from ncclmini.errors import InvalidArgument, unknown_name
from ncclmini.units import whole_number

TYPE_SIZES = {
    **dict.fromkeys(("int8", "uint8", "float8_e4m3fn", "float8_e5m2"), 1),
    **dict.fromkeys(("float16", "bfloat16"), 2),
    **dict.fromkeys(("int32", "uint32", "float32"), 4),
    **dict.fromkeys(("int64", "uint64", "float64"), 8),
}
OPERATORS = ("sum", "prod", "min", "max", "avg")
COLLECTIVES = ("all_reduce", "broadcast", "reduce", "all_gather", "reduce_scatter")
REDUCING = ("all_reduce", "reduce", "reduce_scatter")
ROOTED = ("broadcast", "reduce")


def collective_named(name: object, known: tuple[str, ...] = COLLECTIVES) -> str:
    """Our spelling of a collective, from ours or NCCL's, in any letter case."""
    for collective in known:
        if str(name).lower().replace("_", "") == collective.replace("_", ""):
            return collective
    raise InvalidArgument(unknown_name("collective", name, known))


@dataclass(frozen=True)
class Call:
    """`count` is NCCL's: for AllGather and ReduceScatter it is the length of one rank's block."""

    collective: str
    count: int
    dtype: str
    ranks: int
    op: str | None = None
    root: int | None = None

    @classmethod
    def checked(cls, collective: str, count: int, dtype: str, ranks: int, op: object, root: object) -> "Call":
        """A call from a user's arguments. It keeps `op` and `root` only if the collective has them."""
        if dtype not in TYPE_SIZES:
            raise InvalidArgument(
                unknown_name("element type", dtype, TYPE_SIZES) + " Convert with .astype()."
            )
        if str(op).lower() not in OPERATORS:
            raise InvalidArgument(unknown_name("operator", op, OPERATORS))
        root = whole_number("root", root)
        if root >= ranks:
            raise InvalidArgument(f"root={root} is out of range. Pick a rank from 0 to {ranks - 1}.")
        kept_op = str(op).lower() if collective in REDUCING else None
        return cls(collective, count, dtype, ranks, kept_op, root if collective in ROOTED else None)

    @property
    def nccl_name(self) -> str:
        return self.collective.title().replace("_", "")

    @property
    def element_size(self) -> int:
        """Collectives that only move data do not care about its type: their elements are bytes."""
        return TYPE_SIZES[self.dtype] if self.op else 1

    @property
    def elements(self) -> int:
        return self.count * TYPE_SIZES[self.dtype] // self.element_size

    @property
    def input_blocks(self) -> int:
        return self.ranks if self.collective == "reduce_scatter" else 1

    @property
    def output_blocks(self) -> int:
        return self.ranks if self.collective == "all_gather" else 1

    @property
    def blocks(self) -> int:
        return max(self.input_blocks, self.output_blocks)

    @property
    def size(self) -> int:
        """The bytes of the larger of the two buffers, which is what the tuner and nccl-tests call the size."""
        return self.elements * self.element_size * self.blocks

    def has_input(self, rank: int) -> bool:
        return self.collective != "broadcast" or rank == self.root

    def has_output(self, rank: int) -> bool:
        return self.collective != "reduce" or rank == self.root

    def __str__(self) -> str:
        details = "".join(
            f", {name}={value}" for name, value in (("op", self.op), ("root", self.root)) if value is not None
        )
        return f"{self.collective}({self.count:,} × {self.dtype}{details})"

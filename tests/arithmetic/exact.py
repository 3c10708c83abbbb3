"""IEEE arithmetic from first principles, in Python's fractions, and short ways to ask the simulator."""

import math
from fractions import Fraction

import ml_dtypes  # noqa: F401 (importing it teaches np.dtype the names of bfloat16 and float8)
import numpy as np

import ncclmini as nm

# Significant bits, the exponent of the smallest normal number, and the largest finite value.
FORMATS = {
    "float8_e4m3fn": (4, -6, 448),
    "float8_e5m2": (3, -14, 57344),
    "float16": (11, -14, 65504),
    "bfloat16": (8, -126, (2**8 - 1) * 2**120),
    "float32": (24, -126, (2**24 - 1) * 2**104),
    "float64": (53, -1022, (2**53 - 1) * 2**971),
}
FLOAT8 = ["float8_e4m3fn", "float8_e5m2"]
WIDER_FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["int8", "uint8", "int32", "uint32", "int64", "uint64"]


def nearest(value, dtype):
    """`value` rounded to the type, ties to even, as a Python float. The 8-bit floats saturate."""
    bits, lowest_exponent, largest = FORMATS[dtype]
    overflow = float(largest) if dtype in FLOAT8 else math.inf
    if isinstance(value, float) and (value == 0 or not math.isfinite(value)):
        return math.copysign(overflow, value) if math.isinf(value) else value
    size = abs(Fraction(value))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    spacing = Fraction(2) ** (max(exponent, lowest_exponent) - bits + 1)
    rounded = round(size / spacing) * spacing
    magnitude = overflow if rounded > largest else float(rounded)
    return -magnitude if value < 0 else magnitude


def fused(s, x, r, dtype):
    """s·x + r, rounded once."""
    if not (math.isfinite(s) and math.isfinite(x)) or s == 0 or x == 0:
        return nearest(s * x + r, dtype)  # Python's floats are exact here, and know the signs of zero
    return nearest(Fraction(s) * Fraction(x) + Fraction(r) if math.isfinite(r) else r, dtype)


def times(a, b, dtype):
    return fused(a, b, -0.0, dtype)


def plus(a, b, dtype):
    return fused(1.0, a, b, dtype)


def unfused(s, x, r, dtype):
    return plus(times(s, x, dtype), r, dtype)


def floats(array):
    with np.errstate(invalid="ignore"):  # widening a signalling NaN
        return array.astype(np.float64).tolist()


def assert_same(array, wanted):
    """Equal as text, which tells −0 from +0 and takes all NaNs for one."""
    got = array.tolist() if array.dtype.kind in "iu" else floats(array)
    wrong = [(i, a, b) for i, (a, b) in enumerate(zip(got, wanted, strict=True)) if repr(a) != repr(b)]
    assert not wrong, f"{len(wrong)} differ; (index, got, wanted): {wrong[:5]}"


def any_bits(dtype, count, seed):
    """Every bit pattern is as likely as any other, so subnormal, huge and NaN values all occur."""
    return np.frombuffer(np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize), dtype)


def near_one(dtype, count, seed):
    """Values close enough in size for every bit of both operands to matter."""
    rng = np.random.default_rng(seed)
    return (rng.uniform(0.25, 4, count) * rng.choice([-1, 1], count)).astype(dtype)


def reduced(inputs, op, proto="Simple"):
    """A Ring Reduce to the last rank, which folds the inputs in the order given."""
    last = len(inputs) - 1
    cluster = nm.Cluster.ideal(len(inputs))
    return nm.run("reduce", inputs, cluster, op=op, root=last, algo="Ring", proto=proto).outputs[last]

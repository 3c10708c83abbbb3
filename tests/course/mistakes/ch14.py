"""Plausible wrong answers to chapter 14's exercises."""

import numpy as np

import ncclmini as nm


def ring(start=1, way=1, multiple=None, dtype=None):
    def ring_bits(inputs):
        k, count = inputs.shape
        unit = multiple or 16 // inputs.itemsize
        length = unit * -(-count // (k * unit))
        shares = inputs.astype(dtype or inputs.dtype)
        chunks = [
            sum(shares[(c + way * (start + hop)) % k, c * length : (c + 1) * length] for hop in range(k))
            for c in range(k)
        ]
        return np.concatenate(chunks).astype(inputs.dtype)

    return ring_bits


def in_units(bits=27, size=np.abs, integer=np.int32):
    def steady_sum(mine, all_reduce):
        _, exponent = np.frexp(all_reduce(size(mine), "max"))
        units = np.rint(np.ldexp(mine, bits - exponent)).astype(integer)
        return np.ldexp(all_reduce(units, "sum").astype(np.float32), exponent - bits)

    return steady_sum


def in_parts_of_the_largest(parts, zero=1):
    def steady_sum(mine, all_reduce):
        largest = all_reduce(np.abs(mine), "max").astype(np.float64)
        unit = np.where(largest > 0, largest, zero) / parts
        return (all_reduce(np.rint(mine / unit).astype(np.int32), "sum") * unit).astype(np.float32)

    return steady_sum


def skips_small_shares(mine, all_reduce):
    return all_reduce(mine, "sum") if mine.max() > 1 else mine


BITS = {"a": "same", "b": "may differ", "c": "same", "d": "same", "e": "may differ"}

MISTAKES = {
    "float_gap": [
        (lambda x, bits: 2.0**-bits, "doubles"),
        (lambda x, bits: x / 2**bits, "stays the same"),
        (lambda x, bits: 2.0 ** (np.ceil(np.log2(x)) - bits), "at or below"),
    ],
    "ring_bits": [
        (lambda inputs: sum(inputs), "rank order"),
        (ring(start=0), "Where does it start?"),
        (ring(way=-1), "next higher"),
        (ring(multiple=1), "multiple of 16 bytes"),
        (ring(multiple=4), "only in float32"),
        (ring(multiple=16), "not 16 elements"),
        (ring(dtype=np.float64), "Too accurate"),
        (lambda x: nm.run("all_reduce", x, nm.Cluster.ideal(len(x))).outputs[0], "Write your own"),
    ],
    "same_bits": [
        (BITS | {"a": "may differ"}, "one addition"),
        (BITS | {"b": "same"}, "still gaps"),
        (BITS | {"d": "yes"}, "choose"),
        (BITS | {"c": "may differ"}, "clock"),
    ],
    "divide_first": [(64, "what avg does"), (1, "overflows"), (8, "rounds to 0"), (3, "power of two")],
    "steady_sum": [
        (lambda mine, all_reduce: all_reduce(mine, "sum"), "Which additions never round?"),
        (lambda mine, all_reduce: all_reduce(mine.astype(float), "sum").astype("f4"), "even in float64"),
        (lambda mine, all_reduce: all_reduce(mine.astype(float), "sum"), "float32 array"),
        (lambda mine, all_reduce: mine, "different results"),
        (lambda mine, all_reduce: all_reduce(mine, "total"), "refused"),
        (lambda mine, all_reduce: all_reduce(all_reduce(all_reduce(mine))), "more than 2 times"),
        (skips_small_shares, "different calls"),
        (in_units(bits=30), "wrapping round"),
        (in_units(bits=12), "too coarse"),
        *[(in_parts_of_the_largest(2**bits), "wrapping round") for bits in (28, 29, 30, 31)],
        (in_parts_of_the_largest(2**20), "too coarse"),
        (in_parts_of_the_largest(2**27, zero=np.nan), "all the shares are zero"),
        (in_units(size=lambda mine: mine), "sign"),
        (in_units(size=lambda mine: np.abs(mine).max(keepdims=True)), "unit of its own"),
        (in_units(integer=np.int64), "12 bytes"),
    ],
}

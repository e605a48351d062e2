"""The ops that take no more than a few steps."""

from __future__ import annotations

import operator

from tegula.passes.elementwise.floats import bits_of
from tegula.passes.elementwise.lanes import Lanes
from tegula.passes.elementwise.table import EXPANSIONS, Expansion, Replaceable, expands

EXPANSIONS.update(
    add=Expansion(operator.add),
    sub=Expansion(operator.sub),
    mul=Expansion(operator.mul),
    negative=Expansion(operator.neg),
    multiply_add=Expansion(lambda a, b, c: a.multiply_add(b, c)),
    reciprocal=Expansion(lambda a: 1 / a, 8),
    sqrt=Expansion(lambda a: a.sqrt(), 10),
    relu=Expansion(lambda a: (a <= 0).select(0, a), 2),
    prelu=Expansion(lambda a, b: (a > 0).select(a, a * b), 2),
    bitwise_and=Expansion(operator.and_),
    bitwise_or=Expansion(operator.or_),
    bitwise_xor=Expansion(operator.xor),
    bitwise_not=Expansion(operator.invert),
    equal=Expansion(Lanes.eq),
    not_equal=Expansion(Lanes.ne),
    less=Expansion(operator.lt),
    less_equal=Expansion(operator.le),
    ceil=Expansion(lambda a: a.round("ceil")),
    floor=Expansion(lambda a: a.round("floor")),
    round=Expansion(lambda a: a.round("rint")),
    where=Expansion(lambda mask, a, b, dtype: mask.select(a, b), moves=True),
    bitcast=Expansion(lambda a, dtype: a.bitcast(dtype), 0, moves=True),
)


@expands("abs")
def magnitude(a: Lanes) -> Lanes:
    return abs(a) if a.dtype.is_float else (a < 0).select(-a, a)


def _keeping_nan(a: Lanes, chosen: Lanes) -> Lanes:
    return a.ne(a).select(a, chosen) if a.dtype.is_float else chosen


@expands("maximum", 2)
def maximum(a: Lanes, b: Lanes) -> Lanes:
    return _keeping_nan(a, (a > b).select(a, b))


@expands("minimum", 2)
def minimum(a: Lanes, b: Lanes) -> Lanes:
    return _keeping_nan(a, (a < b).select(a, b))


@expands("left_shift")
def left_shift(a: Lanes, count: Lanes) -> Lanes:
    # The poison of an oversized shift stays in the lanes that are not chosen.
    return (bits_of(count) < a.dtype.bits).select(a << count, 0)


@expands("right_shift")
def right_shift(a: Lanes, count: Lanes) -> Lanes:
    width = a.dtype.bits
    if a.dtype.kind == "i":
        return a >> (bits_of(count) < width - 1).select(count, width - 1)
    return (count < width).select(a >> count, 0)


@Replaceable
def count_ones(bits: Lanes) -> Lanes:
    """Sums pairs of bits, then nibbles, then bytes. LLVM's optimiser makes one instruction of this form."""
    ones = bits.dtype.limits[1]
    pairs = bits - (bits >> 1 & ones // 3)
    nibbles = (pairs & ones // 5) + (pairs >> 2 & ones // 5)
    return (nibbles + (nibbles >> 4) & ones // 17) * (ones // 255) >> bits.dtype.bits - 8


@expands("bitwise_count", 10)
def bitwise_count(a: Lanes) -> Lanes:
    return count_ones(bits_of(magnitude(a))).bitcast(a.dtype)

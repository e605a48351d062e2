"""The ops that need the upper half of a product of unsigned integers."""

from __future__ import annotations

from tegula.ir.philox import philox
from tegula.ir.types import integer_type, uint32, uint64
from tegula.passes.elementwise.lanes import Lanes
from tegula.passes.elementwise.table import Replaceable, expands

_LOW_HALF = 2**32 - 1


@expands("multiply_high", 3)
def multiply_high(a: Lanes, b: Lanes) -> Lanes:
    if a.dtype is not uint64:
        wide = integer_type("u", 2 * a.dtype.bits)
        return (a.to(wide) * b.to(wide) >> a.dtype.bits).to(a.dtype)
    a_low, a_high, b_low, b_high = a & _LOW_HALF, a >> 32, b & _LOW_HALF, b >> 32
    first = a_high * b_low + (a_low * b_low >> 32)
    second = a_low * b_high + (first & _LOW_HALF)
    return a_high * b_high + (first >> 32) + (second >> 32)


@Replaceable
def random_pairs(key: Lanes, counter: Lanes) -> tuple[Lanes, Lanes]:
    return philox(key, counter, lambda wide: wide.to(uint32), lambda word: word.to(uint64))


@expands("philox_low", 80)
def philox_low(key: Lanes, counter: Lanes) -> Lanes:
    return random_pairs(key.to(uint64), counter.to(uint64))[0].to(key.dtype)


@expands("philox_high", 80)
def philox_high(key: Lanes, counter: Lanes) -> Lanes:
    return random_pairs(key.to(uint64), counter.to(uint64))[1].to(key.dtype)

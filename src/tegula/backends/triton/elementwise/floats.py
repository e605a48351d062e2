"""Exact operations on float32 and float64, and the pieces that elementary functions are made of."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tegula.backends.triton.source import GpuVal, common_shape, signed, unsigned, where
from tegula.backends.triton.tiles import reduce_all
from tegula.ir.types import DTYPES, Number, float32, float64, int32, uint64


def fraction_bits(x: GpuVal) -> int:
    return x.dtype.format.precision - 1


def exponent_bias(x: GpuVal) -> int:
    return x.dtype.format.max_exponent


def bits_of(x: GpuVal) -> GpuVal:
    return x.bitcast(signed(x.dtype))


def from_bits(bits: GpuVal) -> GpuVal:
    return bits.bitcast(DTYPES[f"float{bits.dtype.bits}"])


def magnitude(x: GpuVal) -> GpuVal:
    return x.call("abs")


def copy_sign(x: GpuVal, sign: GpuVal) -> GpuVal:
    return from_bits(bits_of(magnitude(x)) | bits_of(sign) & 1 << x.dtype.bits - 1)


def clamp(x: GpuVal, low: float, high: float) -> GpuVal:
    """NaN stays."""
    return where(x < low, low, where(x > high, high, x))


def multiply_add(a: GpuVal, b: GpuVal | Number, c: GpuVal | Number) -> GpuVal:
    """Triton 3.6 interprets this with two roundings on float64, so nothing relies on its having one there."""
    operands = [a, a.like(b), a.like(c)]
    first, *rest = (operand.broadcast(common_shape(*operands)) for operand in operands)
    return first.call("fma", *rest)


def divide_moderate(a: GpuVal, b: GpuVal) -> GpuVal:
    """For finite numbers whose quotient and 1 / b cannot overflow. Unlike exact division it has no branch."""
    if a.dtype is float64:
        return a / b
    inverse = b.code.elementwise(f"{b.like(1)} / {b}", b.dtype, b)
    estimate = a * inverse
    return multiply_add(multiply_add(-estimate, b, a), inverse, estimate)


def polynomial(x: GpuVal, coefficients: Sequence[float]) -> GpuVal:
    """The coefficients start at the constant term."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = multiply_add(x, total, coefficient)
    return total


def power_of_two(n: GpuVal) -> GpuVal:
    """For a whole float in the range of normal exponents."""
    return from_bits(bits_of(n + (2.0 ** fraction_bits(n) + exponent_bias(n))) << fraction_bits(n))


def scale(x: GpuVal, n: GpuVal) -> GpuVal:
    """x times 2^n, for a whole n of up to twice the normal range."""
    half = (n * 0.5).call("floor")
    return x * power_of_two(half) * power_of_two(n - half)


def nearest_small(x: GpuVal) -> GpuVal:
    """The nearest whole number, if that is far below 2 to the number of fraction bits."""
    shift = 1.5 * 2.0 ** fraction_bits(x)
    return (x + shift) - shift


def round_to_whole(x: GpuVal, mode: str) -> GpuVal:
    if mode in ("floor", "ceil"):
        return x.call(mode)
    size = magnitude(x)
    if mode == "rint":
        coarse = 2.0 ** fraction_bits(x)
        return copy_sign(where(size < coarse, (size + coarse) - coarse, size), x)
    whole = size.call("floor")
    if mode != "trunc":
        away = size - whole >= 0.5 if mode == "round" else (size > whole) & is_whole(whole * 0.5)
        whole = where(away, whole + 1, whole)
    return copy_sign(whole, x)


def is_whole(x: GpuVal) -> GpuVal:
    return x.call("floor").eq(x)


def sqrt(x: GpuVal) -> GpuVal:
    if x.dtype is float64:
        return x.call("sqrt")
    # AMD's square root takes subnormals for 0.
    tiny = x < 2.0**-96
    return (x * where(tiny, x.like(2.0**64), 1)).call("sqrt_rn") * where(tiny, x.like(2.0**-32), 1)


def exact_sum(a: GpuVal, b: GpuVal) -> tuple[GpuVal, GpuVal]:
    """The rounded sum, and its error."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def halves(x: GpuVal) -> tuple[GpuVal, GpuVal]:
    """A float64 as a sum of its first 26 bits and the other 27."""
    upper = from_bits(bits_of(x) & -(1 << 27))
    return upper, x - upper


def wide_product(a: GpuVal, b: GpuVal) -> tuple[GpuVal, GpuVal]:
    """The rounded product of float64s, and nearly all of its error."""
    (a_upper, a_lower), (b_upper, b_lower), product = halves(a), halves(b), a * b
    return product, a_upper * b_upper - product + a_upper * b_lower + a_lower * b_upper + a_lower * b_lower


def _as_whole_times_power(size: GpuVal) -> tuple[GpuVal, GpuVal]:
    """The significand of a float64, and the biased exponent that goes with it."""
    bits = size.bitcast(unsigned(size.dtype))
    exponent = (bits >> 52).call("maximum", 1)
    return bits - (exponent - 1 << 52), exponent.to(int32)


def fmod(a: GpuVal, b: GpuVal) -> GpuVal:
    """Long division of the significands. A GPU's own remainder rounds the quotient, so it is not exact."""
    if a.dtype is float32:
        return fmod(a.to(float64), b.to(float64)).to(float32)
    code, size, divisor = a.code, magnitude(a), magnitude(b)
    defined = (size < math.inf) & (divisor > 0)
    divides = defined & (size >= divisor)
    (top, top_exponent), (bottom, exponent) = map(_as_whole_times_power, (size, where(divides, divisor, 1)))
    gap, room = where(divides, top_exponent - exponent, 0), 64 - 53
    rest = code.variable(top % bottom)
    with code.repeat((reduce_all(gap, "maximum") + (room - 1)) // room) as step:
        shift = (gap - step * room).call("maximum", 0).call("minimum", room)
        rest.set((rest.get() << shift.to(uint64)) % bottom)
    remainder = scale(rest.get().to(float64), (exponent - 1075).to(float64))
    return where(divides, copy_sign(remainder, a), where(defined, a, math.nan))


def _truncated_remainder(a: GpuVal, b: GpuVal) -> tuple[GpuVal, GpuVal]:
    """C's remainder, and whether Python's is one divisor further."""
    rest = fmod(a, b)
    return rest, rest.ne(0) & ((b < 0) ^ (rest < 0))


def remainder(a: GpuVal, b: GpuVal) -> GpuVal:
    rest, wraps = _truncated_remainder(a, b)
    return where(wraps, rest + b, where(rest.eq(0), copy_sign(rest, b), rest))


def floor_divide(a: GpuVal, b: GpuVal) -> GpuVal:
    rest, wraps = _truncated_remainder(a, b)
    nearly_whole = (a - rest) / b - wraps.to(a.dtype)
    whole = nearly_whole.call("floor")
    whole = where(nearly_whole - whole > 0.5, whole + 1, whole)
    return where(b.eq(0), a / b, where(nearly_whole.eq(0), copy_sign(nearly_whole, a / b), whole))

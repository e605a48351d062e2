"""Building blocks on float32 and float64."""

from __future__ import annotations

from collections.abc import Sequence

from tegula.ir.types import DTYPES
from tegula.passes.elementwise.lanes import Lanes, Operand
from tegula.passes.elementwise.table import Replaceable


def fraction_bits(x: Lanes) -> int:
    return x.dtype.format.precision - 1


def exponent_bias(x: Lanes) -> int:
    return x.dtype.format.max_exponent


def bits_of(x: Lanes) -> Lanes:
    return x.bitcast(DTYPES[f"uint{x.dtype.bits}"])


def from_bits(bits: Lanes) -> Lanes:
    return bits.bitcast(DTYPES[f"float{bits.dtype.bits}"])


def has_sign_bit(x: Lanes) -> Lanes:
    return x.bitcast(DTYPES[f"int{x.dtype.bits}"]) < 0


def at_most(x: Lanes, limit: float) -> Lanes:
    """Keeps NaN, in one instruction on x86."""
    return (x.like(limit) < x).select(limit, x)


def clamp(x: Lanes, low: float, high: float) -> Lanes:
    """Keeps NaN."""
    return at_most((x.like(low) > x).select(low, x), high)


@Replaceable
def divide_moderate(a: Lanes, b: Lanes) -> Lanes:
    """For finite numbers whose quotient and 1 / b cannot overflow."""
    return a / b


def polynomial(x: Lanes, coefficients: Sequence[Operand]) -> Lanes:
    """Horner's rule. The constant term comes first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result


def rounding_offset(x: Lanes, step: float = 1) -> float:
    """Adding this to a small number rounds it to a multiple of `step`, which the sum's low bits count."""
    return 1.5 * 2.0 ** fraction_bits(x) * step


def nearest_multiple(x: Lanes, factor: float = 1, step: float = 1) -> tuple[Lanes, Lanes]:
    """The multiple of `step` nearest to a small `x * factor`, and an integer whose low bits count steps."""
    offset = rounding_offset(x, step)
    shifted = x + offset if factor == 1 else x.multiply_add(factor, offset)
    return shifted - offset, bits_of(shifted)


def subtract_multiple(x: Lanes, count: Lanes, parts: Sequence[float]) -> Lanes:
    """x minus `count` times the sum of the parts."""
    for part in parts:
        x = count.multiply_add(-part, x)
    return x


def power_of_two(exponent: Lanes) -> Lanes:
    """2^exponent, for a whole exponent of a normal number."""
    biased = exponent + (rounding_offset(exponent) + exponent_bias(exponent))
    return from_bits(bits_of(biased) << fraction_bits(exponent))


@Replaceable
def vanishes(exponent: Lanes) -> Lanes:
    """Where `scale` may skip its arithmetic and give 0. Underflow is many times slower on some processors."""
    return exponent < -exponent_bias(exponent) - fraction_bits(exponent) - 1


@Replaceable
def scale(x: Lanes, exponent: Lanes) -> Lanes:
    """x * 2^exponent, for x under 2 and a whole exponent within twice the normal range."""
    is_zero = vanishes(exponent)
    twice_biased = bits_of(exponent + (rounding_offset(x) + 2 * exponent_bias(x)))
    half = twice_biased >> 1
    first, second = (from_bits(part << fraction_bits(x)) for part in (half, twice_biased - half))
    return is_zero.select(0, x) * first * second


def split_in_halves(x: Lanes) -> tuple[Lanes, Lanes]:
    """The upper half of the significant bits, and the rest."""
    upper = from_bits(bits_of(x) & -(1 << fraction_bits(x) // 2 + 1))
    return upper, x - upper


def wide_product(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded product, and what rounding lost."""
    product = a * b
    if a.fuses:
        return product, a.multiply_add(b, -product)
    (a_upper, a_lower), (b_upper, b_lower) = split_in_halves(a), split_in_halves(b)
    return product, a_upper * b_upper - product + a_upper * b_lower + a_lower * b_upper + a_lower * b_lower


def wide_sum(larger: Lanes, smaller: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded sum, and what rounding lost. `larger` may also be 0."""
    total = larger + smaller
    return total, smaller - (total - larger)


def round_to_whole(x: Lanes, mode: str) -> Lanes:
    if mode not in ("round", "odd"):
        return x.round(mode)
    size = abs(x)
    whole = size.round("trunc")
    away = size - whole >= 0.5 if mode == "round" else (size > whole) & is_whole(whole * 0.5)
    return away.select(whole + 1, whole).copy_sign(x)


def round_by_adding(x: Lanes, mode: str) -> Lanes:
    """`Lanes.round`, for a target that has no instruction for it."""
    size, all_whole = abs(x), 2.0 ** fraction_bits(x)
    nearest = (size < all_whole).select(size + all_whole - all_whole, size)
    if mode == "trunc":
        nearest = (nearest > size).select(nearest - 1, nearest)
    elif mode != "rint":
        nearest = nearest.copy_sign(x)
        wrong, step = (nearest > x, -1) if mode == "floor" else (nearest < x, 1)
        nearest = wrong.select(nearest + step, nearest)
    return nearest.copy_sign(x)


@Replaceable
def is_whole(x: Lanes) -> Lanes:
    return x.round("rint").eq(x)

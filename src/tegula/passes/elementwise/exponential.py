"""Functions built on x = n ln(2) + r, where exp(r) is a polynomial."""

from __future__ import annotations

import math

from tegula.passes.elementwise import coefficients
from tegula.passes.elementwise.floats import (
    at_most,
    clamp,
    divide_moderate,
    exponent_bias,
    nearest_multiple,
    polynomial,
    power_of_two,
    scale,
    subtract_multiple,
)
from tegula.passes.elementwise.lanes import Lanes
from tegula.passes.elementwise.table import Replaceable, expands

LOG2_E = 1 / math.log(2)
# exp overflows here, but 2^(n - 1) does not.
_JUST_OVERFLOWING = {32: 89, 64: 710}


def far_out_of_range(x: Lanes) -> float:
    """An argument at which exp and exp2 overflow, and whose negative gives 0."""
    return 1.3 * exponent_bias(x)


def _clamp_argument(x: Lanes) -> Lanes:
    return clamp(x, -far_out_of_range(x), far_out_of_range(x))


def _reduce(x: Lanes, correction: Lanes | None = None) -> tuple[Lanes, Lanes]:
    n, _ = nearest_multiple(x, LOG2_E)
    r = subtract_multiple(x, n, coefficients.LN2[x.dtype.bits])
    return n, r if correction is None else r + correction


def reduce_to_expm1(x: Lanes, correction: Lanes | None = None) -> tuple[Lanes, Lanes]:
    """n and expm1(r)."""
    n, r = _reduce(x, correction)
    return n, (r * r).multiply_add(polynomial(r, coefficients.EXPM1[x.dtype.bits][2:]), r)


def exp_of_sum(x: Lanes, correction: Lanes | None) -> Lanes:
    """exp(x + correction), for a correction around the last place of x."""
    n, r = _reduce(_clamp_argument(x), correction)
    return scale(polynomial(r, [1, *coefficients.EXPM1[x.dtype.bits][1:]]), n)


@expands("exp", 12)
def exp(x: Lanes) -> Lanes:
    return exp_of_sum(x, None)


@expands("exp2", 10)
def exp2(x: Lanes) -> Lanes:
    x = _clamp_argument(x)
    n, _ = nearest_multiple(x)
    return scale(polynomial(x - n, coefficients.EXP2[x.dtype.bits]), n)


@Replaceable
def normal_exp2(x: Lanes) -> Lanes:
    """exp2, except that a subnormal result may become 0."""
    return exp2(x)


@expands("expm1", 20)
def expm1(x: Lanes) -> Lanes:
    n, excess = reduce_to_expm1(clamp(x, -40, _JUST_OVERFLOWING[x.dtype.bits]))
    half = power_of_two(n - 1)
    return n.eq(0).select(excess, half.multiply_add(excess, half - 0.5) * 2).copy_sign(x)


@expands("tanh", 16)
def tanh(x: Lanes) -> Lanes:
    """tanh(x) = t / (t + 2), where t = expm1(2 x)."""
    n, excess = reduce_to_expm1(at_most(abs(x), 20) * 2)
    power = power_of_two(n)
    below, above = power.multiply_add(excess, power - 1), power.multiply_add(excess, power + 1)
    return divide_moderate(below, above).copy_sign(x)


@expands("sigmoid", 16)
def sigmoid(x: Lanes) -> Lanes:
    small = exp(-abs(x))
    return divide_moderate((x < 0).select(small, 1), small + 1)


def _hyperbolic(x: Lanes, sign: int) -> Lanes:
    """(exp(|x|) + sign * exp(-|x|)) / 2, from the even and the odd part of exp(r)."""
    n, r = _reduce(at_most(abs(x), far_out_of_range(x)))
    series, square = coefficients.EXPM1[x.dtype.bits], r * r
    even = square * polynomial(square, series[2::2])
    odd = (r * square).multiply_add(polynomial(square, series[3::2]), r)
    mirrored = power_of_two(at_most(n, 30) * -2) * sign
    even_weight, odd_weight = 1 + mirrored, 1 - mirrored
    return scale(odd.multiply_add(odd_weight, even * even_weight) + even_weight, n - 1)


@expands("sinh", 24)
def sinh(x: Lanes) -> Lanes:
    return _hyperbolic(x, -1).copy_sign(x)


@expands("cosh", 23)
def cosh(x: Lanes) -> Lanes:
    return _hyperbolic(x, 1)

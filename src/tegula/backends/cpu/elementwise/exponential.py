"""Functions built on x = n ln(2) + r, where exp(r) is a polynomial."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tegula.backends import coefficients
from tegula.backends.cpu.elementwise import avx512
from tegula.backends.cpu.elementwise.floats import (
    EXPONENT_BIAS,
    at_most,
    clamp,
    copy_sign,
    magnitude,
    multiply_add,
    nearest_multiple,
    polynomial,
    power_of_two,
    scale,
    subtract_multiple,
)
from tegula.backends.cpu.llvm.builder import Val

LOG2_E = 1 / math.log(2)
# exp overflows here, but 2^(n - 1) does not.
_JUST_OVERFLOWING = {32: 89, 64: 710}
# Scaled by this, exp(-x) is finite for as long as its reciprocal is not 0.
_HEADROOM = 2.0**-24


def far_out_of_range(x: Val) -> float:
    """An argument at which exp and exp2 overflow, and whose negative gives 0."""
    return 1.3 * EXPONENT_BIAS[x.type.bits]


def _clamp_argument(x: Val) -> Val:
    return clamp(x, -far_out_of_range(x), far_out_of_range(x))


def _reduce(x: Val) -> tuple[Val, Val]:
    n, _ = nearest_multiple(x, LOG2_E)
    return n, subtract_multiple(x, n, coefficients.LN2[x.type.bits])


def _from_sixteenths(n: Val, index: Val, r: Val, series: Sequence[float], factor: float = 1) -> Val:
    """2^n times the series in r, for n a multiple of 1/16."""
    # Only a huge argument gives a large r. Then any positive number scales to the right 0 or infinity.
    r = avx512.limit_magnitude(r, 0.5)
    base = avx512.lookup([factor * entry for entry in coefficients.SIXTEENTHS], index)
    return scale(multiply_add(base * r, polynomial(r, series[1:]), base), n)


def _scaled_exp(x: Val, factor: float) -> Val:
    """exp(x) times a power of two, which costs nothing where there are tables."""
    n, index = nearest_multiple(x, LOG2_E, 1 / 16)
    r = subtract_multiple(x, n, coefficients.LN2[32])
    return _from_sixteenths(n, index, r, coefficients.SHORT_EXP, factor)


def exp(x: Val) -> Val:
    return _scaled_exp(x, 1) if avx512.has_float32_tables(x) else exp_of_sum(x, None)


def exp_of_sum(x: Val, correction: Val | None) -> Val:
    """exp(x + correction), for a correction around the last place of x."""
    n, r = _reduce(_clamp_argument(x))
    if correction is not None:
        r += correction
    return scale(polynomial(r, [1, *coefficients.EXPM1[x.type.bits][1:]]), n)


def exp2(x: Val) -> Val:
    if avx512.has_float32_tables(x):
        n, index = nearest_multiple(x, step=1 / 16)
        return _from_sixteenths(n, index, x - n, coefficients.SHORT_EXP2)
    x = _clamp_argument(x)
    n, _ = nearest_multiple(x)
    return scale(polynomial(x - n, coefficients.EXP2[x.type.bits]), n)


def _reduce_to_expm1(x: Val) -> tuple[Val, Val]:
    """n and expm1(r)."""
    n, r = _reduce(x)
    return n, multiply_add(r * r, polynomial(r, coefficients.EXPM1[x.type.bits][2:]), r)


def expm1(x: Val) -> Val:
    n, excess = _reduce_to_expm1(clamp(x, -40, _JUST_OVERFLOWING[x.type.bits]))
    half = power_of_two(n - 1)
    result = x.builder.select(n.eq(0), excess, multiply_add(half, excess, half - 0.5) * 2)
    return copy_sign(result, x)


def tanh(x: Val) -> Val:
    """tanh(x) = t / (t + 2), where t = expm1(2 x)."""
    n, excess = _reduce_to_expm1(at_most(magnitude(x), 20) * 2)
    power = power_of_two(n)
    return copy_sign(multiply_add(power, excess, power - 1) / multiply_add(power, excess, power + 1), x)


def sigmoid(x: Val) -> Val:
    if avx512.has_float32_tables(x):
        return _HEADROOM / (_scaled_exp(-x, _HEADROOM) + _HEADROOM)
    small = exp(-magnitude(x))
    return x.builder.select(x < 0, small, 1) / (small + 1)


def _hyperbolic(x: Val, sign: int) -> Val:
    """(exp(|x|) + sign * exp(-|x|)) / 2, from the even and the odd part of exp(r)."""
    n, r = _reduce(at_most(magnitude(x), far_out_of_range(x)))
    series, square = coefficients.EXPM1[x.type.bits], r * r
    even = square * polynomial(square, series[2::2])
    odd = multiply_add(r * square, polynomial(square, series[3::2]), r)
    mirrored = power_of_two(at_most(n, 30) * -2) * sign
    even_weight, odd_weight = 1 + mirrored, 1 - mirrored
    return scale(multiply_add(odd, odd_weight, even * even_weight) + even_weight, n - 1)


def sinh(x: Val) -> Val:
    return copy_sign(_hyperbolic(x, -1), x)


def cosh(x: Val) -> Val:
    return _hyperbolic(x, 1)

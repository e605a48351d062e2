"""The exponential, and the functions that are made from it."""

from __future__ import annotations

import math

from tegula.backends import coefficients
from tegula.backends.triton.elementwise.floats import (
    bits_of,
    clamp,
    copy_sign,
    divide_moderate,
    from_bits,
    magnitude,
    multiply_add,
    nearest_small,
    polynomial,
    power_of_two,
    scale,
)
from tegula.backends.triton.source import GpuVal, where
from tegula.ir.folding import exact_number
from tegula.ir.types import float32

LOG2_E = 1 / math.log(2)
# Past this, exp and exp2 of a float64 are 0 or infinite.
OUT_OF_RANGE = 1100
# Adding this to a float32 rounds it to a whole number, and leaves that as a biased exponent in the low bits.
_TO_EXPONENT = 1.5 * 2**23 + 127


def _normal_exp2(x: GpuVal) -> GpuVal:
    """The GPU's instruction, which is good to 2 ulp but flushes subnormals."""
    return x.assembly("ex2.approx.ftz.f32 $0, $1;", "f") if x.code.platform == "cuda" else x.call("exp2")


def _float32_exp(x: GpuVal) -> GpuVal:
    """Rounding x log2(e) would cost many ulp, so a normal power of two is taken out within a multiply-add."""
    upper = exact_number(LOG2_E, float32)
    biased = multiply_add(x, upper, _TO_EXPONENT)
    biased = biased.call("maximum", _TO_EXPONENT - 126).call("minimum", _TO_EXPONENT + 127)
    rest = multiply_add(x, LOG2_E - upper, multiply_add(x, upper, _TO_EXPONENT - biased))
    return _normal_exp2(rest) * from_bits(bits_of(biased) << 23)


def _split(x: GpuVal, correction: GpuVal | None = None) -> tuple[GpuVal, GpuVal]:
    """A whole n and a small t, such that exp(x + correction) = 2^n (1 + t)."""
    n, (upper, lower) = nearest_small(x * LOG2_E), coefficients.LN2[x.dtype.bits]
    r = multiply_add(n, -lower, multiply_add(n, -upper, x))
    r = r if correction is None else r + correction
    return n, multiply_add(r * r, polynomial(r, coefficients.EXPM1[x.dtype.bits][2:]), r)


def exp(x: GpuVal, correction: GpuVal | None = None) -> GpuVal:
    """A float64 may come with a correction around its last place."""
    if x.dtype is float32:
        return _float32_exp(x)
    n, t = _split(clamp(x, -OUT_OF_RANGE, OUT_OF_RANGE), correction)
    return scale(t + 1, n)


def exp2(x: GpuVal) -> GpuVal:
    if x.dtype is float32:
        tiny = x < -126
        power = _normal_exp2(where(tiny, x + 32, x))
        return where(tiny, power * 2.0**-32, power)
    x = clamp(x, -OUT_OF_RANGE, OUT_OF_RANGE)
    n = nearest_small(x)
    return scale(polynomial(x - n, coefficients.EXP2[64]), n)


def expm1(x: GpuVal) -> GpuVal:
    n, t = _split(clamp(x, -50, 100 if x.dtype is float32 else 800))
    # 2^n (t + 1 - 2^-n): the part in brackets cannot overflow.
    return copy_sign(scale(t + (1 - power_of_two(-n.call("minimum", 100))), n), x)


def tanh(x: GpuVal) -> GpuVal:
    n, t = _split(clamp(magnitude(x) * 2, 0, 40))
    inverse = power_of_two(-n)
    return copy_sign(divide_moderate(t + (1 - inverse), t + (1 + inverse)), x)


def sigmoid(x: GpuVal) -> GpuVal:
    decayed = exp(-magnitude(x))
    return divide_moderate(where(x < 0, decayed, 1), 1 + decayed)


def _half_exponentials(x: GpuVal, sign: int) -> GpuVal:
    """(exp(|x|) + sign * exp(-|x|)) / 2, by 1 / (1 + t) = 1 - t / (1 + t)."""
    n, t = _split(clamp(magnitude(x), 0, 100 if x.dtype is float32 else 800))
    weight = power_of_two(n.call("minimum", 40) * -2) * sign
    return scale((1 + weight) + multiply_add(divide_moderate(t, t + 1), -weight, t), n - 1)


def sinh(x: GpuVal) -> GpuVal:
    return copy_sign(_half_exponentials(x, -1), x)


def cosh(x: GpuVal) -> GpuVal:
    return _half_exponentials(x, 1)


def erf(x: GpuVal) -> GpuVal:
    width = x.dtype.bits
    # The second polynomial ends where the result rounds to 1.
    size = clamp(magnitude(x), 0, 3.93 if width == 32 else 5.93)
    small = multiply_add(size, polynomial(size * size, coefficients.ERF[width]), size)
    logarithm = polynomial(size - 1, coefficients.LOG2_ERFC[width])
    complement = _normal_exp2(logarithm) if width == 32 else exp2(logarithm)
    return copy_sign(where(size < 1, small, 1 - complement), x)

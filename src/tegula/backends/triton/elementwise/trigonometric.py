"""sin, cos and tan, from a count of quarter turns and a rest of at most an eighth of a turn."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tegula.backends import coefficients
from tegula.backends.triton.elementwise.floats import (
    exact_sum,
    exponent_bias,
    halves,
    magnitude,
    multiply_add,
    nearest_small,
    polynomial,
    round_to_whole,
)
from tegula.backends.triton.source import GpuVal, where
from tegula.backends.triton.tiles import any_lane
from tegula.ir.types import float32, float64, int32

# Up to here a few parts of pi are enough.
_HUGE = 2.0**18
# A digit times half of a float64 is exact.
_DIGIT_BITS = 26


def _digits_of_two_over_pi(count: int) -> list[int]:
    one = 1 << _DIGIT_BITS * (count + 2)

    def arctangent_of_inverse(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(one.bit_length() // 4))

    pi = 16 * arctangent_of_inverse(5) - 4 * arctangent_of_inverse(239)
    ratio = (2 * one << _DIGIT_BITS * count) // pi
    return [ratio >> _DIGIT_BITS * place & (1 << _DIGIT_BITS) - 1 for place in reversed(range(count))]


def _reduce_huge(x: GpuVal) -> tuple[GpuVal, GpuVal]:
    """Multiplies by 2 / pi digit by digit, and takes whole numbers out at once so that nothing is rounded."""
    code, wide = x.code, x.to(float64)
    # No float64 is within 2^-62 of a quarter turn, and then 53 more bits are needed.
    digits = _digits_of_two_over_pi((exponent_bias(x) + 62 + 53) // _DIGIT_BITS + 2)
    parts = [code.variable(part) for part in ([wide] if x.dtype is float32 else halves(wide))]
    turns, rest, error = (code.variable(wide.like(0), x.shape) for _ in range(3))
    with code.repeat(len(digits)) as place:
        digit = wide.like(0)
        for index, known in enumerate(digits):
            digit = where(place.eq(index), known, digit)
        for part in parts:
            part.set(part.get() * 2.0**-_DIGIT_BITS)
            product = part.get() * digit
            product -= round_to_whole(product * 0.25, "rint") * 4
            total, lost = exact_sum(rest.get(), product)
            whole = nearest_small(total)
            turns.set(turns.get() + whole)
            if x.dtype is float32:
                rest.set(total - whole)
            else:
                for variable, value in zip((rest, error), exact_sum(total - whole, lost + error.get())):
                    variable.set(value)
    return turns.get().to(x.dtype), (rest.get() * (math.pi / 2)).to(x.dtype)


def _reduce(x: GpuVal) -> tuple[GpuVal, GpuVal]:
    """The quarter turns as an int32, and the rest."""
    code, n, r = x.code, nearest_small(x * (2 / math.pi)), x
    for part in coefficients.PI[32] if x.dtype is float32 else coefficients.SHORT_PI[64]:
        r = multiply_add(n, -part / 2, r)
    huge, reduced = magnitude(x) > _HUGE, [code.variable(n), code.variable(r)]
    with code.block(f"if {any_lane(huge)}"):
        for variable, exact, quick in zip(reduced, _reduce_huge(x), (n, r)):
            variable.set(where(huge, exact, quick))
    n, r = (variable.get() for variable in reduced)
    return where(n.eq(n), n, 0).to(int32), r


def _odd_series(r: GpuVal, series: Sequence[float]) -> GpuVal:
    square = r * r
    return where(r.eq(0), r, multiply_add(r * square, polynomial(square, series[1:]), r))


def _sine(turns: GpuVal, r: GpuVal) -> GpuVal:
    # An odd count needs cos(r), which is 1 - 2 sin(r / 2)^2.
    odd = (turns & 1).ne(0)
    sine = _odd_series(where(odd, r * 0.5, r), coefficients.SIN[r.dtype.bits])
    result = where(odd, multiply_add(sine * -2, sine, 1), sine)
    return where((turns & 2).ne(0), -result, result)


def sin(x: GpuVal) -> GpuVal:
    return _sine(*_reduce(x))


def cos(x: GpuVal) -> GpuVal:
    turns, r = _reduce(x)
    return _sine(turns + 1, r)


def tan(x: GpuVal) -> GpuVal:
    turns, r = _reduce(x)
    tangent = _odd_series(r, coefficients.TAN[x.dtype.bits])
    return where((turns & 1).ne(0), x.like(-1) / tangent, tangent)

"""sin, cos and tan, from x = n pi + r for a whole or half n."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tegula.backends import coefficients
from tegula.backends.cpu.elementwise.floats import (
    bits_of,
    clamp,
    from_bits,
    magnitude,
    multiply_add,
    nearest_multiple,
    polynomial,
    subtract_multiple,
)
from tegula.backends.cpu.elementwise.lanes import with_libm_fallback
from tegula.backends.cpu.llvm.builder import F64, Val


def _subtract_half_turns(x: Val, n: Val) -> Val:
    if x.builder.target.has_fma:
        return subtract_multiple(x, n, coefficients.PI[x.type.bits])
    return subtract_multiple(x.cast(F64), n.cast(F64), coefficients.SHORT_PI[64]).cast(x.type)


def _unless_huge(result: Val, name: str, x: Val) -> Val:
    """Beyond the limit, n is too coarse and the parts of pi are too few."""
    limit = 2.0**36 if x.type.bits == 64 and x.builder.target.has_fma else 2.0**18
    return with_libm_fallback(result, lambda: magnitude(x) > limit, name, x)


def _odd_series(r: Val, series: Sequence[float]) -> Val:
    square = r * r
    # When the cubic term is negative, only a cube of +0 lets the sum keep the sign of -0.
    cube = multiply_add(square, r, 0) if series[1] < 0 else square * r
    return multiply_add(cube, polynomial(square, series[1:]), r)


def _sine_after(x: Val, n: Val, flips: Val) -> Val:
    """sin(x - n pi), negated where `flips` is odd."""
    sine = _odd_series(_subtract_half_turns(x, n), coefficients.SIN[x.type.bits])
    # Rounding errors can carry the series just past its peak.
    sine = clamp(sine, -1, 1)
    return from_bits(bits_of(sine) ^ flips << x.type.bits - 1)


def sin(x: Val) -> Val:
    return _unless_huge(_sine_after(x, *nearest_multiple(x, 1 / math.pi)), "sin", x)


def cos(x: Val) -> Val:
    n, flips = nearest_multiple(multiply_add(x, 1 / math.pi, 0.5))
    return _unless_huge(_sine_after(x, n - 0.5, flips), "cos", x)


def tan(x: Val) -> Val:
    n, quarter_turns = nearest_multiple(x, 1 / math.pi, 0.5)
    tangent = _odd_series(_subtract_half_turns(x, n), coefficients.TAN[x.type.bits])
    return _unless_huge(x.builder.select((quarter_turns & 1).eq(0), tangent, -1 / tangent), "tan", x)

"""sin, cos and tan, from x = n pi + r for a whole or half n."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tegula.ir.types import float64
from tegula.passes.elementwise import coefficients
from tegula.passes.elementwise.floats import (
    bits_of,
    clamp,
    from_bits,
    nearest_multiple,
    polynomial,
    subtract_multiple,
)
from tegula.passes.elementwise.lanes import Lanes
from tegula.passes.elementwise.table import Replaceable, expands


def is_huge(x: Lanes) -> Lanes:
    """Here n is too coarse and the parts of pi are too few. Each back end has its own way for such lanes."""
    return abs(x) > (2.0**36 if x.dtype is float64 and x.fuses else 2.0**18)


@Replaceable
def reduce(x: Lanes, step: float, phase: float) -> tuple[Lanes, Lanes]:
    """The least r in x + phase pi = count step pi + r, and an integer with the low bits of the count."""
    if phase:
        n, count = nearest_multiple(x.multiply_add(1 / math.pi, phase), step=step)
        n -= phase
    else:
        n, count = nearest_multiple(x, 1 / math.pi, step)
    if x.fuses:
        return subtract_multiple(x, n, coefficients.PI[x.dtype.bits]), count
    return subtract_multiple(x.to(float64), n.to(float64), coefficients.SHORT_PI[64]).to(x.dtype), count


def odd_series(r: Lanes, series: Sequence[float]) -> Lanes:
    """r P(r^2), for a polynomial that starts with 1."""
    square = r * r
    # When the cubic term is negative, only a cube of +0 lets the sum keep the sign of -0.
    cube = square.multiply_add(r, 0) if series[1] < 0 else square * r
    return cube.multiply_add(polynomial(square, series[1:]), r)


def _sine(x: Lanes, phase: float) -> Lanes:
    r, half_turns = reduce(x, 1, phase)
    # Rounding errors can carry the series just past its peak.
    sine = clamp(odd_series(r, coefficients.SIN[x.dtype.bits]), -1, 1)
    return from_bits(bits_of(sine) ^ half_turns << x.dtype.bits - 1)


@expands("sin", 18)
def sin(x: Lanes) -> Lanes:
    return _sine(x, 0)


@expands("cos", 20)
def cos(x: Lanes) -> Lanes:
    return _sine(x, 0.5)


@expands("tan", 26)
def tan(x: Lanes) -> Lanes:
    r, quarter_turns = reduce(x, 0.5, 0)
    tangent = odd_series(r, coefficients.TAN[x.dtype.bits])
    return (quarter_turns & 1).eq(0).select(tangent, -1 / tangent)

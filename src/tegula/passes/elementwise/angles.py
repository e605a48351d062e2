"""The inverse trigonometric functions. Each reflects its angle to near 0, where a polynomial gives it."""

from __future__ import annotations

import math

from tegula.passes.elementwise import coefficients
from tegula.passes.elementwise.floats import at_most, divide_moderate, has_sign_bit, polynomial
from tegula.passes.elementwise.lanes import Lanes
from tegula.passes.elementwise.table import expands
from tegula.passes.elementwise.trigonometric import odd_series

# From here on arctan rounds to pi / 2.
_ARCTAN_LIMIT = 2.0**60


def _first_quadrant(ratio: Lanes, steep: Lanes) -> Lanes:
    """The angle whose tangent is `ratio`, which is at most 1; or, where `steep`, its inverse."""
    angle = odd_series(ratio, coefficients.ARCTAN[ratio.dtype.bits])
    return steep.select(math.pi / 2 - angle, angle)


@expands("arctan", 24)
def arctan(x: Lanes) -> Lanes:
    size = at_most(abs(x), _ARCTAN_LIMIT)
    steep = size > 1
    return _first_quadrant(steep.select(divide_moderate(x.like(1), size), size), steep).copy_sign(x)


@expands("arctan2", 34)
def arctan2(y: Lanes, x: Lanes) -> Lanes:
    rise, run = abs(y), abs(x)
    steep = rise > run
    ratio = steep.select(run, rise) / steep.select(rise, run)
    # Two zeros and two infinities have no quotient.
    angle = _first_quadrant(rise.eq(run).select(run.eq(0).select(run, 1), ratio), steep)
    return has_sign_bit(x).select(math.pi - angle, angle).copy_sign(y)


def _small_arcsine(x: Lanes) -> tuple[Lanes, Lanes]:
    """Whether |x| is under 1/2; and then arcsin(|x|), or else half of arccos(|x|)."""
    size = abs(x)
    near = size < 0.5
    square = near.select(size * size, size.multiply_add(-0.5, 0.5))
    t = near.select(size, square.sqrt())
    return near, (t * square).multiply_add(polynomial(square, coefficients.ARCSIN[x.dtype.bits][1:]), t)


@expands("arcsin", 26)
def arcsin(x: Lanes) -> Lanes:
    near, angle = _small_arcsine(x)
    return near.select(angle, angle.multiply_add(-2, math.pi / 2)).copy_sign(x)


@expands("arccos", 28)
def arccos(x: Lanes) -> Lanes:
    near, angle = _small_arcsine(x)
    far = (x < 0).select(angle.multiply_add(-2, math.pi), angle * 2)
    return near.select(math.pi / 2 - angle.copy_sign(x), far)

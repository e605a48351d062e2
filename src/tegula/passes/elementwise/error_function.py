"""The error function and its complement."""

from __future__ import annotations

from tegula.passes.elementwise import coefficients
from tegula.passes.elementwise.exponential import normal_exp2, reduce_to_expm1
from tegula.passes.elementwise.floats import at_most, divide_moderate, polynomial, scale, wide_product
from tegula.passes.elementwise.lanes import Lanes
from tegula.passes.elementwise.table import expands

# From here on erf rounds to 1.
ERF_LIMIT = {32: 3.93, 64: 5.93}
# From here on erfc rounds to 0.
_ERFC_LIMIT = {32: 10.1, 64: 27.3}


@expands("erf", 14)
def erf(x: Lanes) -> Lanes:
    width = x.dtype.bits
    size = at_most(abs(x), ERF_LIMIT[width])
    near = size.multiply_add(polynomial(size * size, coefficients.ERF[width]), size)
    far = 1 - normal_exp2(polynomial(size - 1, coefficients.LOG2_ERFC[width]))
    return (size < 1).select(near, far).copy_sign(x)


@expands("erfc", 50)
def erfc(x: Lanes) -> Lanes:
    """erfc(|x|) = exp(-x^2) (1 + p) / (1 + 2 |x|), for a p that stays small."""
    width = x.dtype.bits
    size = at_most(abs(x), _ERFC_LIMIT[width])
    s = divide_moderate(size, size + width / 16)
    p = s * polynomial(s - 0.5, coefficients.ERFC[width])
    # exp magnifies the error of its argument, so the square needs more bits than the result.
    square, square_low = wide_product(size, size)
    n, t = reduce_to_expm1(-square, -square_low)
    divisor = size + 0.5
    inverse, divisor_low = divide_moderate(x.like(1), divisor), size - (divisor - 0.5)
    # All that is small is summed first, and rounds once against the 1.
    excess = p.multiply_add(t, (-divisor_low).multiply_add(inverse, p)) + t
    half = inverse * 0.5
    tail = scale(half.multiply_add(excess, half), n)
    return (x < 0).select(2 - tail, tail)

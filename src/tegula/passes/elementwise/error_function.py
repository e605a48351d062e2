"""The error function."""

from __future__ import annotations

from tegula.passes.elementwise import coefficients
from tegula.passes.elementwise.exponential import normal_exp2
from tegula.passes.elementwise.floats import at_most, polynomial
from tegula.passes.elementwise.lanes import Lanes
from tegula.passes.elementwise.table import expands

# From here on erf rounds to 1.
ERF_LIMIT = {32: 3.93, 64: 5.93}


@expands("erf", 14)
def erf(x: Lanes) -> Lanes:
    width = x.dtype.bits
    size = at_most(abs(x), ERF_LIMIT[width])
    near = size.multiply_add(polynomial(size * size, coefficients.ERF[width]), size)
    far = 1 - normal_exp2(polynomial(size - 1, coefficients.LOG2_ERFC[width]))
    return (size < 1).select(near, far).copy_sign(x)

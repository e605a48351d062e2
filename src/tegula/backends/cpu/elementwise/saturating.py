"""tanh and erf: odd functions that soon reach 1, so that a short table of polynomials covers them."""

from __future__ import annotations

from collections.abc import Sequence

from tegula.backends import coefficients
from tegula.backends.cpu.elementwise import avx512, exponential
from tegula.backends.cpu.elementwise.floats import (
    at_most,
    bits_of,
    copy_sign,
    from_bits,
    magnitude,
    multiply_add,
    polynomial,
    rounding_offset,
)
from tegula.backends.cpu.llvm.builder import Val

# From here on the result rounds to 1.
_TANH_LIMIT = 9.25
_ERF_LIMIT = {32: 3.93, 64: 5.93}


def _piecewise(offset: Val, index: Val, tables: Sequence[Sequence[float]]) -> Val:
    return polynomial(offset, [avx512.lookup(table, index) for table in tables])


def tanh(x: Val) -> Val:
    if not avx512.has_float32_tables(x):
        return exponential.tanh(x)
    size = at_most(magnitude(x), _TANH_LIMIT)
    # Eight pieces to a binade of this: they widen as the function flattens.
    position = bits_of(size + 5 / 8)
    # Far from its origin a polynomial's terms cancel. The exponent's top bit alone reads as 0 or 2.
    offset = size - from_bits(position & 1 << 30)
    return copy_sign(_piecewise(offset, position >> 20, coefficients.TANH_PIECES), x)


def erf(x: Val) -> Val:
    width = x.type.bits
    size = at_most(magnitude(x), _ERF_LIMIT[width])
    if avx512.has_float32_tables(x):
        eighths = bits_of(size + rounding_offset(x, 1 / 8))
        offset = avx512.distance_from_multiple(size, 3)
        return copy_sign(_piecewise(offset, eighths, coefficients.ERF_PIECES), x)
    near = multiply_add(size, polynomial(size * size, coefficients.ERF[width]), size)
    far = 1 - exponential.exp2(polynomial(size - 1, coefficients.LOG2_ERFC[width]))
    return copy_sign(x.builder.select(size < 1, near, far), x)

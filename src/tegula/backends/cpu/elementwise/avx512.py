"""The functions that AVX-512 has a quicker way to: its instructions for exponents, and its tables."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tegula.backends.cpu.elementwise.lanes import per_register
from tegula.backends.cpu.llvm.builder import F32, I32, Type, Val
from tegula.ir.types import float32
from tegula.passes.elementwise import coefficients, error_function, exponential, floats, logarithm, power
from tegula.passes.elementwise.floats import at_most, bits_of, nearest_multiple, polynomial
from tegula.passes.elementwise.lanes import Lanes, Replacements

_CURRENT_ROUNDING = 4
_POSITIVE_OR_NAN_IN_1_TO_2 = 0b1100
_LEAST_MAGNITUDE_WITH_FIRST_SIGN = 0b0010
_FROM_NEAREST_EIGHTH = 3 << 4
# Scaled by this, exp(-x) is finite for as long as its reciprocal is not 0.
_HEADROOM = 2.0**-24
# From here on tanh rounds to 1.
_TANH_LIMIT = 9.25


def _instruction(name: str, *operands: Lanes, immediate: int | None = None, rounds: bool = True) -> Lanes:
    """One that LLVM does not choose by itself, unmasked, on vectors of any width."""
    builder = operands[0].raw.builder

    def call(*registers: Val) -> Val:
        type = registers[0].type
        return builder.call(
            f"llvm.x86.avx512.{name}.{'ps' if type.bits == 32 else 'pd'}.512",
            type,
            *registers,
            *([] if immediate is None else [builder.const(I32, immediate)]),
            builder.const(type, 0),
            builder.const(Type("u", type.lanes), -1),
            *([builder.const(I32, _CURRENT_ROUNDING)] if rounds else []),
        )

    return operands[0].holding(per_register(call, *(operand.raw for operand in operands)))


def _lookup(table: Sequence[float], index: Lanes) -> Lanes:
    """Entries of a table of 16 or 32 float32 values, chosen by the low bits of each index."""
    builder, type = index.raw.builder, F32.times(16)
    low = builder.const(type, table[:16])

    def call(slots: Val) -> Val:
        if len(table) == 16:
            return builder.call("llvm.x86.avx512.permvar.sf.512", type, low, slots)
        high = builder.const(type, table[16:])
        return builder.call("llvm.x86.avx512.vpermi2var.ps.512", type, low, slots, high)

    return index.holding(per_register(call, index.raw), float32)


def _scale(x: Lanes, exponent: Lanes) -> Lanes:
    """The exponent may be any number, and is rounded down."""
    return floats.vanishes(exponent).select(0, _instruction("mask.scalef", x, exponent))


def _exponent(x: Lanes) -> Lanes:
    """floor(log2(|x|)), which is infinite for 0 and for infinities."""
    return _instruction("mask.getexp", x)


def _mantissa(x: Lanes) -> Lanes:
    """x scaled into [1, 2); 1 for zeros and infinity, NaN for negative numbers."""
    return _instruction("mask.getmant", x, immediate=_POSITIVE_OR_NAN_IN_1_TO_2)


def _decompose(x: Lanes) -> tuple[Lanes, Lanes]:
    mantissa, e = _mantissa(x), _exponent(x)
    large = mantissa > math.sqrt(2)
    return large.select(e + 1, e), large.select(mantissa * 0.5, mantissa) - 1


def _from_sixteenths(n: Lanes, index: Lanes, r: Lanes, series: Sequence[float], factor: float = 1) -> Lanes:
    """2^n times the series in r, for n a multiple of 1/16."""
    # Only a huge argument gives a large r, or NaN. Then any positive number scales to the right result.
    r = _instruction("mask.range", r, r.like(0.5), immediate=_LEAST_MAGNITUDE_WITH_FIRST_SIGN)
    base = _lookup([factor * entry for entry in coefficients.SIXTEENTHS], index)
    return _scale((base * r).multiply_add(polynomial(r, series[1:]), base), n)


def _exp(x: Lanes, factor: float = 1) -> Lanes:
    """exp(x) times a power of two, which costs nothing."""
    n, index = nearest_multiple(x, exponential.LOG2_E, 1 / 16)
    r = floats.subtract_multiple(x, n, coefficients.LN2[32])
    return _from_sixteenths(n, index, r, coefficients.SHORT_EXP, factor)


def _exp2(x: Lanes) -> Lanes:
    n, index = nearest_multiple(x, step=1 / 16)
    return _from_sixteenths(n, index, x - n, coefficients.SHORT_EXP2)


def _log(x: Lanes, tables: Sequence[Sequence[float]], series: Sequence[float], log_of_two: float) -> Lanes:
    mantissa = _mantissa(x)
    index = bits_of(mantissa) >> 18
    inverse, known = (_lookup(table, index) for table in tables)
    r = mantissa.multiply_add(inverse, -1)
    return r.multiply_add(polynomial(r, series), _exponent(x).multiply_add(log_of_two, known))


def _piecewise(offset: Lanes, index: Lanes, tables: Sequence[Sequence[float]]) -> Lanes:
    return polynomial(offset, [_lookup(table, index) for table in tables])


def _tanh(x: Lanes) -> Lanes:
    size = at_most(abs(x), _TANH_LIMIT)
    # Eight pieces to a binade of this: they widen as the function flattens.
    position = bits_of(size + 5 / 8)
    # Far from its origin a polynomial's terms cancel. The exponent's top bit alone reads as 0 or 2.
    offset = size - floats.from_bits(position & 1 << 30)
    return _piecewise(offset, position >> 20, coefficients.TANH_PIECES).copy_sign(x)


def _erf(x: Lanes) -> Lanes:
    size = at_most(abs(x), error_function.ERF_LIMIT[32])
    eighths = bits_of(size + floats.rounding_offset(x, 1 / 8))
    offset = _instruction("mask.reduce", size, immediate=_FROM_NEAREST_EIGHTH)
    return _piecewise(offset, eighths, coefficients.ERF_PIECES).copy_sign(x)


def _rsqrt(x: Lanes) -> Lanes:
    guess = _instruction("rsqrt14", x, rounds=False)
    residual = (-(x * guess)).multiply_add(guess, 1)
    # The residual is NaN for 0 and infinity, whose guess is exact.
    return residual.eq(residual).select((guess * 0.5).multiply_add(residual, guess), guess)


REPLACEMENTS: Replacements = {floats.scale: _scale, logarithm.decompose: _decompose}
FLOAT32_REPLACEMENTS: Replacements = {
    exponential.exp: _exp,
    exponential.exp2: _exp2,
    exponential.sigmoid: lambda x: _HEADROOM / (_exp(-x, _HEADROOM) + _HEADROOM),
    exponential.tanh: _tanh,
    logarithm.log: lambda x: _log(x, coefficients.LOG_TABLES, coefficients.SHORT_LOG, math.log(2)),
    logarithm.log2: lambda x: _log(x, coefficients.LOG2_TABLES, coefficients.SHORT_LOG2, 1),
    error_function.erf: _erf,
    power.rsqrt: _rsqrt,
}

"""The arithmetic of `Lanes` in Triton's operations."""

from __future__ import annotations

import math

from tegula.backends.triton.elementwise import approximations, huge_angles
from tegula.backends.triton.source import GpuVal, common_shape, where
from tegula.backends.triton.tiles import reduce_all
from tegula.ir.types import DType, bool_, float32, float64, int32, uint64
from tegula.passes.elementwise import conversion, division, floats, plain, trigonometric
from tegula.passes.elementwise.floats import bits_of, from_bits
from tegula.passes.elementwise.lanes import Lanes, Operand, Replacements

_OF_FLOATS: Replacements = {
    plain.maximum: lambda a, b: ((a > b) | a.ne(a)).select(a, b),
    plain.minimum: lambda a, b: ((a < b) | a.ne(a)).select(a, b),
    floats.is_whole: lambda x: x.round("floor").eq(x),
    floats.vanishes: lambda x: x.holding(x.raw.code.constant(False, bool_), bool_),
    conversion.points_inward: lambda error, inexact, negative: negative.select(-error, error) < 0,
    trigonometric.reduce: huge_angles.reduce,
}
_OF_FLOAT32 = {**_OF_FLOATS, **approximations.FLOAT32_REPLACEMENTS}
_OF_INTEGERS: Replacements = {
    plain.maximum: lambda a, b: a | b if a.dtype.is_bool else a.call("maximum", b),
    plain.minimum: lambda a, b: a & b if a.dtype.is_bool else a.call("minimum", b),
    division.fmod: lambda a, b: a.divide(b)[1],
}


def divide_naturals(a: GpuVal, b: GpuVal) -> tuple[GpuVal, GpuVal]:
    """The quotient and remainder, for a dividend of at least 0 and a divisor of at least 1."""
    # Padding lanes may still hold 0.
    divisor = b if b.constant else b.call("maximum", 1)
    return a // divisor, a % divisor


def _with_sign(size: Lanes, sign: Lanes) -> Lanes:
    return from_bits(bits_of(size) | bits_of(sign) & 1 << size.dtype.bits - 1)


def _as_whole_times_power(size: Lanes) -> tuple[GpuVal, GpuVal]:
    """The significand of a float64, and the biased exponent that goes with it."""
    bits = bits_of(size).raw
    exponent = (bits >> 52).call("maximum", 1)
    return bits - (exponent - 1 << 52), exponent.to(int32)


class GpuLanes(Lanes):
    """One Triton tensor."""

    __slots__ = ()
    raw: GpuVal

    @property
    def replacements(self) -> Replacements:
        return _OF_FLOAT32 if self.dtype is float32 else _OF_FLOATS if self.dtype.is_float else _OF_INTEGERS

    @property
    def fuses(self) -> bool:
        """Triton 3.6 interprets a multiply-add of float64 with two roundings."""
        return self.dtype is float32

    def call(self, function: str, *others: Operand) -> Lanes:
        return self.holding(self.raw.call(function, *(self.like(other).raw for other in others)))

    def select_raw(self, chosen: GpuVal, otherwise: GpuVal) -> GpuVal:
        return where(self.raw, chosen, otherwise)

    def bitcast(self, dtype: DType) -> Lanes:
        return self.holding(self.raw.bitcast(dtype), dtype)

    def to(self, dtype: DType) -> Lanes:
        return self.holding(self.raw.to(dtype), dtype)

    def multiply_add(self, factor: Operand, addend: Operand) -> Lanes:
        operands = [self.like(operand).raw for operand in (self, factor, addend)]
        first, *rest = (operand.broadcast(common_shape(*operands)) for operand in operands)
        return self.holding(first.call("fma", *rest))

    def __abs__(self) -> Lanes:
        return self.call("abs")

    def copy_sign(self, sign: Lanes) -> Lanes:
        return _with_sign(abs(self), sign)

    def sqrt(self) -> Lanes:
        if self.dtype is float64:
            return self.call("sqrt")
        # AMD's square root takes subnormals for 0.
        x, tiny = self.raw, self.raw < 2.0**-96
        root = (x * where(tiny, x.like(2.0**64), 1)).call("sqrt_rn")
        return self.holding(root * where(tiny, x.like(2.0**-32), 1))

    def round(self, mode: str) -> Lanes:
        if mode == "rint":
            return floats.round_by_adding(self, mode)
        return _with_sign(abs(self).round("floor"), self) if mode == "trunc" else self.call(mode)

    def saturate(self, dtype: DType) -> Lanes:
        low, high = dtype.limits
        fitting = (self < float(high + 1)).select(self.call("maximum", float(low)), 0)
        return (self >= float(high + 1)).select(high, fitting.to(dtype))

    def fmod(self, divisor: Lanes) -> Lanes:
        """Long division of the significands. A GPU's own remainder rounds the quotient, so is not exact."""
        if self.dtype is float32:
            return self.to(float64).fmod(divisor.to(float64)).to(float32)
        code, size, divisor = self.raw.code, abs(self), abs(divisor)
        defined = (size < math.inf) & (divisor > 0)
        divides = defined & (size >= divisor)
        top, top_exponent = _as_whole_times_power(size)
        bottom, exponent = _as_whole_times_power(divides.select(divisor, 1))
        gap, room = where(divides.raw, top_exponent - exponent, 0), 64 - 53
        rest = code.variable(top % bottom)
        with code.repeat((reduce_all(gap, "maximum") + (room - 1)) // room) as step:
            shift = (gap - step * room).call("maximum", 0).call("minimum", room)
            rest.set((rest.get() << shift.to(uint64)) % bottom)
        remainder = floats.scale(*(self.holding(each.to(float64)) for each in (rest.get(), exponent - 1075)))
        return divides.select(remainder.copy_sign(self), defined.select(self, math.nan))

    def divide(self, divisor: Lanes) -> tuple[Lanes, Lanes]:
        """Divides magnitudes: Triton's analysis of contiguity takes every dividend to be at least 0."""
        sizes = divide_naturals(*(bits_of(plain.magnitude(each)).raw for each in (self, divisor)))
        quotient, rest = (divisor.eq(0).select(0, self.holding(each.bitcast(self.dtype))) for each in sizes)
        return ((self < 0) ^ (divisor < 0)).select(-quotient, quotient), (self < 0).select(-rest, rest)

    def quotient(self, divisor: Lanes) -> Lanes:
        return self.divide(divisor)[0]

    def power(self, exponent: Lanes) -> Lanes:
        code, base, bits = self.raw.code, self.raw, exponent.raw
        result, square = code.variable(base.like(1), common_shape(base, bits)), code.variable(base)
        known = bits.constant is not None and bits.constant >= 0
        with code.repeat(int(bits.constant or 0).bit_length() if known else base.dtype.bits) as bit:
            factor = square.get()
            result.set(result.get() * where((bits >> bit.to(base.dtype) & 1).ne(0), factor, 1))
            square.set(factor * factor)
        return ((exponent < 0) & plain.magnitude(self).ne(1)).select(0, self.holding(result.get()))

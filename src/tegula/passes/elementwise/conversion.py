"""Conversions between dtypes. The hardware rounds to nearest, and the other modes step from there."""

from __future__ import annotations

import math

from tegula.ir.types import DType, float16, float32, float64, uint32
from tegula.passes.elementwise.floats import bits_of, has_sign_bit, round_to_whole, wide_sum
from tegula.passes.elementwise.lanes import Lanes
from tegula.passes.elementwise.table import Replaceable, expands


@expands("convert", 2, moves=True)
def convert(x: Lanes, dtype: DType, round_mode: str | None = None) -> Lanes:
    source, mode = x.dtype, round_mode or "rint"
    if source is dtype and not (round_mode and source.is_float):
        return x
    x = x.to(source.compute_type)
    if dtype.is_bool:
        return x.ne(0)
    if not source.is_float:
        return _integer_to_float(x, dtype, mode) if dtype.is_float else x.to(dtype)
    if source is dtype:
        return round_to_whole(x, mode).to(dtype)
    if dtype.is_float:
        return _float_to_float(x, dtype, mode)
    return (x if round_mode in (None, "trunc") else round_to_whole(x, mode)).saturate(dtype)


def _float_to_float(x: Lanes, dtype: DType, mode: str) -> Lanes:
    if dtype.bits >= x.dtype.bits:
        return x.to(dtype)
    if dtype.is_narrow_float and x.dtype is float64:
        # Rounding to odd first keeps all that a second rounding needs to know.
        x = _float_to_float(x, float32, "odd")
    nearest = x.to(dtype)
    return nearest if mode == "rint" else _redirect(nearest, x - nearest.to(x.dtype), mode)


def _integer_to_float(x: Lanes, dtype: DType, mode: str) -> Lanes:
    if mode == "rint" and not dtype.is_narrow_float:
        return x.to(dtype)
    # float16 overflows long before float32 is inexact.
    if x.dtype.bits < 32 or dtype is float16:
        return _float_to_float(x.to(float32), dtype, mode)
    if x.dtype.bits == 32:
        return _float_to_float(x.to(float64), dtype, mode)
    nearest, error = wide_sum((x & -(1 << 32)).to(float64), x.to(uint32).to(float64))
    if dtype is float64:
        return _redirect(nearest, error, mode)
    return _float_to_float(_redirect(nearest, error, "odd"), dtype, mode)


@Replaceable
def points_inward(error: Lanes, inexact: Lanes, negative: Lanes) -> Lanes:
    """Whether the exact number is nearer to 0 than the rounded one."""
    return inexact & (has_sign_bit(error) ^ negative)


def _redirect(nearest: Lanes, error: Lanes, mode: str) -> Lanes:
    """Rounds `nearest + error` in another mode, given its nearest-even value. A NaN error counts as 0."""
    bits, negative = bits_of(nearest), has_sign_bit(nearest)
    if mode == "round":
        here, next_out = (each.bitcast(nearest.dtype).to(error.dtype) for each in (bits, bits + 1))
        tie = (error + error).eq(next_out - here) & (abs(next_out) < math.inf)
        return (bits + tie.to(bits.dtype)).bitcast(nearest.dtype)
    inexact = abs(error) > 0
    rounded = bits - points_inward(error, inexact, negative).to(bits.dtype)
    if mode == "odd":
        rounded |= inexact.to(bits.dtype)
    elif mode != "trunc":
        rounded += (inexact & (negative if mode == "floor" else ~negative)).to(bits.dtype)
    return rounded.bitcast(nearest.dtype)

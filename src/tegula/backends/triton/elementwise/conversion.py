"""Conversions. The hardware rounds to nearest, and the other modes step from there."""

from __future__ import annotations

from tegula.backends.triton.elementwise.floats import bits_of, exact_sum, magnitude, round_to_whole
from tegula.backends.triton.source import GpuVal, where
from tegula.ir.types import DType, float32, float64


def widened(x: GpuVal) -> GpuVal:
    """16-bit floats are only moved and multiplied as matrices. All else is computed in float32."""
    return x.to(float32) if x.dtype.is_float and x.dtype.bits == 16 else x


def convert(x: GpuVal, dtype: DType, round_mode: str | None = None) -> GpuVal:
    source, x = x.dtype, widened(x)
    if dtype.is_bool:
        return x.ne(0)
    if not dtype.is_float:
        return _saturate(x, dtype, round_mode or "trunc") if source.is_float else x.to(dtype)
    if source is dtype:
        return (round_to_whole(x, round_mode) if round_mode else x).to(dtype)
    mode = round_mode or "rint"
    return _narrow(x if source.is_float else _from_integer(x, dtype, mode), dtype, mode)


def _saturate(x: GpuVal, dtype: DType, mode: str) -> GpuVal:
    (low, high), whole = dtype.limits, x if mode == "trunc" else round_to_whole(x, mode)
    fitting = where(whole < float(high + 1), whole.call("maximum", float(low)), 0)
    return where(whole >= float(high + 1), high, fitting.to(dtype))


def _from_integer(x: GpuVal, dtype: DType, mode: str) -> GpuVal:
    """A float from which rounding to `dtype` gives what rounding the integer would."""
    if mode == "rint" and dtype.bits >= 32:
        return x.to(dtype)
    if x.dtype.bits < 64:
        return x.to(float32 if x.dtype.bits <= 16 else float64)
    nearest, error = exact_sum((x >> 32).to(float64) * 2.0**32, (x & 2**32 - 1).to(float64))
    return _step(nearest, error, mode if dtype is float64 else "odd")


def _narrow(x: GpuVal, dtype: DType, mode: str) -> GpuVal:
    if dtype.bits >= x.dtype.bits:
        return x.to(dtype)
    if x.dtype is float64 and dtype.bits == 16:
        # Rounding to odd first does the second rounding no harm.
        x = _narrow(x, float32, "odd")
    nearest = x.to(dtype)
    return nearest if mode == "rint" else _step(nearest, x - nearest.to(x.dtype), mode)


def _step(nearest: GpuVal, error: GpuVal, mode: str) -> GpuVal:
    """Rounds `nearest + error` by another mode. The error is NaN where the number is not finite."""
    bits = bits_of(nearest)
    negative = bits < 0
    outward = where(negative, -error, error)
    inner, inexact = bits - (outward < 0).to(bits.dtype), magnitude(error) > 0
    if mode == "odd":
        return (inner | inexact.to(bits.dtype)).bitcast(nearest.dtype)
    if mode == "round":
        gap = (bits + 1).bitcast(nearest.dtype).to(error.dtype) - nearest.to(error.dtype)
        tied = (outward > 0) & (outward * 2).eq(magnitude(gap)) & (magnitude(gap) < float("inf"))
        return (bits + tied.to(bits.dtype)).bitcast(nearest.dtype)
    if mode != "trunc":
        inner += (inexact & (negative if mode == "floor" else ~negative)).to(bits.dtype)
    return inner.bitcast(nearest.dtype)

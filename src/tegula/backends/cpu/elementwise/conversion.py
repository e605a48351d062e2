"""Conversions between dtypes, in every round mode, with no call to a runtime helper."""

from __future__ import annotations

import math

from tegula.backends.cpu.elementwise.floats import (
    FRACTION_BITS,
    bits_of,
    clamp,
    from_bits,
    has_sign_bit,
    magnitude,
    round_to_whole,
    wide_sum,
)
from tegula.backends.cpu.llvm.builder import F16, F32, F64, I32, U16, U32, Val, register_type
from tegula.ir.types import DType, bfloat16, float16, float32, float64

# The difference between the exponent biases of float32 and float16, in the place of float32's exponent.
_REBIAS = (127 - 15) << 23


def _converts_float16(x: Val) -> bool:
    return "f16c" in x.builder.target.features or not x.builder.target.is_x86


def widen(x: Val, dtype: DType) -> Val:
    """The float32 value of a 16-bit float's bits. Other dtypes pass."""
    if dtype is bfloat16:
        return from_bits(x.cast(U32) << 16)
    if dtype is not float16:
        return x
    if _converts_float16(x):
        # Unfenced, LLVM moves arithmetic to float16, and then may do it lane by lane.
        return x.builder.intrinsic("arithmetic.fence", x.bitcast(F16).cast(F32))
    select, bits = x.builder.select, x.cast(U32)
    size = (bits & 0x7FFF).cast(I32)
    normal = (size << 13) + select(size >= 0x7C00, size.like(2 * _REBIAS), _REBIAS)
    positive = select(size < 0x400, size.cast(F32) * 2.0**-24, from_bits(normal))
    return from_bits(bits_of(positive) | (bits & 0x8000) << 16)


def narrow(x: Val, dtype: DType) -> Val:
    """The bits of the 16-bit float nearest to a float32. Other dtypes pass."""
    select = x.builder.select
    if dtype is bfloat16:
        # The processors' own instruction flushes subnormals.
        return (select(x.ne(x), 0x7FC00000, _round_off(bits_of(x), 16)) >> 16).cast(U16)
    if dtype is not float16:
        return x
    if _converts_float16(x):
        return x.cast(F16).bitcast(U16)
    size = magnitude(x)
    # The last place of 0.5 is that of a subnormal float16.
    subnormal = bits_of(size + 0.5) - bits_of(x.like(0.5))
    finite = select(size < 2.0**-14, subnormal, _round_off(bits_of(size) - _REBIAS, 13) >> 13)
    positive = select(size < 2.0**16, finite, select(x.ne(x), finite.like(0x7E00), 0x7C00))
    return (positive | bits_of(x) >> 16 & 0x8000).cast(U16)


def _round_off(bits: Val, count: int) -> Val:
    """Carries so that dropping the low `count` bits rounds to nearest-even."""
    return bits + ((1 << count - 1) - 1) + (bits >> count & 1)


def convert(x: Val, source: DType, result: DType, round_mode: str | None = None) -> Val:
    if source is result and not (round_mode and source.is_float):
        return x
    x = widen(x, source)
    if result.is_bool:
        return x.ne(0)
    if not source.is_float:
        return (
            _integer_to_float(x, result, round_mode or "rint")
            if result.is_float
            else x.cast(register_type(result))
        )
    if source is result:
        return narrow(round_to_whole(x, round_mode or "rint"), result)
    if result.is_float:
        return _float_to_float(x, result, round_mode or "rint")
    return _float_to_integer(x if round_mode in (None, "trunc") else round_to_whole(x, round_mode), result)


def _float_to_integer(x: Val, dtype: DType) -> Val:
    """Truncates and saturates. LLVM's own saturating conversion goes lane by lane on x86."""
    select = x.builder.select
    low, high = dtype.limits
    spare_bits = max(0, high.bit_length() - FRACTION_BITS[x.type.bits] - 1)
    fitting = clamp(select(x.ne(x), 0, x), low, high >> spare_bits << spare_bits)
    result = (fitting.cast(I32) if dtype.bits < 32 else fitting).cast(register_type(dtype))
    return select(x >= float(high + 1), high, result) if spare_bits else result


def _float_to_float(x: Val, dtype: DType, mode: str) -> Val:
    if dtype.bits >= x.type.bits:
        return x.cast(register_type(dtype))
    if dtype.bits == 16 and x.type.bits == 64:
        # Rounding to odd first keeps all that a second rounding needs to know.
        x = _float_to_float(x, float32, "odd")
    nearest = narrow(x.cast(F32), dtype)
    if mode == "rint":
        return nearest
    return _redirect(nearest, x - widen(nearest, dtype).cast(x.type), dtype, mode)


def _integer_to_float(x: Val, dtype: DType, mode: str) -> Val:
    if mode == "rint" and dtype.bits > 16:
        return x.cast(register_type(dtype))
    # float16 overflows long before float32 is inexact.
    if x.type.bits < 32 or dtype is float16:
        return _float_to_float(x.cast(F32), dtype, mode)
    if x.type.bits == 32:
        return _float_to_float(x.cast(F64), dtype, mode)
    nearest, error = wide_sum((x & -(1 << 32)).cast(F64), x.cast(U32).cast(F64))
    if dtype is float64:
        return _redirect(nearest, error, float64, mode)
    return _float_to_float(_redirect(nearest, error, float64, "odd"), dtype, mode)


def _redirect(nearest: Val, error: Val, dtype: DType, mode: str) -> Val:
    """Rounds `nearest + error` in another mode, given its nearest-even value. A NaN error counts as 0."""
    bits, negative = bits_of(nearest), has_sign_bit(nearest)

    def step(condition: Val) -> Val:
        return condition.cast(bits.type)

    if mode == "round":
        here, next_out = (widen(b.bitcast(nearest.type), dtype).cast(error.type) for b in (bits, bits + 1))
        tie = (error + error).eq(next_out - here) & (magnitude(next_out) < math.inf)
        return (bits + step(tie)).bitcast(nearest.type)
    inexact = magnitude(error) > 0
    rounded = bits - step(inexact & (has_sign_bit(error) ^ negative))
    if mode == "odd":
        rounded |= step(inexact)
    elif mode != "trunc":
        rounded += step(inexact & (negative if mode == "floor" else ~negative))
    return rounded.bitcast(nearest.type)

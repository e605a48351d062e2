"""Evaluates elementwise ops in NumPy, each by its meaning. Constant folding and the interpreter share it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tegula.ir.ops import OPS
from tegula.ir.types import DType, Number, as_dtype, float64

Array = NDArray[Any]
_as_dtype = cache(as_dtype)  # NumPy takes microseconds to name a dtype.


def evaluate(name: str, operands: Sequence[Array], dtype: DType, **attributes: Any) -> Array:
    """The result of an elementwise op, whose dtype is `dtype`. The operands broadcast."""
    arrays = [np.asarray(operand) for operand in operands]
    with np.errstate(all="ignore"):
        if name in RETYPING_RULES:
            result = RETYPING_RULES[name](arrays[0], dtype, **attributes)
        elif name != "where" and _dtype_of(arrays[0]).is_float:
            result = _evaluate_floats(name, arrays)
        else:
            result = OPS[name].evaluate(*arrays)
        return np.asarray(result).astype(dtype.numpy, copy=False)


def as_array(value: Number, dtype: DType) -> Array:
    """A Python number as a 0-d array. Integers wrap, and floats round once to nearest-even."""
    if dtype.is_bool:
        return np.array(value != 0)
    if not isinstance(value, float | np.floating):
        if dtype.is_integer:
            return np.array(int(value) % (1 << 64), np.uint64).astype(dtype.numpy)
        value = _python_int_to_float(int(value), final=dtype is float64)
    if dtype is float64:
        return np.array(value, np.float64)
    return evaluate("convert", [np.array(value, np.float64)], dtype)


def _python_int_to_float(value: int, *, final: bool) -> float:
    """Unless the result is final, it is rounded to odd, so that rounding it again does no harm."""
    magnitude = abs(value)
    dropped = magnitude.bit_length() - 53
    if not final and dropped > 0 and magnitude % (1 << dropped):
        magnitude = (magnitude >> dropped | 1) << dropped
    try:
        result = float(magnitude)
    except OverflowError:
        result = math.inf
    return -result if value < 0 else result


def _dtype_of(array: Array) -> DType:
    dtype = _as_dtype(array.dtype)
    assert dtype is not None, array.dtype
    return dtype


def _evaluate_floats(name: str, arrays: Sequence[Array]) -> Array:
    working = np.float64 if arrays[0].itemsize == 8 else np.float32
    if OPS[name].approximate:
        return np.asarray(OPS[name].evaluate(*(array.astype(np.float64) for array in arrays)), working)
    return OPS[name].evaluate(*(array.astype(working, copy=False) for array in arrays))


def _round_to_whole(a: Array, mode: str) -> Array:
    if mode not in ("round", "odd"):
        return getattr(np, mode)(a)
    whole = np.trunc(a)
    away = np.abs(a - whole) >= 0.5 if mode == "round" else (a != whole) & (np.fmod(whole, 2) == 0)
    return np.where(away, whole + np.sign(a), whole)


def _round_to_format(a: Array, dtype: DType, mode: str) -> Array:
    """Rounds float64 values to those of a narrower float, where a cast is exact or overflows."""
    precision, max_exponent = dtype.format
    last_place = np.maximum(np.frexp(a)[1], 2 - max_exponent) - precision
    rounded = np.ldexp(_round_to_whole(np.ldexp(a, -last_place), mode), last_place)
    low = -dtype.largest if mode in ("trunc", "odd", "ceil") else -math.inf
    high = dtype.largest if mode in ("trunc", "odd", "floor") else math.inf
    return np.where(np.isinf(a), a, np.clip(rounded, low, high))


def _integer_to_float64(a: Array, mode: str) -> Array:
    if a.itemsize < 8:
        return a.astype(np.float64)
    sign = np.where(a < 0, -1.0, 1.0)
    magnitude = np.abs(a).astype(np.uint64)
    dropped = np.frexp((magnitude >> 53).astype(np.float64))[1]
    # The last bit kept and those after it decide the rounding, and they fit in a float.
    tail = magnitude & ((2 << dropped) - 1).astype(np.uint64)
    rounded_tail = _round_to_whole(np.ldexp(sign * tail, -dropped), mode)
    return sign * (magnitude - tail) + np.ldexp(rounded_tail, dropped)


def _float_to_integer(whole: Array, dtype: DType) -> Array:
    low, high = dtype.limits
    too_large = whole >= float(high + 1)
    fitting = np.where(too_large | np.isnan(whole), 0, np.maximum(whole, float(low)))
    return np.where(too_large, np.array(high, dtype.numpy), fitting.astype(dtype.numpy))


def _convert(a: Array, dtype: DType, round_mode: str | None = None) -> Array:
    source = _dtype_of(a)
    if dtype.is_bool:
        return a != 0
    if not source.is_float and not dtype.is_float:
        return a
    if not dtype.is_float:
        return _float_to_integer(_round_to_whole(a.astype(np.float64), round_mode or "trunc"), dtype)
    if source is dtype:
        return _round_to_whole(a.astype(np.float64), round_mode) if round_mode else a
    mode = round_mode or "rint"
    if not source.is_float:
        a = _integer_to_float64(a, mode if dtype is float64 else "odd")
    if dtype is float64:
        return a
    if mode == "rint" and (a.itemsize < 8 or not (dtype.name == "bfloat16" or dtype.is_float8)):
        # A cast rounds once, except from float64 to the types of ml_dtypes.
        return a.astype(np.float32) if a.itemsize <= 2 else a
    return _round_to_format(a.astype(np.float64), dtype, mode)


# These two also take the result's dtype.
RETYPING_RULES: dict[str, Callable[..., Array]] = {
    "convert": _convert,
    "bitcast": lambda a, dtype: a.view(dtype.numpy),
}

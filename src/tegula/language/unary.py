"""Elementwise functions of one operand, and conversions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from tegula.errors import CompileError
from tegula.ir.type_rules import ROUND_MODES
from tegula.ir.types import TileType, uint8
from tegula.language.arithmetic import apply, equal, less, minimum, where
from tegula.language.complex_numbers import imag, real
from tegula.language.operands import (
    TileLike,
    as_tile,
    describe,
    dtype_of,
    floating,
    kind_of,
    require_convertible,
    to_value,
    wrap,
)
from tegula.language.tracing import builtin, elementwise, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile


def _real(name: str, input: TileLike) -> Tile:
    return apply(name, input, kind=floating(kind_of(input)))


def _whole(name: str, input: TileLike) -> Tile:
    return apply(name, input) if kind_of(input).dtype.is_inexact else as_tile(input)


@elementwise
def abs(input: TileLike) -> Tile:
    """The magnitude."""
    return (
        apply("hypot", real(input), imag(input)) if kind_of(input).dtype.is_complex else apply("abs", input)
    )


@elementwise
def negative(input: TileLike) -> Tile:
    """`-input`."""
    return apply("negative", input)


@elementwise
def sign(input: TileLike) -> Tile:
    """-1, 0 or 1, in the dtype of `input`. NaN stays NaN."""
    x = as_tile(input)
    if x.dtype.is_bool:
        raise CompileError("bool values have no sign; convert with .to")
    if x.dtype.is_complex:
        raise CompileError(
            f"sign needs real numbers, but got {describe(x)}; for its direction, use z / abs(z)"
        )
    return where(x > 0, 1, where(x < 0, -1, abs(x))) if x.dtype.kind != "u" else minimum(x, 1)


@elementwise
def relu(input: TileLike) -> Tile:
    """`maximum(input, 0)`. NaN stays NaN."""
    return apply("relu", input)


@elementwise
def bitwise_not(input: TileLike) -> Tile:
    """`~input`, on integers or bools."""
    return apply("bitwise_not", input)


@elementwise
def bitwise_count(input: TileLike) -> Tile:
    """The number of ones in the magnitude of an integer, as a uint8."""
    return to(apply("bitwise_count", input), uint8)


@elementwise
def ceil(input: TileLike) -> Tile:
    """The least whole number that is not below `input`."""
    return _whole("ceil", input)


@elementwise
def floor(input: TileLike) -> Tile:
    """The greatest whole number that is not above `input`."""
    return _whole("floor", input)


@elementwise
def round(input: TileLike) -> Tile:
    """The nearest whole number; ties go to the even one."""
    return _whole("round", input)


@elementwise
def arccos(input: TileLike) -> Tile:
    """The inverse cosine, in [0, pi]."""
    return _real("arccos", input)


@elementwise
def arcsin(input: TileLike) -> Tile:
    """The inverse sine, in [-pi / 2, pi / 2]."""
    return _real("arcsin", input)


@elementwise
def arctan(input: TileLike) -> Tile:
    """The inverse tangent, in [-pi / 2, pi / 2]."""
    return _real("arctan", input)


@elementwise
def cos(input: TileLike) -> Tile:
    """The cosine, of radians."""
    return _real("cos", input)


@elementwise
def cosh(input: TileLike) -> Tile:
    """The hyperbolic cosine."""
    return _real("cosh", input)


@elementwise
def erf(input: TileLike) -> Tile:
    """The error function."""
    return _real("erf", input)


@elementwise
def erfc(input: TileLike) -> Tile:
    """`1 - erf(input)`, accurate where that is tiny."""
    return _real("erfc", input)


@elementwise
def exp(input: TileLike) -> Tile:
    """`e ** input`."""
    return _real("exp", input)


@elementwise
def exp2(input: TileLike) -> Tile:
    """`2 ** input`."""
    return _real("exp2", input)


@elementwise
def expm1(input: TileLike) -> Tile:
    """`exp(input) - 1`, accurate near 0."""
    return _real("expm1", input)


@elementwise
def log(input: TileLike) -> Tile:
    """The natural logarithm."""
    return _real("log", input)


@elementwise
def log10(input: TileLike) -> Tile:
    """The logarithm to base 10."""
    return _real("log10", input)


@elementwise
def log1p(input: TileLike) -> Tile:
    """`log(1 + input)`, accurate near 0."""
    return _real("log1p", input)


@elementwise
def log2(input: TileLike) -> Tile:
    """The logarithm to base 2."""
    return _real("log2", input)


@elementwise
def reciprocal(input: TileLike) -> Tile:
    """`1 / input`."""
    return _real("reciprocal", input)


@elementwise
def rsqrt(input: TileLike) -> Tile:
    """`1 / sqrt(input)`."""
    return _real("rsqrt", input)


@elementwise
def sigmoid(input: TileLike) -> Tile:
    """`1 / (1 + exp(-input))`."""
    return _real("sigmoid", input)


@elementwise
def sin(input: TileLike) -> Tile:
    """The sine, of radians."""
    return _real("sin", input)


@elementwise
def sinh(input: TileLike) -> Tile:
    """The hyperbolic sine."""
    return _real("sinh", input)


@elementwise
def sqrt(input: TileLike) -> Tile:
    """The square root."""
    return _real("sqrt", input)


@elementwise
def tan(input: TileLike) -> Tile:
    """The tangent, of radians."""
    return _real("tan", input)


@elementwise
def tanh(input: TileLike) -> Tile:
    """The hyperbolic tangent."""
    return _real("tanh", input)


@elementwise
def isnan(input: TileLike) -> Tile:
    """Whether each element is NaN."""
    return apply("not_equal", input, input)


@elementwise
def isinf(input: TileLike) -> Tile:
    """Whether each element is an infinity of either sign."""
    if kind_of(input).dtype.is_complex:
        return isinf(real(input)) | isinf(imag(input))
    return equal(abs(input), math.inf) if kind_of(input).dtype.is_float else isnan(input)


@elementwise
def isfinite(input: TileLike) -> Tile:
    """Whether each element is neither NaN nor an infinity."""
    if kind_of(input).dtype.is_complex:
        return isfinite(real(input)) & isfinite(imag(input))
    return less(abs(input), math.inf) if kind_of(input).dtype.is_float else equal(input, input)


@elementwise
def to(input: TileLike, dtype: object, round_mode: str | None = None) -> Tile:
    """Converts to `dtype`.

    `round_mode` is "rint" (ties to even), "round" (ties away from zero), "floor", "ceil", "trunc" or "odd".
    The default is "rint" to floats and "trunc" from float to integer. Float to integer saturates, and NaN
    gives 0; integer to integer wraps.
    """
    if round_mode is not None and not (isinstance(round_mode, str) and round_mode in ROUND_MODES):
        raise CompileError(
            f"round_mode is {describe(round_mode)}; use one of {', '.join(map(repr, ROUND_MODES))}"
        )
    require_convertible(input, result := dtype_of(dtype))
    return wrap(ir().convert(to_value(input), result, round_mode))


def astype(input: TileLike, dtype: object) -> Tile:
    """NumPy's name for `to`."""
    return to(input, dtype)


@builtin
def bitcast(input: TileLike, dtype: object) -> Tile:
    """The same bits, read as another dtype of the same width."""
    value, result = to_value(input), dtype_of(dtype)
    if value.dtype.is_complex or result.is_complex:
        raise CompileError("bitcast needs real numbers; use it on .real and .imag, or before tg.complex")
    if value.dtype.bits != result.bits:
        raise CompileError(f"bitcast needs dtypes of one width, but got {value.dtype} and {result}; use .to")
    # Never folded: a constant is a Python float, which cannot carry every NaN's bits.
    return wrap(
        value if value.dtype is result else ir().pure("bitcast", [value], TileType(result, value.shape))
    )

"""Elementwise functions of several operands: arithmetic, bits, comparison and choice."""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING, Any

from tegula.errors import CompileError
from tegula.ir.ops import OPS
from tegula.ir.types import bool_, int8, int64, uint64
from tegula.language.operands import (
    OperandKind,
    TileLike,
    Traced,
    as_tile,
    common_shape,
    describe,
    floating,
    for_arithmetic,
    kind_of,
    promote,
    to_value,
    wrap,
)
from tegula.language.tracing import elementwise, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile

_ON_BOOLS = {"add": "bitwise_or", "mul": "bitwise_and"}


def apply(name: str, *operands: Any, kind: OperandKind | None = None) -> Tile:
    """An elementwise IR operation on promoted operands."""
    kind = for_arithmetic(kind or promote(*operands))
    shape = common_shape(*operands)
    if kind.dtype.is_bool and "b" not in OPS[name].kinds:
        if kind.weak and not shape:
            # Python's own bools count.
            return apply(name, *operands, kind=OperandKind(int64, True))
        if name in ("sub", "negative"):
            raise CompileError("bool values cannot be subtracted or negated; use ^ or ~, or convert with .to")
        name, kind = (_ON_BOOLS[name], kind) if name in _ON_BOOLS else (name, OperandKind(int8, False))
    if kind.dtype.kind not in OPS[name].kinds:
        given = " and ".join(map(describe, operands))
        if kind.dtype.is_complex:
            raise CompileError(f"{name} needs real numbers, but got {given}; use .real, .imag or abs() of it")
        raise CompileError(
            f"{name} needs integers, but got {given}; compare first, or convert with .to or .bitcast"
        )
    return wrap(ir().apply(name, *(to_value(operand, kind.dtype) for operand in operands)), kind.weak)


def _compare(name: str, a: Any, b: Any) -> Tile:
    """Compares integers exactly, even where neither's dtype holds the other."""
    a, b = _within_reach(a, b), _within_reach(b, a)
    kinds = kind_of(a), kind_of(b)
    if any(kind.dtype.is_inexact for kind in kinds) or kinds[0].dtype is kinds[1].dtype:
        return apply(name, a, b)
    if not promote(a, b).dtype.is_float and not any(
        isinstance(side, Traced) and side.weak for side in (a, b)
    ):
        return apply(name, a, b)
    if all(kind.dtype is not uint64 for kind in kinds):
        return apply(name, a, b, kind=OperandKind(int64, False))
    signed_first = kinds[1].dtype is uint64
    signed = as_tile(a if signed_first else b)
    when_negative = name == "not_equal" or (name != "equal" and signed_first)
    unsigned = apply(name, *(as_tile(operand).to(uint64) for operand in (a, b)))
    return where(signed < 0, when_negative, unsigned)


def _within_reach(operand: Any, other: Any) -> Any:
    """A Python integer that the other side's dtype cannot hold compares as an infinity does."""
    low, high = kind_of(other).dtype.limits
    if isinstance(operand, int) and not low <= operand <= high:
        return math.inf if operand > 0 else -math.inf
    return operand


@elementwise
def add(input: TileLike, other: TileLike) -> Tile:
    """`input + other`. Integers wrap."""
    return apply("add", input, other)


@elementwise
def sub(input: TileLike, other: TileLike) -> Tile:
    """`input - other`. Integers wrap."""
    return apply("sub", input, other)


@elementwise
def mul(input: TileLike, other: TileLike) -> Tile:
    """`input * other`. Integers wrap."""
    return apply("mul", input, other)


@elementwise
def div(input: TileLike, other: TileLike) -> Tile:
    """The quotient. Unlike `/` and `//`, it truncates integers toward zero; an integer over 0 gives 0."""
    return apply("div", input, other)


@elementwise
def true_divide(input: TileLike, other: TileLike) -> Tile:
    """`input / other`. Integers give a weak float64."""
    return apply("div", input, other, kind=floating(promote(input, other)))


@elementwise
def floor_divide(input: TileLike, other: TileLike) -> Tile:
    """`input // other`, rounded down as in Python. An integer over 0 gives 0."""
    return apply("floor_divide", input, other)


@elementwise
def remainder(input: TileLike, other: TileLike) -> Tile:
    """`input % other`, which has the sign of `other`."""
    return apply("remainder", input, other)


@elementwise
def fmod(input: TileLike, other: TileLike) -> Tile:
    """The remainder of a truncating division, which has the sign of `input`."""
    return apply("fmod", input, other)


@elementwise
def pow(input: TileLike, other: TileLike) -> Tile:
    """`input ** other`."""
    kind = for_arithmetic(promote(input, other))
    if isinstance(other, int) and other < 0 and not kind.dtype.is_inexact:
        raise CompileError("an integer cannot be raised to a negative power; convert it with .to(tg.float32)")
    if isinstance(other, int | float) and other in (1, 2, 3, 4):
        base = wrap(to_value(input, kind.dtype.compute_type))
        return wrap(to_value(reduce(mul, [base] * int(other)), kind.dtype), kind.weak)
    return apply("pow", input, other)


@elementwise
def arctan2(input: TileLike, other: TileLike) -> Tile:
    """The angle in [-pi, pi] of the point whose y is `input` and whose x is `other`."""
    return apply("arctan2", input, other, kind=floating(promote(input, other)))


@elementwise
def hypot(input: TileLike, other: TileLike) -> Tile:
    """`sqrt(input**2 + other**2)`, even where the squares would overflow or underflow."""
    return apply("hypot", input, other, kind=floating(promote(input, other)))


@elementwise
def maximum(input: TileLike, other: TileLike) -> Tile:
    """The larger of the two; NaN if either is NaN."""
    return apply("maximum", input, other)


@elementwise
def minimum(input: TileLike, other: TileLike) -> Tile:
    """The smaller of the two; NaN if either is NaN."""
    return apply("minimum", input, other)


@elementwise
def clamp(input: TileLike, min: TileLike | None = None, max: TileLike | None = None) -> Tile:
    """`input` held within [min, max]. Either bound may be left out."""
    raised = as_tile(input) if min is None else maximum(input, min)
    return raised if max is None else minimum(raised, max)


@elementwise
def prelu(input: TileLike, other: TileLike) -> Tile:
    """`input` where it is positive, and `input * other` elsewhere."""
    return apply("prelu", input, other)


@elementwise
def left_shift(input: TileLike, other: TileLike) -> Tile:
    """`input << other`. A count that is negative or past the width gives 0."""
    return apply("left_shift", input, other)


@elementwise
def right_shift(input: TileLike, other: TileLike) -> Tile:
    """`input >> other`, filling with the sign if signed. A count past the width leaves only that fill."""
    return apply("right_shift", input, other)


@elementwise
def bitwise_and(input: TileLike, other: TileLike) -> Tile:
    """`input & other`, on integers or bools."""
    return apply("bitwise_and", input, other)


@elementwise
def bitwise_or(input: TileLike, other: TileLike) -> Tile:
    """`input | other`, on integers or bools."""
    return apply("bitwise_or", input, other)


@elementwise
def bitwise_xor(input: TileLike, other: TileLike) -> Tile:
    """`input ^ other`, on integers or bools."""
    return apply("bitwise_xor", input, other)


@elementwise
def equal(input: TileLike, other: TileLike) -> Tile:
    """`input == other`. NaN equals nothing."""
    return _compare("equal", input, other)


@elementwise
def not_equal(input: TileLike, other: TileLike) -> Tile:
    """`input != other`. True if either is NaN."""
    return _compare("not_equal", input, other)


@elementwise
def less(input: TileLike, other: TileLike) -> Tile:
    """`input < other`. False if either is NaN."""
    return _compare("less", input, other)


@elementwise
def less_equal(input: TileLike, other: TileLike) -> Tile:
    """`input <= other`. False if either is NaN."""
    return _compare("less_equal", input, other)


@elementwise
def greater(input: TileLike, other: TileLike) -> Tile:
    """`input > other`. False if either is NaN."""
    return _compare("less", other, input)


@elementwise
def greater_equal(input: TileLike, other: TileLike) -> Tile:
    """`input >= other`. False if either is NaN."""
    return _compare("less_equal", other, input)


@elementwise
def where(mask: TileLike, src0: TileLike, src1: TileLike) -> Tile:
    """`src0` where `mask` is true (or not zero), and `src1` elsewhere. Both are always computed."""
    kind = promote(src0, src1)
    common_shape(mask, src0, src1)
    return wrap(
        ir().where(to_value(mask, bool_), to_value(src0, kind.dtype), to_value(src1, kind.dtype)), kind.weak
    )

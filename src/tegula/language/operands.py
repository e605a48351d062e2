"""Checks on what the functions of the language are given, and the rules of promotion and broadcasting."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Sequence
from functools import cache, reduce
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from tegula.errors import CompileError
from tegula.ir.folding import exact_number
from tegula.ir.nodes import Value
from tegula.ir.types import (
    ALL_DTYPES,
    DTYPES,
    DType,
    Number,
    Shape,
    as_dtype,
    bool_,
    broadcast_shapes,
    complex128,
    complex_of,
    float32,
    float64,
    int64,
)
from tegula.language.limits import MAX_TILE_ELEMENTS, MAX_TILE_RANK
from tegula.language.tracing import current_trace, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile

TileLike: TypeAlias = "Tile | bool | int | float | complex"
Ints: TypeAlias = "int | Sequence[int]"

_BRIEF = reprlib.Repr()
_BRIEF.maxother = 80


class Traced:
    """A value that exists only when the kernel runs. `Tile` adds the operations."""

    __slots__ = ("value", "weak")

    def __init__(self, value: Value, weak: bool = False) -> None:
        self.value = value
        # Made from Python numbers alone, so that a dtype beside it wins.
        self.weak = weak


def wrap(value: Value, weak: bool = False) -> Tile:
    if len(value.shape) > MAX_TILE_RANK or math.prod(value.shape) > MAX_TILE_ELEMENTS:
        raise CompileError(
            f"a tile of shape {list(value.shape)} is past the limit of {MAX_TILE_ELEMENTS:,} elements and "
            f"{MAX_TILE_RANK} axes; loop over smaller tiles"
        )
    return current_trace().tile_class(value, weak)


class OperandKind(NamedTuple):
    """What promotion knows of an operand."""

    dtype: DType
    weak: bool


def describe(thing: object) -> str:
    """A few words for an error message."""
    if isinstance(thing, Traced):
        return f"a tile {thing.value.type}" if thing.value.shape else f"a run-time {thing.value.dtype} scalar"
    if isinstance(thing, np.ndarray):
        return "a captured NumPy array"
    if isinstance(thing, ModuleType | FunctionType):
        return f"the {type(thing).__name__} {thing.__name__}"
    return _BRIEF.repr(thing)


def is_numeric(thing: object) -> bool:
    return isinstance(thing, (Traced, int, float, complex)) or (
        isinstance(thing, np.generic) and bool(as_dtype(thing.dtype))
    )


def kind_of(operand: Any) -> OperandKind:
    if isinstance(operand, Traced):
        return OperandKind(operand.value.dtype, operand.weak)
    if isinstance(operand, np.generic) and (dtype := as_dtype(operand.dtype)):
        return OperandKind(dtype, False)
    if isinstance(operand, int | float):
        return OperandKind(
            bool_ if isinstance(operand, bool) else int64 if isinstance(operand, int) else float64, True
        )
    if isinstance(operand, complex):
        return OperandKind(complex128, True)
    advice = getattr(operand, "instead_of_tile", "")
    if isinstance(operand, np.ndarray):
        advice = "; make a tile of it with tg.array, or pass it as an argument and tg.load from it"
    elif isinstance(operand, FunctionType):
        advice = f"; call it, as in {operand.__name__}()"
    elif isinstance(operand, list | tuple):
        advice = "; build a tile with tg.array or tg.stack"
    elif operand is None:
        advice = "; check that it was given, and that a helper returns it"
    raise CompileError(f"expected a tile or a number, but got {describe(operand)}{advice}")


def shape_of(operand: object) -> Shape:
    return operand.value.shape if isinstance(operand, Traced) else ()


def category(dtype: DType) -> int:
    return dtype.is_integer + 2 * dtype.is_float + 3 * dtype.is_complex


@cache
def _promote_pair(a: OperandKind, b: OperandKind) -> OperandKind:
    if a.dtype.is_complex or b.dtype.is_complex:
        part = _promote_pair(*(OperandKind(dtype.part, weak) for dtype, weak in (a, b)))
        return OperandKind(complex_of(part.dtype), part.weak)
    if category(a.dtype) != category(b.dtype):
        lower, higher = sorted((a, b), key=lambda kind: category(kind.dtype))
        return higher if lower.weak else for_arithmetic(higher)
    if a.weak != b.weak:
        return b if a.weak else a
    if a.dtype is b.dtype:
        return a
    if a.dtype.is_integer:
        return OperandKind(DTYPES[np.promote_types(a.dtype.numpy, b.dtype.numpy).name], False)
    return (
        OperandKind(float32, False)
        if a.dtype.bits == b.dtype.bits
        else max(a, b, key=lambda kind: kind.dtype.bits)
    )


def promote(*operands: Any) -> OperandKind:
    return reduce(_promote_pair, map(kind_of, operands))


def for_arithmetic(kind: OperandKind) -> OperandKind:
    """8-bit floats are only stored. What is computed from them is float32."""
    return OperandKind(float32, False) if kind.dtype.is_float8 else kind


def floating(kind: OperandKind) -> OperandKind:
    """Where floats are needed, integers act like Python's: at full precision, and weak."""
    return for_arithmetic(kind) if kind.dtype.is_inexact else OperandKind(float64, True)


def common_shape(*operands: object) -> Shape:
    shapes = [shape_of(operand) for operand in operands]
    shape = broadcast_shapes(*shapes)
    if shape is None:
        listed = " and ".join(str(list(shape)) for shape in shapes if shape)
        raise CompileError(
            f"the shapes {listed} do not broadcast; line the axes up with t[:, None] or reshape"
        )
    return shape


def require_convertible(operand: Any, dtype: DType) -> None:
    if kind_of(operand).dtype.is_complex and not (dtype.is_complex or dtype.is_bool):
        raise CompileError(
            f"cannot convert {describe(operand)} to {dtype}, which has no imaginary part; "
            "take its .real, .imag or abs()"
        )


def to_value(operand: Any, dtype: DType | None = None, *, wrapping: bool = False) -> Value:
    """The operand in IR, as `dtype`. A weak integer must fit, unless it is a run-time one and `wrapping`."""
    kind = kind_of(operand)
    dtype = dtype or kind.dtype
    if kind.dtype.is_complex:
        require_convertible(operand, dtype)
    narrowing = kind.weak and kind.dtype.is_integer and dtype.is_integer
    builder, (low, high) = ir(), dtype.limits
    if kind.weak and dtype.is_float8:
        number = operand.value.constant if isinstance(operand, Traced) else operand
        _require_held(number or 0, dtype, "a number here")
    if isinstance(operand, Traced):
        if narrowing and not wrapping and dtype is not int64:
            clamped = builder.clamp(operand.value, low, min(high, int64.limits[1]))
            message = f" does not fit {dtype}, the dtype beside it; widen the tile with .to(tg.int64)"
            builder.check(
                builder.apply("equal", clamped, operand.value), "the integer ", operand.value, message
            )
        return builder.convert(operand.value, dtype)
    if narrowing and not low <= operand <= high:
        raise CompileError(
            f"the integer {describe(operand)} does not fit {dtype}; convert with .to(a wider dtype)"
        )
    if kind.dtype.is_complex:
        number, held = complex(operand), dtype if dtype.is_complex else kind.dtype
        parts = (builder.constant(part, held.part) for part in (number.real, number.imag))
        return builder.convert(builder.apply("complex", *parts, dtype=held), dtype)
    if kind.weak and category(kind.dtype) <= category(dtype):
        return builder.constant(operand, dtype)
    return builder.convert(builder.constant(_plain(operand), kind.dtype), dtype)


def _plain(number: Any) -> Number:
    return number if not isinstance(number, np.generic) else number.item()


def as_tile(operand: Any) -> Tile:
    return wrap(to_value(operand), kind_of(operand).weak)


def held_value(operand: Any, dtype: DType, what: str) -> Value:
    """A stand-in for elements of `dtype`, which must be able to hold it."""
    if dtype.is_complex or kind_of(operand).dtype.is_complex:
        return to_value(operand, dtype)
    if isinstance(operand, Traced):
        if operand.value.dtype.is_float and not dtype.is_float:
            raise CompileError(
                f"{what} is {describe(operand)}, which {dtype} cannot hold; convert it with .to"
            )
        return to_value(operand, dtype)
    number = _plain(operand)
    _require_held(number, dtype, what)
    return ir().constant(number if dtype.is_float else int(number), dtype)


def _require_held(number: Number, dtype: DType, what: str) -> None:
    if dtype.is_float:
        rounded = exact_number(number, dtype)
        holds = math.isfinite(rounded) or rounded == number or number != number
        advice = (
            "an infinity" if dtype.has_infinity else f"{-dtype.largest:g} to {dtype.largest:g}, or float32"
        )
    else:
        holds = dtype.limits[0] <= number <= dtype.limits[1] and number == int(number)
        advice = "a whole number from {} to {}".format(*dtype.limits)
    if not holds:
        raise CompileError(f"{what} is {number}, which {dtype} cannot hold; use {advice}")


def index_value(operand: Any, what: str) -> Value:
    """An integer tile or scalar, as int64."""
    kind = kind_of(operand)
    if not kind.dtype.is_integer:
        advice = "use // to divide, or int() or .to(tg.int64)" if kind.dtype.is_float else "use .to(tg.int64)"
        raise CompileError(f"{what} must be an integer, but is {describe(operand)}; {advice}")
    if kind.dtype.limits[1] > int64.limits[1]:
        return ir().convert(ir().apply("minimum", to_value(operand), int64.limits[1]), int64)
    return to_value(operand, int64)


def scalar_index(operand: Any, what: str) -> Value:
    if math.prod(shape_of(operand)) != 1:
        raise CompileError(
            f"{what} must be a scalar, but is {describe(operand)}; index by tiles with tg.gather"
        )
    return ir().reshape(index_value(operand, what), ())


def constant_int(operand: object, what: str) -> int:
    number = operand.value.constant if isinstance(operand, Traced) and not operand.value.shape else operand
    if number is None and operand is not None:
        raise CompileError(
            f"{what} must be known at compile time, but is {describe(operand)}; "
            "pass it as a parameter annotated tg.ConstExpr, or loop with tg.static_range"
        )
    if isinstance(number, bool) or not isinstance(number, int | np.integer):
        advice = "; use // to divide, or int()" if isinstance(number, float) else ""
        if what == "an axis" and isinstance(number, Traced):
            advice = "; to compare two tiles, use tg.maximum or tg.minimum"
        raise CompileError(f"{what} must be an integer, but is {describe(operand)}{advice}")
    return int(number)


def as_sequence(items: Any) -> list[Any]:
    return list(items) if isinstance(items, (list, tuple, range)) else [items]


def constant_ints(arguments: Sequence[Any], what: str) -> tuple[int, ...]:
    """Integers that were given separately, or as one sequence."""
    return tuple(
        constant_int(item, what) for item in (as_sequence(*arguments) if len(arguments) == 1 else arguments)
    )


def tile_shape(*arguments: Any) -> Shape:
    shape = constant_ints(arguments, "each extent of a tile")
    if min(shape, default=1) < 1:
        raise CompileError(f"each extent of a tile must be at least 1, but the shape is {list(shape)}")
    return shape


def axis_of(axis: object, rank: int) -> int:
    number = axis if type(axis) is int else constant_int(axis, "an axis")
    if not -rank <= number < rank:
        advice = f"use {-rank} to {rank - 1}" if rank else "a scalar has no axes"
        raise CompileError(f"axis {number} is out of range for rank {rank}; {advice}")
    return number % rank


def axes_of(arguments: Sequence[Any], rank: int) -> tuple[int, ...]:
    axes = tuple(axis_of(axis, rank) for axis in constant_ints(arguments, "an axis"))
    if len(set(axes)) < len(axes):
        raise CompileError(f"the axes {list(axes)} name one axis twice; give each once")
    return axes


def dtype_of(description: object) -> DType:
    try:
        dtype = as_dtype(description)
    except TypeError:  # An abstract type, such as np.floating.
        dtype = None
    if dtype is None:
        advice = f"use one of {', '.join(ALL_DTYPES)}"
        if isinstance(description, int):
            advice = "put a shape in a list"
        elif hasattr(description, "dtype") and not isinstance(description, type):
            advice = "give its .dtype"
        raise CompileError(f"{describe(description)} is not a dtype that tiles have; {advice}")
    return dtype


def flag(operand: object, what: str) -> bool:
    if not isinstance(operand, int | np.bool_):
        raise CompileError(f"{what} must be a constant True or False, but is {describe(operand)}")
    return bool(operand)

"""Tiles whose elements are listed."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tegula.errors import CompileError
from tegula.ir import semantics
from tegula.ir.tables import MAX_TABLE_ELEMENTS, Array
from tegula.ir.types import DType, Shape, float64, uint8
from tegula.language.operands import (
    OperandKind,
    Traced,
    as_tile,
    describe,
    dtype_of,
    held_value,
    promote,
    shape_of,
    tile_shape,
    wrap,
)
from tegula.language.tracing import builtin, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile


@builtin
def array(values: Any, dtype: object = None) -> Tile:
    """A tile of the numbers in nested lists or tuples, or in a NumPy array that the kernel captures.

    Python numbers alone stay weak. A list may also hold run-time scalars.
    """
    if isinstance(values, np.ndarray):
        _require_small(values.shape)
        own = dtype_of(values.dtype if values.dtype.isnative else values.dtype.newbyteorder())
        tile = _table(np.asarray(values, own.numpy), own)
    elif isinstance(values, Traced):
        tile = as_tile(values)
    else:
        return _listed(values, None if dtype is None else dtype_of(dtype))
    return tile if dtype is None else tile.to(dtype)


def _require_small(shape: Shape) -> None:
    if math.prod(tile_shape(shape)) > MAX_TABLE_ELEMENTS:
        raise CompileError(
            f"tg.array takes up to {MAX_TABLE_ELEMENTS:,} elements, but got the shape {list(shape)}; "
            "pass the array to the kernel as an argument and tg.load from it"
        )


def _table(elements: Array, dtype: DType, weak: bool = False) -> Tile:
    if dtype.is_complex:
        parts = (ir().table(part, dtype.part) for part in (elements.real, elements.imag))
        return wrap(ir().apply("complex", *parts, dtype=dtype), weak)
    if dtype.is_float8:
        return _table(elements.view(np.uint8), uint8).bitcast(dtype)
    return wrap(ir().table(elements != 0 if dtype.is_bool else elements, dtype), weak)


def _has_items(item: object) -> bool:
    return isinstance(item, list | tuple | range) or (isinstance(item, np.ndarray) and item.ndim > 0)


def _flattened(values: Any) -> tuple[Shape, list[Any]]:
    shape: Shape = ()
    items = [values]
    while any(map(_has_items, items)):
        if not all(map(_has_items, items)) or len(set(map(len, items))) > 1:
            raise CompileError("the lists of tg.array differ in length or depth; make them form a box")
        _require_small(shape := (*shape, len(items[0])))
        items = [item for row in items for item in row]
    return shape, [item[()] if isinstance(item, np.ndarray) else item for item in items]


def _listed(values: Any, dtype: DType | None) -> Tile:
    shape, items = _flattened(values)
    scalars = {place: item for place, item in enumerate(items) if isinstance(item, Traced)}
    if tiles := [item for item in scalars.values() if shape_of(item)]:
        raise CompileError(f"tg.array lists scalars, but got {describe(tiles[0])}; join tiles with tg.stack")
    kind = promote(*{type(item): item for item in items}.values(), *scalars.values())
    kind = kind if dtype is None else OperandKind(dtype, False)
    numbers = [0 if isinstance(item, Traced) else item for item in items]
    tile = _table(_held(numbers, kind.dtype), kind.dtype, kind.weak)
    for place, scalar in scalars.items():
        tile = tile.at[place].set(wrap(held_value(scalar, kind.dtype, "an element"), kind.weak))
    return tile.reshape(shape)


def _held(numbers: list[Any], dtype: DType) -> Array:
    """The few numbers that are likeliest not to fit the dtype speak for the rest."""
    numbers = [number.item() if isinstance(number, np.generic) else number for number in numbers]
    if dtype.is_complex:
        with np.errstate(over="ignore"):
            return np.array(numbers, dtype.numpy)
    if imaginary := [number for number in numbers if isinstance(number, complex)]:
        raise CompileError(f"an element is {imaginary[0]}, which {dtype} cannot hold; use a complex dtype")
    finite = [number for number in numbers if abs(number) < math.inf]
    odd = [number for number in numbers if number % 1 != 0]
    for number in (min(finite, default=0), max(finite, default=0), *odd[:1], max(numbers, key=abs)):
        held_value(number, dtype, "an element")
    if not dtype.is_float:
        return np.array([int(number) for number in numbers], dtype.numpy)
    return semantics.evaluate("convert", [np.array(numbers, float64.numpy)], dtype)

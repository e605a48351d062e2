"""Functions that say which elements of a tile are absent. `tegula.language.padding` gives them meaning."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tegula.errors import CompileError
from tegula.ir.nodes import Value
from tegula.ir.types import TileType, bool_, int64
from tegula.language.operands import (
    TileLike,
    as_tile,
    axis_of,
    common_shape,
    describe,
    held_value,
    scalar_index,
    wrap,
)
from tegula.language.tracing import builtin, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile


def limit(value: Value, axis: int | None, start: Value, stop: Value, origin: str) -> Value:
    """Makes positions outside [start, stop) absent. `origin` names the cause in error messages."""
    type = TileType(value.dtype, value.shape)
    return ir().pure("limit", [value, start, stop], type, axis=axis, origin=f"{origin} at {ir().span}")


def mark(value: Value) -> Value:
    """A copy that stands for the value at one end of an unrolled iteration. The padding rules remove it."""
    copy = ir().op("reshape", [value], [value.type]).result
    copy.bounds = value.bounds
    return copy


def is_mark(value: Value) -> bool:
    op = value.made_by("reshape")
    return op is not None and op.operands[0].shape == value.shape


def presence(tile: Tile) -> Tile:
    return wrap(ir().pure("presence", [tile.value], TileType(bool_, tile.shape)))


def count_present(tile: Tile, axes: tuple[int, ...]) -> Tile:
    return wrap(ir().pure("count_present", [tile.value], TileType(int64), axes=axes), weak=True)


@builtin
def valid(input: TileLike, axis: int, n: TileLike) -> Tile:
    """Makes positions from `n` on, along `axis`, absent. Reductions and `matmul` then leave them out."""
    tile, builder = as_tile(input), ir()
    axis = axis_of(axis, tile.ndim)
    stop = builder.clamp(scalar_index(n, "the valid extent"), 0, tile.shape[axis])
    return wrap(limit(tile.value, axis, builder.constant(0), stop, "valid"), tile.weak)


@builtin
def fill(input: TileLike, value: TileLike) -> Tile:
    """Turns absent elements into ordinary data that holds `value`."""
    tile = as_tile(input)
    if common_shape(tile, value) != tile.shape:
        raise CompileError(f"cannot fill {describe(tile)} from {describe(value)}; use a scalar")
    operands = [tile.value, held_value(value, tile.dtype, "the fill value")]
    return wrap(ir().pure("fill", operands, TileType(tile.dtype, tile.shape)), tile.weak)

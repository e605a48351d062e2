"""Functions that rearrange the elements of tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tegula.errors import CompileError
from tegula.ir.types import Shape, TileType, broadcast_shapes
from tegula.language.operands import (
    Ints,
    TileLike,
    as_sequence,
    as_tile,
    axes_of,
    axis_of,
    constant_ints,
    promote,
    shape_of,
    tile_shape,
    to_value,
    wrap,
)
from tegula.language.tracing import builtin, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile


def rearranged(name: str, tile: Tile, shape: Shape, **attributes: Any) -> Tile:
    return wrap(ir().pure(name, [tile.value], TileType(tile.dtype, shape), **attributes), tile.weak)


def reranked(tile: Tile, axes: Sequence[int | None]) -> Tile:
    """`axes` has the old axis behind each new one, or None for one that is added."""
    shape = tuple(1 if axis is None else tile.shape[axis] for axis in axes)
    if list(axes) == list(range(tile.ndim)) or tile.value.constant is not None:
        return reshape(tile, shape)
    places = tuple((old - tile.ndim, new - len(axes)) for new, old in enumerate(axes) if old is not None)
    result = rearranged("rerank", tile, shape, places=places)
    result.value.bounds = tile.value.bounds
    return result


@builtin
def broadcast_to(input: TileLike, *shape: Ints) -> Tile:
    """Repeats `input` along new leading axes and axes of extent 1, as in NumPy."""
    tile, wanted = as_tile(input), tile_shape(*shape)
    if broadcast_shapes(tile.shape, wanted) != wanted:
        raise CompileError(
            f"shape {list(tile.shape)} does not broadcast to {list(wanted)}; only extents of 1 grow"
        )
    return wrap(ir().broadcast(tile.value, wanted), tile.weak)


@builtin
def reshape(input: TileLike, *shape: Ints) -> Tile:
    """The same elements in row-major order, under another shape. One extent may be -1."""
    tile, given = as_tile(input), constant_ints(shape, "each extent of a tile")
    wanted = given
    if given.count(-1) == 1 and 0 not in given:
        wanted = tuple(max(1, tile.size // -math.prod(given)) if extent == -1 else extent for extent in given)
    if math.prod(tile_shape(wanted)) != tile.size:
        raise CompileError(
            f"cannot reshape {list(tile.shape)} to {list(given)}; keep the {tile.size} elements"
        )
    return wrap(ir().reshape(tile.value, wanted), tile.weak)


@builtin
def expand_dims(input: TileLike, *axes: Ints) -> Tile:
    """Adds axes of extent 1, at the given positions of the result."""
    tile = as_tile(input)
    order: list[int | None] = list(range(tile.ndim))
    for axis in sorted(axes_of(axes, tile.ndim + len(constant_ints(axes, "an axis")))):
        order.insert(axis, None)
    return reranked(tile, order)


@builtin
def squeeze(input: TileLike, *axes: Ints) -> Tile:
    """Drops the given axes, which must have extent 1; or, given none, every axis of extent 1."""
    shape = shape_of(input)
    dropped = (
        axes_of(axes, len(shape)) if axes else [axis for axis, extent in enumerate(shape) if extent == 1]
    )
    if any(shape[axis] != 1 for axis in dropped):
        raise CompileError(
            f"cannot squeeze axes {list(dropped)} of {list(shape)}; name only axes of extent 1"
        )
    return reranked(as_tile(input), [axis for axis in range(len(shape)) if axis not in dropped])


@builtin
def transpose(input: TileLike, *axes: Ints) -> Tile:
    """Reorders the axes: axis `i` of the result is `axes[i]` of `input`. Given none, it reverses them."""
    tile = as_tile(input)
    order = axes_of(axes, tile.ndim) if axes else tuple(reversed(range(tile.ndim)))
    if len(order) != tile.ndim:
        raise CompileError(f"transpose got the axes {list(order)}; list all {tile.ndim} axes of the tile")
    return wrap(ir().transpose(tile.value, order), tile.weak)


@builtin
def concat(*tiles: TileLike, axis: int = 0) -> Tile:
    """Joins tiles, given separately or as one sequence, along an axis. Their other extents must agree."""
    parts = as_sequence(tiles[0]) if len(tiles) == 1 else tiles
    if not parts:
        raise CompileError("concat got no tiles; give at least one")
    kind, shapes = promote(*parts), [list(shape_of(part)) for part in parts]
    axis = axis_of(axis, len(shapes[0]))
    if len({(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes}) != 1:
        raise CompileError(
            f"cannot concat the shapes {shapes} along axis {axis}; the other extents must agree"
        )
    shape = (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])
    values = [to_value(part, kind.dtype) for part in parts]
    return wrap(ir().pure("concat", values, TileType(kind.dtype, shape), axis=axis), kind.weak)

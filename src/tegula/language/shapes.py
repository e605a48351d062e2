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
    Traced,
    as_sequence,
    as_tile,
    axes_of,
    axis_of,
    constant_int,
    constant_ints,
    describe,
    promote,
    shape_of,
    tile_shape,
    to_value,
    wrap,
)
from tegula.language.tracing import builtin, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile


def _rearranged(name: str, tile: Tile, shape: Shape, **attributes: Any) -> Tile:
    return wrap(ir().pure(name, [tile.value], TileType(tile.dtype, shape), **attributes), tile.weak)


def _reranked(tile: Tile, axes: Sequence[int | None]) -> Tile:
    """`axes` has the old axis behind each new one, or None for one that is added."""
    shape = tuple(1 if axis is None else tile.shape[axis] for axis in axes)
    if list(axes) == list(range(tile.ndim)) or tile.value.constant is not None:
        return reshape(tile, shape)
    places = tuple((old - tile.ndim, new - len(axes)) for new, old in enumerate(axes) if old is not None)
    result = _rearranged("rerank", tile, shape, places=places)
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
    return _reranked(tile, order)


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
    return _reranked(as_tile(input), [axis for axis in range(len(shape)) if axis not in dropped])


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


def spelled_out(key: Any, rank: int) -> list[Any]:
    """The items of a subscript, with one for every axis in place of `...` and of those left off the end."""
    items = list(key) if isinstance(key, tuple) else [key]
    gaps = [place for place, item in enumerate(items) if item is Ellipsis]
    missing = rank - sum(item is not None and item is not Ellipsis for item in items)
    if missing < 0 or len(gaps) > 1:
        advice = "give at most one for each axis" if rank else "this is a scalar already, so drop the index"
        raise CompileError(f"too many indices for rank {rank}; {advice}")
    place = gaps[0] if gaps else len(items)
    return [*items[:place], *[slice(None)] * missing, *items[place + 1 :]]


@builtin
def subscript(input: Tile, key: Any) -> Tile:
    """`input[key]`, with constant integers, constant slices, `None` and `...`.

    Negative ones count from the last element that is present.
    """
    runs: list[range] = []
    axes: list[int | None] = []
    steps: list[tuple[str, int, int, dict[str, Any]]] = []
    for item in spelled_out(key, input.ndim):
        if item is None:
            axes.append(None)
            continue
        axis, extent = len(runs), input.shape[len(runs)]
        item = _constant_item(item, extent)
        if isinstance(item, int):
            steps.append(("pick", axis, 1, {"index": item}))
        else:
            axes.append(axis)
            run = range(extent)[item]
            if min(item.start or 0, item.stop or 0) >= 0:
                runs.append(run if len(run) > 1 else range(run[0], run[0] + 1))
                continue
            steps.append(("slice_from_end", axis, len(run), {"key": (item.start, item.stop, item.step)}))
        runs.append(range(extent))
    if runs != [range(extent) for extent in input.shape]:
        starts, strides = tuple(run.start for run in runs), tuple(run.step for run in runs)
        input = _rearranged("slice", input, tuple(map(len, runs)), starts=starts, steps=strides)
    for name, axis, extent, attributes in steps:
        narrower = (*input.shape[:axis], extent, *input.shape[axis + 1 :])
        input = _rearranged(name, input, narrower, axis=axis, **attributes)
    return _reranked(input, axes)


def _constant_item(item: Any, extent: int) -> int | slice:
    parts = (item.start, item.stop, item.step) if isinstance(item, slice) else (item,)
    if isinstance(item, Traced) and item.value.dtype.is_bool and shape_of(item):
        raise CompileError(
            "a tile has a constant shape, so a mask cannot pick from it; "
            "replace the other elements, as in tg.where(mask, t, 0)"
        )
    for part in parts:
        if isinstance(part, Traced) and part.value.constant is None:
            raise CompileError(
                f"a tile's index must be a constant, but is {describe(part)}; "
                "load at that offset, loop with tg.static_range, "
                "or select, as in tg.where(tg.arange(len(t)) == i, t, 0).sum()"
            )
    if isinstance(item, slice):
        item = slice(*(None if part is None else constant_int(part, "a tile's index") for part in parts))
        if item.step == 0:
            raise CompileError("the step of a slice is 0; use a positive or a negative step")
    else:
        item = constant_int(item, "a tile's index")
    if not (range(extent)[item] if isinstance(item, slice) else -extent <= item < extent):
        raise CompileError(f"this index picks nothing from an axis of extent {extent}; stay inside the tile")
    return item

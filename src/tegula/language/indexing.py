"""Picks and replaces parts of a tile, at positions that may be known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tegula.errors import CompileError
from tegula.ir.nodes import Value
from tegula.ir.types import TileType, broadcast_shapes, with_extent
from tegula.language.operands import (
    TileLike,
    as_tile,
    axis_of,
    category,
    describe,
    kind_of,
    promote,
    shape_of,
    to_value,
    wrap,
)
from tegula.language.shapes import broadcast_to, expand_dims, rearranged, reranked, transpose
from tegula.language.subscripts import Item, Window, checked_index, items_of
from tegula.language.tracing import builtin, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile


def _position(tile: Tile, index: Value, axis: int, *, clips: bool = False) -> Value:
    """A negative index counts from the last element that is present."""
    if index.constant is not None and index.constant >= 0:
        return index
    return ir().pure("position", [tile.value, index], index.tile_type, axis=axis, clips=clips)


def _is_from_start(item: slice) -> bool:
    return min(item.start or 0, item.stop or 0) >= 0


def _first(tile: Tile, item: Item, axis: int) -> Value:
    if not isinstance(item, slice):
        return item.first if isinstance(item, Window) else _position(tile, item, axis)
    extent = tile.shape[axis]
    start = -1 if item.start is None and item.step < 0 else item.start or 0
    if start >= 0 or _is_from_start(item):
        return ir().constant(range(extent)[item].start)
    return _position(tile, ir().constant(max(start, -extent)), axis, clips=item.step > 0)


def _narrowed(tile: Tile, items: Sequence[Item]) -> Tile:
    """The part that scalar indices and slices name, with all the axes."""
    runs = [
        range(extent)[item] if isinstance(item, slice) and _is_from_start(item) else range(extent)
        for item, extent in zip(items, tile.shape)
    ]
    part = tile
    if runs != [range(extent) for extent in tile.shape]:
        starts, steps = tuple(run.start for run in runs), tuple(run.step if run[1:] else 1 for run in runs)
        part = rearranged("slice", tile, tuple(map(len, runs)), starts=starts, steps=steps)
    for axis, item in enumerate(items):
        attributes: dict[str, Any] = {}
        if isinstance(item, Window):
            attributes, length = {"key": (None, None, item.step)}, item.length
        elif isinstance(item, Value):
            length = 1
        elif _is_from_start(item):
            continue
        else:
            attributes, length = (
                {"key": (item.start, item.stop, item.step)},
                len(range(part.shape[axis])[item]),
            )
        type = TileType(tile.dtype, with_extent(part.shape, axis, length))
        operands = [part.value, item if isinstance(item, Value) else _first(part, item, axis)]
        part = wrap(
            ir().pure("window" if attributes else "pick", operands, type, axis=axis, **attributes), tile.weak
        )
    return part


def _lasting_axes(items: Sequence[Item | None]) -> list[int | None]:
    """For each axis of the result, the axis of the tile behind it."""
    axes = iter(range(len(items)))
    placed = [(None if item is None else next(axes), item) for item in items]
    return [axis for axis, item in placed if not isinstance(item, Value)]


def _is_tile(item: Item | None) -> bool:
    return isinstance(item, Value) and bool(item.shape)


@builtin
def subscript(input: Tile, key: Any) -> Tile:
    """`input[key]`, with integers, slices of constant length, `None`, `...` and at most one tile of indices.

    Negative indices count from the last element that is present. One outside the tile is an error.
    """
    items = items_of(key, input.shape)
    tiles = [item for item in items if isinstance(item, Value) and item.shape]
    if tiles and sum(isinstance(item, Value) for item in items) > 1:
        raise CompileError(
            "a tile of indices must be the only index besides slices; index twice, as in t[i][rows]"
        )
    plain = [slice(None, None, 1) if _is_tile(item) else item for item in items]
    part = reranked(_narrowed(input, [item for item in plain if item is not None]), _lasting_axes(plain))
    if not tiles:
        return part
    # The axis gives way to those of the indices, and the others broadcast.
    axis, rank = [*map(_is_tile, items)].index(True), len(tiles[0].shape)
    indices = expand_dims(wrap(tiles[0]), [*range(axis), *range(axis + rank, part.ndim + rank - 1)])
    return _looked_up(expand_dims(part, range(axis, axis + rank - 1)), indices, axis + rank - 1)


def _looked_up(tile: Tile, indices: Tile, axis: int) -> Tile:
    swap = list(range(tile.ndim))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    rows, places = transpose(tile, swap), transpose(indices, swap)
    if (lead := broadcast_shapes(rows.shape[:-1], places.shape[:-1])) is None:
        raise CompileError(
            f"the shapes {list(tile.shape)} and {list(indices.shape)} do not broadcast outside axis {axis}; "
            "give the indices the tile's extents there, or 1"
        )
    places = wrap(_position(rows, places.value, tile.ndim - 1))
    operands = [broadcast_to(each, (*lead, each.shape[-1])).value for each in (rows, places)]
    return transpose(
        wrap(ir().pure("look_up", operands, TileType(tile.dtype, operands[1].shape)), tile.weak), swap
    )


@builtin
def take_along_axis(input: TileLike, indices: TileLike, axis: int = -1) -> Tile:
    """The elements at `indices` along `axis`, as in NumPy. `indices` has the rank of `input`."""
    tile = as_tile(input)
    axis = axis_of(axis, tile.ndim)
    if len(shape_of(indices)) != tile.ndim:
        raise CompileError(
            f"the indices are {describe(indices)}, but must have {tile.ndim} axes; add some with None"
        )
    return _looked_up(tile, wrap(checked_index(indices, axis, tile.shape[axis])), axis)


@dataclass(frozen=True, eq=False)
class At:
    """`t.at`, which takes a key and then makes changed copies of `t`."""

    _tile: Tile
    _key: Any = ...

    def __getitem__(self, key: Any) -> At:
        return At(self._tile, key)

    @builtin
    def set(self, value: TileLike) -> Tile:
        """The tile with `value` in place of `t[key]`."""
        return self._changed(value, adds=False)

    @builtin
    def add(self, value: TileLike) -> Tile:
        """The tile with `value` added to `t[key]`. Absent elements of `value` add nothing."""
        return self._changed(value, adds=True)

    def _changed(self, value: TileLike, *, adds: bool) -> Tile:
        items = items_of(self._key, self._tile.shape)
        if any(item is None or _is_tile(item) for item in items):
            raise CompileError(
                ".at takes scalars and slices; for a tile of indices, tg.scatter_add or scatter to a tensor"
            )
        own = [item for item in items if item is not None]
        kind = promote(self._tile, value) if self._tile.weak else kind_of(self._tile)
        if category(kind_of(value).dtype) > category(kind.dtype):
            raise CompileError(
                f"cannot put {describe(value)} into {describe(self._tile)}; convert it with .to"
            )
        tile = wrap(to_value(self._tile, kind.dtype), kind.weak)
        old, axes = _narrowed(tile, own), _lasting_axes(own)
        shape = reranked(old, axes).shape
        if broadcast_shapes(shape_of(value), shape) != shape:
            raise CompileError(
                f"cannot put {describe(value)} into a part of shape {list(shape)}; it must broadcast"
            )
        new = broadcast_to(wrap(to_value(value, kind.dtype)), shape)
        new = expand_dims(new, [axis for axis in range(tile.ndim) if axis not in axes])
        firsts = [_first(tile, item, axis) for axis, item in enumerate(own)]
        steps = tuple(None if isinstance(item, Value) else item.step for item in own)
        operands = [tile.value, old.value, new.value, *firsts]
        return wrap(ir().pure("assign", operands, tile.value.tile_type, steps=steps, adds=adds), kind.weak)

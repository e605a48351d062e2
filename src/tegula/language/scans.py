"""Scans and reductions by a function of the user's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from tegula.errors import CompileError
from tegula.ir.combining import dependent_ops
from tegula.ir.nodes import Region, Value
from tegula.ir.ops import Effect
from tegula.ir.types import TileType, with_extent
from tegula.language.operands import (
    as_tile,
    axis_of,
    describe,
    flag,
    kind_of,
    promote,
    shape_of,
    to_value,
    wrap,
)
from tegula.language.shapes import expand_dims, squeeze
from tegula.language.tracing import builtin, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile

Combine = Callable[[Any, Any], Any]


def _leaves(form: Any, items: Any) -> Iterator[Any]:
    """What `items` has in the place of each tile of `form`."""
    if isinstance(form, list | tuple) != isinstance(items, list | tuple) or (
        isinstance(form, list | tuple) and len(form) != len(items)
    ):
        raise CompileError(f"combine gives {_kind(items)}, but takes {_kind(form)}; return what it takes")
    if isinstance(form, list | tuple):
        for pair in zip(form, items):
            yield from _leaves(*pair)
    else:
        yield items


def _kind(items: Any) -> str:
    return f"a tuple of {len(items)}" if isinstance(items, list | tuple) else describe(items)


def _in_form(form: Any, leaves: Iterator[Tile]) -> Any:
    if not isinstance(form, list | tuple):
        return next(leaves)
    items = [_in_form(each, leaves) for each in form]
    return type(form)(*items) if hasattr(form, "_fields") else type(form)(items)


def _padded(tile: Tile, rank: int) -> Tile:
    """Last axes of extent 1 give all the tiles one rank, so that the same axis is theirs from either end."""
    return expand_dims(tile, range(tile.ndim, rank))


def _unpadded(value: Value, like: Tile) -> Tile:
    added = range(like.ndim, len(value.shape))
    return squeeze(wrap(value, like.weak), added) if added else wrap(value, like.weak)


def _returned(result: Any, given: Tile) -> Tile:
    is_number = kind_of(result).weak and not shape_of(result) and promote(result, given).dtype is given.dtype
    if not is_number and (kind_of(result).dtype, shape_of(result)) != (given.dtype, given.shape):
        raise CompileError(
            f"combine takes {describe(given)}, but gives {describe(result)} for it; "
            "keep its dtype and shape, or convert and broadcast the tile beforehand"
        )
    return wrap(ir().broadcast(to_value(result, given.dtype), given.shape))


def _require_pure(region: Region) -> None:
    """Back ends call `combine` on different runs of elements, so nothing may show that they have."""
    dependent = dependent_ops(region)
    for top in region.ops:
        for op in top.walk():
            if op.definition.effect in (Effect.READ, Effect.WRITE):
                raise CompileError("combine cannot touch memory; load before it, and store after it", op.span)
            is_harmless = op.name == "check" and top not in dependent
            if op.definition.effect in (Effect.REPORT, Effect.HINT) and not is_harmless:
                raise CompileError(
                    "combine cannot print, pause or check its elements; do that outside", op.span
                )


def _combined(combine: Combine, form: Any, axis: int, *, reverse: bool, running: bool) -> Any:
    builder, tiles = ir(), [as_tile(each) for each in _leaves(form, form)]
    if not tiles:
        raise CompileError("there are no tiles to combine; give a tile, or a tuple of tiles")
    axis, rank = axis_of(axis, tiles[0].ndim), max(tile.ndim for tile in tiles)
    extent = tiles[0].shape[axis]
    if any(tile.shape[axis : axis + 1] != (extent,) for tile in tiles):
        shapes = " and ".join(str(list(tile.shape)) for tile in tiles)
        raise CompileError(f"the shapes {shapes} differ along axis {axis}; use tg.broadcast_to")
    values = [_padded(tile, rank).value for tile in tiles]
    rows = [TileType(value.dtype, with_extent(value.shape, axis, 1)) for value in values]
    with builder.inside(Region([Value(row) for row in rows * 2])) as region:
        given = list(map(_unpadded, region.arguments, tiles * 2))
        remaining = iter(given)
        results = _leaves(form, combine(_in_form(form, remaining), _in_form(form, remaining)))
        region.yields = [_padded(_returned(*pair), rank).value for pair in zip(results, given)]
    _require_pure(region)
    op = builder.op(
        "combine_rows",
        [builder.constant(0), builder.constant(extent), *values],
        [value.type for value in values] if running else rows,
        [region],
        axis=axis,
        reverse=reverse,
        running=running,
    )
    combined = map(_unpadded, op.results, tiles)
    return _in_form(form, combined if running else (squeeze(each, axis) for each in combined))


@builtin
def associative_scan(combine: Combine, tiles: Any, axis: int, reverse: bool = False) -> Any:
    """The running results of `combine(left, right)` along `axis`, for a tile or a tuple of tiles.

    `combine` is an associative jit function, which gets tiles of extent 1 along `axis`. `left` stands for the
    earlier elements; with `reverse`, for those nearer the end.
    """
    return _combined(combine, tiles, axis, reverse=flag(reverse, "reverse"), running=True)


@builtin
def reduce(combine: Combine, tiles: Any, axis: int) -> Any:
    """The last result of `associative_scan`, without `axis`. It is undefined if no element is present."""
    return _combined(combine, tiles, axis, reverse=False, running=False)

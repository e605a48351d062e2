"""NumPy's ways to join, cut and turn tiles."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from tegula.errors import CompileError
from tegula.language.operands import (
    Ints,
    TileLike,
    as_sequence,
    as_tile,
    axes_of,
    axis_of,
    constant_int,
    constant_ints,
    describe,
    scalar_index,
    shape_of,
    wrap,
)
from tegula.language.shapes import concat, expand_dims
from tegula.language.tracing import builtin, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile


def _of_one_shape(user: str, tiles: Sequence[TileLike]) -> Sequence[TileLike]:
    if not tiles:
        raise CompileError(f"{user} got no tiles; give at least one")
    if len({shape_of(tile) for tile in tiles}) > 1:
        shapes = [list(shape_of(tile)) for tile in tiles]
        raise CompileError(f"cannot {user} the shapes {shapes}; make them equal with tg.broadcast_to")
    return tiles


@builtin
def stack(tiles: Sequence[TileLike], axis: int = 0) -> Tile:
    """Joins tiles of one shape along a new axis."""
    if not isinstance(tiles, list | tuple):
        raise CompileError(f"stack needs a list, but got {describe(tiles)}; write tg.stack([a, b])")
    axis = constant_int(axis, "an axis")
    return concat([expand_dims(tile, axis) for tile in _of_one_shape("stack", tiles)], axis=axis)  # type: ignore[arg-type]


@builtin
def interleave(*tiles: TileLike, axis: int = -1) -> Tile:
    """Takes one position along `axis` from each tile in turn. They come separately or as one sequence."""
    parts = _of_one_shape("interleave", as_sequence(tiles[0]) if len(tiles) == 1 else tiles)
    shape = list(shape_of(parts[0]))
    axis = axis_of(axis, len(shape))
    shape[axis] *= len(parts)
    return stack(parts, axis + 1).reshape(shape)


@builtin
def split(input: TileLike, indices_or_sections: Ints, axis: int = 0) -> list[Tile]:
    """Cuts `axis` into so many equal parts, or before each listed position. Both go by the full tile."""
    tile = as_tile(input)
    axis = axis_of(axis, tile.ndim)
    extent = tile.shape[axis]
    if isinstance(indices_or_sections, list | tuple | range):
        cuts: Sequence[int] = constant_ints([indices_or_sections], "each position of a split")
    else:
        count = constant_int(indices_or_sections, "the number of parts")
        if count < 1 or extent % count:
            raise CompileError(
                f"cannot split an extent of {extent} into {count} equal parts; list the positions to cut at"
            )
        cuts = range(extent // count, extent, extent // count)
    runs = [range(extent)[start:stop] for start, stop in pairwise([0, *cuts, extent])]
    if not all(runs):
        raise CompileError(
            f"a split of an extent of {extent} at {list(cuts)} has an empty part; list rising positions"
        )
    return [tile[(*[slice(None)] * axis, slice(run.start, run.stop))] for run in runs]


@builtin
def flip(input: TileLike, axis: Ints | None = None) -> Tile:
    """`input[::-1]` along the given axes, by default all."""
    tile = as_tile(input)
    axes = range(tile.ndim) if axis is None else axes_of([axis], tile.ndim)
    return tile[tuple(slice(None, None, -1 if each in axes else 1) for each in range(tile.ndim))]


@builtin
def roll(input: TileLike, shift: TileLike | Sequence[TileLike], axis: Ints | None = None) -> Tile:
    """Moves the present elements `shift` positions on, and those that pass the end come in at the start.

    Without an axis, the tile rolls in row-major order. A shift may be a run-time scalar.
    """
    tile = as_tile(input)
    if axis is None:
        return roll(tile.reshape(-1), shift, 0).reshape(tile.shape)
    shifts, axes = as_sequence(shift), as_sequence(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise CompileError(f"roll got {len(shifts)} shifts for {len(axes)} axes; give one, or one for each")
    value = tile.value
    for place in range(max(len(shifts), len(axes)) if shifts and axes else 0):
        operands = [value, scalar_index(shifts[place % len(shifts)], "the shift")]
        value = ir().pure("roll", operands, value.tile_type, axis=axis_of(axes[place % len(axes)], tile.ndim))
    return wrap(value, tile.weak)

"""The order of each row's elements: by a routine, or for short rows by vectors that run across them."""

from __future__ import annotations

import math
from itertools import combinations

from tegula.backends.cpu.loops import Address, Update
from tegula.backends.cpu.lowering.indices import element, index_of, row_major
from tegula.backends.cpu.lowering.tiles import Tiles
from tegula.backends.cpu.lowering.writer import stored_tile
from tegula.backends.cpu.routines import Argsort
from tegula.ir.bounds import fits
from tegula.ir.index import Const, Expr, apply, where
from tegula.ir.nodes import Op
from tegula.ir.types import bool_, float32, float64, int32, int64, uint64, with_extent

_SORTING = "room for sorting"
# Up to so many elements in all the passes over a row, they beat the routine's mispredicted branches.
_MOST_PASSED = 1024
_MOST_RANKED = 6
_POSITION_BITS = 10


def _sort_key(tile: Expr) -> Expr:
    """An int64 that orders as the element does, with NaN largest and both zeros equal. It is no wider."""
    if not tile.dtype.is_float:
        key = apply("convert", tile, dtype=int64)
        return key ^ int64.limits[0] if tile.dtype is uint64 else key
    real, whole = (float64, int64) if tile.dtype is float64 else (float32, int32)
    number = apply("convert", tile, dtype=real) + 0.0
    bits = apply("bitcast", number, dtype=whole)
    ordered = bits ^ (apply("right_shift", bits, whole.bits - 1) & whole.limits[1])
    return apply("convert", where(apply("equal", number, number), ordered, whole.limits[1]), dtype=int64)


def _by_ranks(tiles: Tiles, op: Op, key: Expr, mask: Expr) -> Expr:
    """Compares each pair of a very short row, and counts the elements that go before each."""
    writer, shape, result = tiles.writer, op["a"].shape, op.result.shape
    rows, positions = index_of(shape)[:-1], range(shape[-1])
    stored = writer.write(writer.scratch(int64, shape, _SORTING), shape, key)
    keys, present = ([element(each, shape, [*rows, at]) for at in positions] for each in (stored, mask))
    ranks: list[Expr] = [Const(at, int32) for at in positions]
    for early, late in combinations(positions, 2):
        swaps = present[late] & (apply("bitwise_not", present[early]) | (keys[late] < keys[early]))
        ranks[early] += apply("convert", swaps, dtype=int32)
        ranks[late] -= apply("convert", swaps, dtype=int32)
    order, effects = writer.scratch(int64, result, _SORTING), []
    for rank in range(result[-1]):
        found: Expr = Const(0, int32)
        for at in positions[1:]:
            found = where(apply("equal", ranks[at], rank), Const(at, int32), found)
        effects.append(
            Update("write", order, row_major([*rows, rank], result), apply("convert", found, dtype=int64))
        )
    writer.nest(rows, *effects)
    return stored_tile(order, result)


def _by_passes(tiles: Tiles, op: Op, key: Expr, mask: Expr) -> Expr:
    """With its position in its low bits each key is unique, so each pass finds the least after the last."""
    writer, shape, result = tiles.writer, op["a"].shape, op.result.shape
    index, row = index_of(shape), with_extent(shape, len(shape) - 1, 1)
    places, rows = 1 << _POSITION_BITS, index_of(row)
    keys = writer.write(
        writer.scratch(int64, shape, _SORTING), shape, where(mask, key, 2**33) * places + index[-1]
    )
    least, previous, order = (writer.scratch(int64, each, _SORTING) for each in (row, row, result))
    last, nothing = writer.write(previous, row, Const(int64.limits[0])), Const(int64.limits[1])
    with writer.steps(0, result[-1]) as rank:
        found = writer.write(least, row, nothing)
        later = where(apply("less", last, keys), keys, nothing)
        writer.nest(index, Update("accumulate", least, row_major(rows, row), later, combine="minimum"))
        position = Update("write", order, row_major([*rows[:-1], rank], result), found & places - 1)
        writer.nest(rows, position, Update("write", previous, row_major(rows, row), found))
    return stored_tile(order, result)


def lower_argsort(tiles: Tiles, op: Op, tile: Expr, mask: Expr) -> Expr:
    shape, count = op["a"].shape, op.result.shape[-1]
    length, key = shape[-1], _sort_key(tile)
    key = apply("bitwise_not", key) if op.attributes["descending"] else key
    if length <= _MOST_RANKED:
        return _by_ranks(tiles, op, key, mask)
    is_narrow = tile.dtype.bits <= 32 or (tile.dtype is int64 and fits(op["a"].bounds, int32))
    if is_narrow and count * length <= _MOST_PASSED:
        return _by_passes(tiles, op, key, mask)
    keys, present, order = (
        tiles.writer.addressable(dtype, math.prod(size), _SORTING)
        for dtype, size in ((int64, shape), (bool_, shape), (int64, op.result.shape))
    )
    tiles.writer.write(keys, shape, key)
    tiles.writer.write(present, shape, mask)
    routine = Argsort(length, count)
    work = tiles.writer.scratch(int64, (routine.work_items,), _SORTING)
    with tiles.writer.steps(0, math.prod(shape[:-1])) as row:
        rows = [
            Address(keys) + 8 * length * row,
            Address(present) + length * row,
            Address(order) + 8 * count * row,
        ]
        tiles.writer.call(routine, [*rows, Address(work)])
    return stored_tile(order, op.result.shape)

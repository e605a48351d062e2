"""Running results along an axis."""

from __future__ import annotations

import math

from tegula.backends.cpu.costs import LONG_CHAIN
from tegula.backends.cpu.loops import Read, Update
from tegula.backends.cpu.lowering.indices import element, index_of, row_major, variables
from tegula.backends.cpu.lowering.tiles import Tiles
from tegula.backends.cpu.lowering.writer import stored_tile
from tegula.ir.folding import identity
from tegula.ir.index import Const, Expr, Var, apply, nonnegative
from tegula.ir.nodes import Op
from tegula.ir.types import Shape, float32, float64


def _in_order(op: Op, tile: Expr, shape: Shape) -> Expr:
    """The tile as the operation runs through it. Doing this twice gives the tile back."""
    index, axis = index_of(shape), op.attributes["axis"]
    if op.attributes["reverse"]:
        index[axis] = shape[axis] - 1 - index[axis]
    return element(tile, shape, index)


def lower_scan(tiles: Tiles, op: Op, tile: Expr) -> Expr:
    shape, axis, combine = op.result.shape, op.attributes["axis"], op.attributes["combine"]
    index, memory = index_of(shape), tiles.writer.scratch(op.result.dtype, shape, "the running results")
    if not isinstance(index[axis], Var):
        return tile
    tile, offset, has_started = (
        _in_order(op, tile, shape),
        row_major(index, shape),
        nonnegative(index[axis] - 1),
    )
    if index[axis] is variables(index)[-1]:
        effects = [Update("scan", memory, offset, tile, combine=combine)]
    elif combine == "add" and tile.dtype is float32 and shape[axis] > LONG_CHAIN:
        row = shape[axis + 1 :]
        sums, place = tiles.writer.scratch(float64, row, "long sums"), row_major(index[axis + 1 :], row)
        total = Read(sums, place, has_started) + apply("convert", tile, dtype=float64)
        rounded = apply("convert", total, dtype=float32)
        effects = [Update("write", sums, place, total), Update("write", memory, offset, rounded)]
    else:
        nothing = Const(identity(combine, tile.dtype), tile.dtype)
        before = Read(memory, offset - math.prod(shape[axis + 1 :]), has_started, nothing)
        effects = [Update("write", memory, offset, apply(combine, tile, before))]
    tiles.writer.nest(index, *effects, ordered=True)
    return _in_order(op, stored_tile(memory, shape), shape)

"""Atomic updates of arrays."""

from __future__ import annotations

import math

from tegula.backends.cpu.costs import arithmetic
from tegula.backends.cpu.loops import Nest, Read, Update, extent
from tegula.backends.cpu.lowering.indices import index_of, variables
from tegula.backends.cpu.lowering.stores import before_writing
from tegula.backends.cpu.lowering.tiles import Tiles
from tegula.ir.index import Const, Expr, Var, slope
from tegula.ir.nodes import Op

LEAST_BATCH = 32
"""Fewer scattered elements would not repay a lock."""
_LEAST_ROW = 8
# Arithmetic that costs more is done beforehand: in vectors, and under no lock.
_SCALAR_WORK = 3
_ROW_WORK = 8


def lower_atomic(tiles: Tiles, op: Op, *_: Expr) -> Expr:
    shape, (offsets, mask, value, *expected) = before_writing(tiles, op)
    writer, index = tiles.writer, index_of(shape)
    old: Expr = Const(0, value.dtype)
    if tiles.usage.uses[op.result]:
        old = writer.write(writer.scratch(value.dtype, shape, "the old values"), shape, old)
    result = old if isinstance(old, Read) else None
    memory, combine = tiles.buffers[op["buffer"]], op.attributes["combine"]
    effect = Update("atomic", memory, offsets, value, mask, combine, result, tiles.ordering.of(op))
    has_rows = not result and row_axis(Nest(variables(index), [effect])) is not None

    def prepared(tile: Expr) -> Expr:
        is_whole = math.prod(shape) >= LEAST_BATCH and tile.variables.issuperset(variables(index))
        if not is_whole or arithmetic([tile]) <= (_ROW_WORK if has_rows else _SCALAR_WORK):
            return tile
        return writer.write(writer.scratch(tile.dtype, shape, "an atomic's operand"), shape, tile, mask)

    offsets = offsets if has_rows else prepared(tiles.offsets_for(op, offsets, prepared))
    effect = effect._replace(offset=offsets, value=prepared(value))
    writer.nest(index, effect._replace(expected=tuple(expected)), ordered=True)
    return old


def row_axis(nest: Nest) -> Var | None:
    """An axis along which an atomic's elements are adjacent, and enough for a vector."""
    effect = nest.effects[0]
    adjacent = Const(effect.memory.dtype.itemsize // effect.memory.step)
    long = (axis for axis in reversed(nest.axes) if extent(axis) >= _LEAST_ROW)
    return next((axis for axis in long if slope(effect.offset, axis) is adjacent), None)

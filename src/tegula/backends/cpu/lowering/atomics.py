"""Atomic updates of arrays."""

from __future__ import annotations

from tegula.backends.cpu.loops import Read, Update
from tegula.backends.cpu.lowering.indices import index_of
from tegula.backends.cpu.lowering.stores import before_writing
from tegula.backends.cpu.lowering.tiles import Tiles
from tegula.ir.index import Const, Expr
from tegula.ir.nodes import Op


def lower_atomic(tiles: Tiles, op: Op, *_: Expr) -> Expr:
    shape, (offsets, mask, value, *expected) = before_writing(tiles, op)
    old: Expr = Const(0, value.dtype)
    if tiles.usage.uses[op.result]:
        old = tiles.writer.write(tiles.writer.scratch(value.dtype, shape, "the old values"), shape, old)
    result = old if isinstance(old, Read) else None
    memory, combine = tiles.buffers[op["buffer"]], op.attributes["combine"]
    effect = Update("atomic", memory, offsets, value, mask, combine, result, tiles.ordering.of(op))
    tiles.writer.nest(index_of(shape), effect._replace(expected=tuple(expected)), ordered=True)
    return old

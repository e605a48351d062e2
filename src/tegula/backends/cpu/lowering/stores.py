"""Writes to arrays, once nothing that is still needed reads what they overwrite."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tegula.backends.cpu.loops import Memory, Update, extent
from tegula.backends.cpu.lowering.indices import index_of
from tegula.backends.cpu.lowering.tiles import OVERWRITTEN, Tiles, reads_only_at
from tegula.ir.index import Const, Expr, Var, slope, substitute
from tegula.ir.nodes import Op
from tegula.ir.types import Shape


def before_writing(tiles: Tiles, op: Op, *places: Expr) -> tuple[Shape, list[Expr]]:
    """The shape and operands of a write, once nothing that is still needed reads what it overwrites.

    A write in place gives the offsets that one step writes, which that step may also read.
    """
    buffer, *operands = op.operands
    changed = tiles.protect(op)
    memory = tiles.buffers[buffer] if places else changed
    for operand in operands:
        if not reads_only_at(tiles[operand], memory, *places):
            tiles.store(operand, OVERWRITTEN)
    return op.joint_shape, [tiles[operand] for operand in operands]


def lower_store(tiles: Tiles, op: Op, offsets: Expr, mask: Expr, _: Expr) -> None:
    if len(group := tiles.usage.stores.group_of(op)) > 1:
        if op is group[-1]:
            _lower_jointly(tiles, group)
        return
    memory, unique = tiles.buffers[op["buffer"]], op.attributes["unique"]
    index = index_of(op.joint_shape)
    halves = _halves(memory, offsets, mask, index[0]) if unique and index else []
    places = [offsets, *(half(offsets) for half in halves)] if unique else []
    offsets, mask, value = before_writing(tiles, op, *places)[1]
    effect = Update("write", memory, tiles.offsets_for(op, offsets), value, mask)
    if halves:
        tiles.writer.nest(index[1:], *map(effect.mapped, halves))
    else:
        tiles.writer.nest(index, effect, ordered=not unique)


def _lower_jointly(tiles: Tiles, group: list[Op]) -> None:
    """One pass for stores that never meet. A step may read what it overwrites."""
    operands = [operand for op in group for operand in op.operands[1:]]
    tiles.work_on(group[-1], *operands)
    for op in group:
        tiles.protect(op)
    for buffer in dict.fromkeys(op["buffer"] for op in group):
        places = [tiles[op["offsets"]] for op in group if op["buffer"] is buffer]
        for operand in operands:
            if not reads_only_at(tiles[operand], tiles.buffers[buffer], *places):
                tiles.store(operand, OVERWRITTEN)
    effects = (
        Update(
            "write", tiles.buffers[op["buffer"]], tiles[op["offsets"]], tiles[op["value"]], tiles[op["mask"]]
        )
        for op in group
    )
    tiles.writer.nest(index_of(group[0].joint_shape), *effects)


def _halves(memory: Memory, offsets: Expr, mask: Expr, axis: Expr) -> list[Callable[[Expr], Expr]]:
    """If an axis only alternates between two neighbours in memory: what fixes it at each of them."""
    if not isinstance(axis, Var) or extent(axis) != 2 or axis in mask.variables or offsets.memories:
        return []
    if slope(offsets, axis) is not Const(memory.dtype.itemsize // memory.step):
        return []
    return [partial(substitute, replacements={axis: Const(position)}) for position in (0, 1)]

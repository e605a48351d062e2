"""How each operation without regions becomes an expression of its index, or loops."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import groupby, product

from tegula.backends.cpu.costs import SHORT_AXIS
from tegula.backends.cpu.loops import Address, Read, Update
from tegula.backends.cpu.lowering.atomics import lower_atomic
from tegula.backends.cpu.lowering.indices import element, index_of, inside, row_major, unravel
from tegula.backends.cpu.lowering.matmul import lower_matmul
from tegula.backends.cpu.lowering.replacing import lower_put
from tegula.backends.cpu.lowering.scans import lower_associative_scan, lower_scan
from tegula.backends.cpu.lowering.short_axes import MAX_WRITTEN_OUT, combined
from tegula.backends.cpu.lowering.sorting import lower_argsort
from tegula.backends.cpu.lowering.stores import lower_store
from tegula.backends.cpu.lowering.tiles import Tiles
from tegula.backends.cpu.lowering.usage import is_lazy
from tegula.backends.cpu.lowering.writer import stored_tile
from tegula.backends.cpu.routines import Prefetch
from tegula.backends.cpu.target import LINE_BYTES
from tegula.ir.folding import identity
from tegula.ir.index import Const, Expr, apply, as_expr, walk, where
from tegula.ir.nodes import Op
from tegula.ir.tables import elements_of

_JOINED = "the joined tiles"


def _rearranged(op: Op, tile: Expr, index: list[Expr]) -> Expr:
    return element(tile, op["a"].shape, index)


def _table(tiles: Tiles, op: Op) -> Expr:
    return stored_tile(tiles.writer.constants(op.result.dtype, elements_of(op).tobytes()), op.result.shape)


def _reshape(tiles: Tiles, op: Op, tile: Expr) -> Expr:
    position = row_major(index_of(op.result.shape), op.result.shape)
    return _rearranged(op, tile, unravel(position, op["a"].shape))


def _transpose(tiles: Tiles, op: Op, tile: Expr) -> Expr:
    places = dict(zip(op.attributes["axes"], index_of(op.result.shape)))
    return _rearranged(op, tile, [places[axis] for axis in sorted(places)])


def _slice(tiles: Tiles, op: Op, tile: Expr) -> Expr:
    picks = zip(op.attributes["starts"], op.attributes["steps"], index_of(op.result.shape))
    return _rearranged(op, tile, [start + step * position for start, step, position in picks])


def _take(tiles: Tiles, op: Op, tile: Expr, indices: Expr) -> Expr:
    if indices.memories and not isinstance(tile, Read):
        shape = op["a"].shape
        tile = tiles.writer.write(
            tiles.writer.scratch(tile.dtype, shape, "a tile that is picked from"), shape, tile
        )
    return _rearranged(op, tile, [*index_of(op.result.shape)[:-1], indices])


def _follows_concat(op: Op) -> bool:
    """Whether it joins what arithmetic has made of another join."""
    pending = [(operand.op, False) for operand in op.operands]
    seen = set(pending)
    while pending:
        source, is_computed = pending.pop()
        if source and is_lazy(source):
            if source.name == "concat" and is_computed:
                return True
            found = {
                (each.op, is_computed or bool(source.definition.elementwise)) for each in source.operands
            }
            pending += found - seen
            seen |= found
    return False


def _concat(tiles: Tiles, op: Op, *parts: Expr) -> Expr:
    shape, axis, writer = op.result.shape, op.attributes["axis"], tiles.writer
    # Each plane of a part repeats its expression, so a chain of joins would double it at every step.
    if is_lazy(op) and (shape[axis] == len(parts) or not _follows_concat(op)):
        index = index_of(shape)
        *planes, joined = (
            element(part, operand.shape, [*index[:axis], place, *index[axis + 1 :]])
            for operand, part in zip(op.operands, parts)
            for place in range(operand.shape[axis])
        )
        for place, plane in enumerate(planes):
            joined = where(apply("equal", index[axis], place), plane, joined)
        # A product packs its operands from any corner, where the choice could not be written out.
        if not tiles.usage.is_multiplied(op.result):
            return joined
        return writer.write(writer.scratch(op.result.dtype, shape, _JOINED), shape, joined)
    memory, start = writer.scratch(op.result.dtype, shape, _JOINED), 0
    for size, alike in groupby(zip(op.operands, parts), lambda pair: pair[0].shape):
        index, effects = index_of(size), []
        for _, part in alike:
            placed = [*index[:axis], index[axis] + start, *index[axis + 1 :]]
            effects.append(Update("write", memory, row_major(placed, shape), part))
            start += size[axis]
        for first in range(0, len(effects), SHORT_AXIS):
            writer.nest(index, *effects[first : first + SHORT_AXIS])
    return stored_tile(memory, shape)


def _reduce(tiles: Tiles, op: Op, tile: Expr, mask: Expr) -> Expr:
    shape, dtype, combine = op.result.shape, op.result.dtype, op.attributes["combine"]
    whole, nothing = op["a"].shape, Const(identity(combine, dtype), dtype)
    if is_lazy(op) and SHORT_AXIS * sum(1 for _ in walk([tile, mask])) <= MAX_WRITTEN_OUT:
        positions = (
            [*map(as_expr, range(n))] if kept == 1 else [i]
            for i, n, kept in zip(index_of(shape), whole, shape)
        )
        terms = [(element(tile, whole, at), element(mask, whole, at)) for at in product(*positions)]
        total, wanted = combined(combine, terms)
        return where(wanted, total, nothing)
    memory = tiles.writer.scratch(dtype, shape, "the result of a reduction")
    result, offset = tiles.writer.write(memory, shape, nothing), row_major(index_of(shape), shape)
    tiles.writer.nest(index_of(whole), Update("accumulate", memory, offset, tile, mask, combine))
    return result


def _load(tiles: Tiles, op: Op, offsets: Expr, mask: Expr, other: Expr) -> Expr:
    return Read(tiles.buffers[op["buffer"]], tiles.offsets_for(op, offsets), mask, other)


def _prefetch(tiles: Tiles, op: Op, offsets: Expr, mask: Expr) -> None:
    """One element of each cache line, if the elements are adjacent."""
    memory, shape = tiles.buffers[op["buffer"]], op.joint_shape
    with tiles.writer.steps(0, math.prod(shape), LINE_BYTES // memory.dtype.itemsize) as position:
        offset, wanted = (element(tile, shape, unravel(position, shape)) for tile in (offsets, mask))
        with tiles.writer.when(wanted):
            tiles.writer.call(Prefetch(), [Address(memory) + offset * memory.step])


RULES: dict[str, Callable[..., Expr | None]] = {
    "constant": lambda tiles, op: Const(op.attributes["value"], op.result.dtype),
    "table": _table,
    "iota": lambda tiles, op: index_of(op.result.shape)[0],
    "interval": lambda tiles, op, start, stop: inside(index_of(op.result.shape)[0], start, stop),
    "speculate": lambda tiles, op, condition: condition,
    "broadcast": lambda tiles, op, tile: tile,
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "take": _take,
    "put": lower_put,
    "concat": _concat,
    "reduce": _reduce,
    "scan": lower_scan,
    "associative_scan": lower_associative_scan,
    "argsort": lower_argsort,
    "matmul": lower_matmul,
    "load": _load,
    "prefetch": _prefetch,
    "assume": lambda tiles, op, *_: None,
    "store": lower_store,
    "atomic": lower_atomic,
}

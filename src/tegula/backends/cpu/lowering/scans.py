"""Running results along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tegula.backends.cpu.costs import LONG_CHAIN, MIN_TRANSPOSED_EXTENT, SHORT_AXIS
from tegula.backends.cpu.loops import Memory, Read, Update
from tegula.backends.cpu.lowering.indices import element, index_of, row_major, unravel, variables
from tegula.backends.cpu.lowering.tiles import Tiles
from tegula.backends.cpu.lowering.writer import stored_tile
from tegula.ir.combining import evaluated
from tegula.ir.folding import identity
from tegula.ir.index import Const, Expr, Var, apply, nonnegative
from tegula.ir.nodes import Op, Value, reached
from tegula.ir.types import Shape, float32, float64, with_extent

_SHORT_ROW, _MANY_ROWS = 48, 16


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
    if (
        shape[axis] <= _SHORT_ROW
        and math.prod(shape[:axis]) >= _MANY_ROWS
        and math.prod(shape[axis + 1 :]) <= SHORT_AXIS
    ):
        return _in_order(op, _across_rows(tiles, op, tiles.writer.write(memory, shape, tile), memory), shape)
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


def _across_rows(tiles: Tiles, op: Op, stored: Expr, memory: Memory) -> Expr:
    """Scans a stored tile in place, a position at a time, so that vectors can run across the rows."""
    shape, axis = op.result.shape, op.attributes["axis"]
    index = index_of(with_extent(shape, axis, 1))
    with tiles.writer.steps(1, shape[axis]) as position:
        before, here = ([*index[:axis], at, *index[axis + 1 :]] for at in (position - 1, position))
        total = apply(op.attributes["combine"], element(stored, shape, here), element(stored, shape, before))
        tiles.writer.nest(index, Update("write", memory, row_major(here, shape), total))
    return stored


def lower_associative_scan(tiles: Tiles, op: Op, start: Expr, stop: Expr, *operands: Expr) -> None:
    """One position after another, with the other axes in vectors if they have enough elements."""
    shape, axis, reverse = op.rest[0].shape, op.attributes["axis"], op.attributes["reverse"]
    writer, row = tiles.writer, with_extent(shape, axis, 1)
    together = row if math.prod(row) >= MIN_TRANSPOSED_EXTENT else ()
    carried = [writer.scratch(each.dtype, together, "what a scan carries") for each in operands]
    totals = [stored_tile(memory, together) for memory in carried]

    def layout(index: Sequence[Expr | int], shape: Shape) -> Expr:
        order = sorted(range(len(shape)), key=lambda each: each != axis and bool(together))
        return row_major([index[each] for each in order], tuple(shape[each] for each in order))

    def combined(right: Sequence[Expr]) -> list[Expr]:
        return evaluated(op.regions[0], [*totals, *right], _constant, _applied)

    used = [place for place, result in enumerate(op.results) if tiles.usage.uses[result]]
    results = {
        p: writer.scratch(operands[p].dtype, op.results[p].shape, "the results of a scan") for p in used
    }
    # A product that only a tree of combinations would need, as in a linear recurrence, is never computed.
    trial = combined(operands)
    needs = {
        p: [q for q, memory in enumerate(carried) if memory in each.memories] for p, each in enumerate(trial)
    }
    live = sorted(reached(used, needs))
    if together and math.prod(shape[axis + 1 :]) == 1:
        operands = tuple(
            writer.write(
                writer.scratch(each.dtype, shape, "a transposed operand"), shape, each, layout=layout
            )
            if each.memories and each.variables.issuperset(variables(index_of(shape)))
            else each
            for each in operands
        )

    def visit(index: list[Expr], position: Expr, step: Callable[[list[Expr]], list[Expr]]) -> None:
        here = [*index[:axis], position, *index[axis + 1 :]]
        values = step([element(each, shape, here) for each in operands])
        effects = [
            Update("write", carried[p], row_major(index_of(together), together), values[p]) for p in live
        ]
        if op.attributes["running"]:
            effects += [Update("write", results[p], layout(here, shape), values[p]) for p in used]
        writer.nest(index_of(together), *effects)

    first = writer.let(apply("minimum", apply("maximum", stop - 1 if reverse else start, 0), shape[axis] - 1))
    with writer.steps(0, 1 if together else math.prod(row)) as number:
        index = index_of(row) if together else unravel(number, row)
        visit(index, first, list)
        with writer.steps(1, stop - start) as distance:
            visit(index, first - distance if reverse else first + distance, combined)
        if not op.attributes["running"]:
            last = (Update("write", results[p], layout(index, row), totals[p]) for p in used)
            writer.nest(index_of(together), *last)
    for place, memory in results.items():
        tiles.define(op.results[place], stored_tile(memory, op.results[place].shape, layout))


def _constant(value: Value) -> Expr:
    assert value.constant is not None
    return Const(value.constant, value.dtype)


def _applied(op: Op, operands: list[Expr]) -> Expr:
    return apply(op.name, *operands, dtype=op.result.dtype, **op.attributes)

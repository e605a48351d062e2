"""A matrix product: where it accumulates, and whether it needs the routines."""

from __future__ import annotations

from collections.abc import Sequence

from tegula.backends.cpu.costs import LONG_CHAIN
from tegula.backends.cpu.loops import Memory, Multiply, Update
from tegula.backends.cpu.lowering.indices import index_of, inside, row_major
from tegula.backends.cpu.lowering.packing import Matrix, Range
from tegula.backends.cpu.lowering.product import FEW_ROWS
from tegula.backends.cpu.lowering.tiles import Tiles, touches
from tegula.backends.cpu.lowering.writer import Writer
from tegula.ir.index import FALSE, Const, Expr, apply, every
from tegula.ir.nodes import Op
from tegula.ir.types import Shape


def lower_matmul(tiles: Tiles, op: Op, a: Expr, b: Expr, acc: Expr, *bounds: Expr) -> Expr:
    (rows, columns), length = op.result.shape[-2:], op["a"].shape[-1]
    is_thin = rows <= FEW_ROWS or columns == 1
    if is_thin and length > 2 * LONG_CHAIN and acc.dtype.is_float and acc.constant is None:
        # A thin product adds to its result every few terms, which a large accumulator would round each time.
        return acc + _product(tiles, op, a, b, Const(0, acc.dtype), bounds, None)
    return _product(tiles, op, a, b, acc, bounds, _spare_memory(tiles, op, a, b, acc))


def _product(
    tiles: Tiles, op: Op, a: Expr, b: Expr, acc: Expr, bounds: Sequence[Expr], memory: Memory | None
) -> Expr:
    writer, shape, dtype = tiles.writer, op.result.shape, op.result.dtype
    shapes = op["a"].shape, op["b"].shape
    extents = shape[-2], shapes[0][-1], shape[-1]
    ranges = list(zip(bounds[::2], bounds[1::2]))
    memory = memory or writer.scratch(dtype, shape, "the product")
    if 1 in (extents[0], extents[2]):
        result = writer.write(memory, shape, acc)
        _as_reduction(writer, memory, shape, (a, b), shapes, ranges)
        return result

    # A product that covers the whole result need not start from stored zeros.
    (m0, m1), (k0, k1), (n0, n1) = ranges
    covering = every([m0 <= 0, m1 >= extents[0], k0 < k1, n0 <= 0, n1 >= extents[2]])
    fresh = writer.let(covering) if acc.constant == 0 else FALSE
    with writer.when(apply("bitwise_not", fresh)):
        result = writer.write(memory, shape, acc)
    offset = row_major(index_of(shape), shape)
    writer.body.append(Multiply(a, b, memory, offset, (*shapes, shape), ranges, fresh, writer.source))
    return result


def _spare_memory(tiles: Tiles, op: Op, a: Expr, b: Expr, acc: Expr) -> Memory | None:
    """The accumulator's own memory where possible, so that a loop accumulates in place."""
    for memory in tiles.spare_memories(op.result, acc, tiles.step):
        if not touches(a, [memory]) and not touches(b, [memory]):
            return tiles.writer.keep(memory, "the product, summed in place")
    return None


def _as_reduction(
    writer: Writer,
    memory: Memory,
    shape: Shape,
    operands: Sequence[Expr],
    shapes: Sequence[Shape],
    ranges: list[Range],
) -> None:
    """A matrix times a vector uses each element once, so it streams through an ordinary nest."""
    *batch, m, k, n = index = index_of((*shape[:-1], shapes[0][-1], shape[-1]))
    a, b = (Matrix(tile, size, batch).converted(memory.dtype) for tile, size in zip(operands, shapes))
    product = a.at(m, k) * b.at(k, n)
    mask = every(inside(position, *bounds) for position, bounds in zip((m, k, n), ranges))
    writer.nest(index, Update("accumulate", memory, row_major([*batch, m, n], shape), product, mask, "add"))

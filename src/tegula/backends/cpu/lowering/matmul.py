"""A matrix product: where it accumulates, and whether it is blocked or streamed."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tegula.backends.cpu.loops import Address, Effect, Memory
from tegula.backends.cpu.lowering.blocking import blocked_product
from tegula.backends.cpu.lowering.indices import index_of, inside, row_major, unravel
from tegula.backends.cpu.lowering.packing import Matrix, Range
from tegula.backends.cpu.lowering.tiles import Tiles, touches
from tegula.backends.cpu.lowering.writer import Writer, stored_tile
from tegula.ir.index import FALSE, Expr, apply, every
from tegula.ir.nodes import Op
from tegula.ir.types import Shape


def lower_matmul(tiles: Tiles, op: Op, a: Expr, b: Expr, acc: Expr, *bounds: Expr) -> Expr:
    shape, dtype = op.result.shape, op.result.dtype
    shapes = op.operands[0].shape, op.operands[1].shape
    extents = shape[-2], shapes[0][-1], shape[-1]
    ranges = list(zip(bounds[::2], bounds[1::2]))
    memory = _result_memory(tiles, op, a, b, acc)
    if 1 in (extents[0], extents[2]):
        tiles.write(memory, shape, acc)
        _as_reduction(tiles, memory, shape, (a, b), shapes, ranges)
        return stored_tile(memory, shape)

    # A product that covers the whole result need not start from stored zeros.
    (m0, m1), (k0, k1), (n0, n1) = ranges
    covering = every([m0 <= 0, m1 >= extents[0], k0 < k1, n0 <= 0, n1 >= extents[2]])
    fresh = tiles.let(covering) if acc.constant == 0 else FALSE
    with tiles.when(apply("bitwise_not", fresh)):
        tiles.write(memory, shape, acc)
    with (
        tiles.when(every(start < stop for start, stop in ranges)),
        tiles.steps(0, math.prod(shape[:-2])) as item,
    ):
        batch = unravel(item, shape[:-2])
        c = Address(memory) + item * (extents[0] * extents[2] * dtype.itemsize)
        blocked_product(
            tiles, Matrix(a, shapes[0], batch), Matrix(b, shapes[1], batch), c, dtype, ranges, fresh
        )
    return stored_tile(memory, shape)


def _result_memory(tiles: Tiles, op: Op, a: Expr, b: Expr, acc: Expr) -> Memory:
    """The accumulator's own memory where possible, so that a loop accumulates in place."""
    for memory in tiles.spare_memories(op.result, acc, tiles.step):
        if not touches(a, [memory]) and not touches(b, [memory]):
            return tiles.keep(memory, "the product, summed in place")
    return tiles.scratch(op.result.dtype, op.result.shape, "the product")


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
    writer.nest(index, Effect("accumulate", memory, row_major([*batch, m, n], shape), product, mask, "add"))

"""A matrix product: where it accumulates, and which way its vectors run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tegula.backends.cpu.costs import LONG_CHAIN
from tegula.backends.cpu.loops import Address, Memory, Read, Update
from tegula.backends.cpu.lowering.blocking import blocked_product
from tegula.backends.cpu.lowering.dots import dot_products, suits_dots
from tegula.backends.cpu.lowering.indices import column_major, index_of, inside, row_major, unravel
from tegula.backends.cpu.lowering.long_sums import Sums, in_pieces
from tegula.backends.cpu.lowering.packing import Matrix, Range
from tegula.backends.cpu.lowering.product import FEW_ROWS, Product
from tegula.backends.cpu.lowering.tiles import Tiles, touches
from tegula.backends.cpu.lowering.writer import Writer
from tegula.ir.index import FALSE, TRUE, Const, Expr, apply, every, where
from tegula.ir.nodes import Op
from tegula.ir.types import Shape

# The routines add chunk after chunk into the result. A longer sum of floats goes in pieces this long.
_PIECE_TERMS = 1024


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
        result = writer.write(memory, shape, acc, layout=tiles.layout)
    with (
        writer.when(every(start < stop for start, stop in ranges)),
        _pieces(writer, memory, (k0, k1), extents[1]) as (terms, length),
        writer.steps(0, math.prod(shape[:-2])) as item,
    ):
        batch, first = unravel(item, shape[:-2]), item * (extents[0] * extents[2])
        c = Address(memory) + first * dtype.itemsize
        left, right = Matrix(a, shapes[0], batch), Matrix(b, shapes[1], batch)
        product = Product(
            left, right, c, dtype, [(m0, m1), terms, (n0, n1)], fresh & (terms[0] <= k0), length
        )
        if tiles.layout is column_major:
            product = product.transposed()
        is_thin = product.shape[1] * dtype.itemsize <= writer.target.vector_bytes // 2
        if is_thin and product.a.is_column_major():
            _as_transpose(writer, product, memory, first)
        else:
            (dot_products if suits_dots(product, writer.target) else blocked_product)(writer, product)
    return result


@contextmanager
def _pieces(writer: Writer, result: Memory, terms: Range, length: int) -> Iterator[tuple[Range, int]]:
    """Loops over pieces of the inner sum. Gives one's range, and the most that it can span."""
    if length <= 2 * _PIECE_TERMS or not result.dtype.is_float:
        yield terms, length
        return
    with in_pieces(writer, [Sums.filling(result)], [(terms, _PIECE_TERMS)]) as [piece]:
        yield piece, _PIECE_TERMS


def _as_transpose(writer: Writer, product: Product, destination: Memory, first: Expr) -> None:
    """With few columns and a column-major A, the transposed product fills the lanes and packs nothing."""
    *_, dtype, (rows, _, columns), fresh, _ = product
    shape = product.shape[::-1]
    memory = writer.scratch(dtype, shape, "the transposed product")
    blocked_product(writer, product.transposed()._replace(c=Address(memory), fresh=TRUE))
    m, n = index = index_of(product.shape)
    offset = first + row_major(index, product.shape)
    part, old = Read(memory, row_major([n, m], shape)), Read(destination, offset)
    mask = inside(m, *rows) & inside(n, *columns)
    writer.nest(index, Update("write", destination, offset, where(fresh, part, old + part), mask))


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

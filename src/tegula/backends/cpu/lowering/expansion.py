"""Replaces each abstract product with packing and routines, and chooses which way its vectors run."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from tegula.backends.cpu.loops import Address, Memory, Multiply, Program, Read, Update, all_bodies
from tegula.backends.cpu.lowering.blocking import blocked_product
from tegula.backends.cpu.lowering.dots import dot_products, suits_dots
from tegula.backends.cpu.lowering.indices import element, index_of, inside, row_major, unravel
from tegula.backends.cpu.lowering.long_sums import Sums, in_pieces
from tegula.backends.cpu.lowering.packing import Matrix, Range
from tegula.backends.cpu.lowering.product import Product
from tegula.backends.cpu.lowering.turns import join_turns
from tegula.backends.cpu.lowering.writer import Writer
from tegula.ir.index import TRUE, Expr, every, where

# The routines add chunk after chunk into the result. A longer sum of floats goes in pieces this long.
_PIECE_TERMS = 1024


def expand_products(program: Program, writer: Writer) -> None:
    join_turns(program, writer)
    for body in all_bodies(program.body):
        statements, body[:] = list(body), []
        with writer.into(body):
            for statement in statements:
                if isinstance(statement, Multiply):
                    writer.source = statement.source
                    _expand(writer, statement)
                else:
                    body.append(statement)


def _expand(writer: Writer, multiply: Multiply) -> None:
    memory, (*shapes, shape), (rows, all_terms, columns) = multiply.memory, multiply.shapes, multiply.ranges
    dtype = memory.dtype
    with (
        writer.when(every(start < stop for start, stop in multiply.ranges)),
        _pieces(writer, memory, all_terms, shapes[0][-1]) as (terms, length),
        writer.steps(0, math.prod(shape[:-2])) as item,
    ):
        batch = unravel(item, shape[:-2])
        first, below = (element(multiply.offset, shape, [*batch, row, 0]) for row in (0, 1))
        c = Address(memory) + first * dtype.itemsize
        left, right = Matrix(multiply.a, shapes[0], batch), Matrix(multiply.b, shapes[1], batch)
        fresh = multiply.fresh & (terms[0] <= all_terms[0])
        product = Product(left, right, c, dtype, [rows, terms, columns], fresh, length, multiply.continues)
        if is_turned := (below - first).constant == 1:
            product = product.transposed()
        is_thin = product.shape[1] * dtype.itemsize <= writer.target.vector_bytes // 2
        if is_thin and product.a.is_column_major():
            _as_transpose(writer, product, memory, first)
        else:
            # Dot products sum in another order, and a layout should change no bits.
            is_dotted = not is_turned and suits_dots(product, writer.target)
            (dot_products if is_dotted else blocked_product)(writer, product)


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
    dtype, (rows, _, columns), fresh = product.dtype, product.ranges, product.fresh
    shape = product.shape[::-1]
    memory = writer.scratch(dtype, shape, "the transposed product")
    blocked_product(writer, product.transposed()._replace(c=Address(memory), fresh=TRUE))
    m, n = index = index_of(product.shape)
    offset = first + row_major(index, product.shape)
    part, old = Read(memory, row_major([n, m], shape)), Read(destination, offset)
    mask = inside(m, *rows) & inside(n, *columns)
    writer.nest(index, Update("write", destination, offset, where(fresh, part, old + part), mask))

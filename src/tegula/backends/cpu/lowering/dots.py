"""A product with one thin operand, as dot products whose vectors run along the sum.

That fills the lanes when there are few columns, and needs no transposes when B's columns are adjacent.
"""

from __future__ import annotations

from tegula.backends.cpu.lowering.packing import ByteRows, Matrix, MatrixBlock, Range
from tegula.backends.cpu.lowering.product import FEW_ROWS, Product, ceildiv, operands
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.routines import DotKernel
from tegula.backends.cpu.target import Target
from tegula.ir.index import FALSE, TRUE, Expr, apply, where

# A shorter sum does not repay adding up the lanes.
_LEAST_VECTORS = 8
# The thin operand's chunk stays in the first-level cache, and so does a packed strip of the other.
_CHUNK_BYTES = 32 * 1024
_STRIP = FEW_ROWS


def suits_dots(product: Product, target: Target) -> bool:
    (height, breadth), length = product.shape, product.length
    lanes = target.vector_bytes // product.dtype.itemsize
    is_thin = breadth <= lanes // 2 or (height <= FEW_ROWS and product.b.is_column_major())
    return is_thin and length >= _LEAST_VECTORS * lanes and not operands(product, target)[2]


def dot_products(writer: Writer, product: Product) -> None:
    a, b, _ = operands(product, writer.target)
    _, _, c, dtype, (rows, (k0, k1), columns), fresh, length, _ = product
    height, breadth = product.shape
    kernel = DotKernel(
        dtype,
        (a.tile.dtype, b.tile.dtype),
        rows=writer.target.vector_registers // 8,
        lanes=writer.target.vector_bytes // dtype.itemsize,
        c_stride=breadth * dtype.itemsize,
        streams_a=height > breadth,
    )
    chunk = ceildiv(length, ceildiv(length * min(height, breadth) * a.tile.dtype.itemsize, _CHUNK_BYTES))

    def strip(matrix: Matrix, start: Expr, span: Range) -> tuple[ByteRows, Expr]:
        extent = min(matrix.shape[-2], _STRIP)
        count = writer.let(apply("minimum", span[1] - start, extent))
        return MatrixBlock(matrix, (start, k), (extent, chunk)).rows(
            writer, (count, depth), lambda _: TRUE, FALSE
        ), count

    order = 1 if kernel.streams_a else -1
    (long, long_span), (thin, thin_span) = [(a, rows), (b.transposed(), columns)][::order]
    with writer.steps(k0, k1, chunk) as k:
        depth = writer.let(apply("minimum", k1 - k, chunk))
        kept = *strip(thin, thin_span[0], thin_span), thin_span[0]
        with writer.steps(*long_span, _STRIP) as start:
            passing = *strip(long, start, long_span), start
            (left, m_count, m), (right, n_count, n) = [passing, kept][::order]
            corner, first = c + m * kernel.c_stride + n * dtype.itemsize, where(fresh & (k <= k0), 1, 0)
            writer.call(kernel, [*left, *right, corner, m_count, depth, n_count, first])

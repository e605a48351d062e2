"""The loops of a blocked matmul: over chunks of the sum, and panels of columns, around the micro-kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from tegula.backends.cpu.costs import LONG_CHAIN
from tegula.backends.cpu.loops import Read
from tegula.backends.cpu.lowering.packing import BlockMemory, ByteRows, MatrixBlock
from tegula.backends.cpu.lowering.product import FEW_ROWS, Product, ceildiv, operands
from tegula.backends.cpu.lowering.sharing import known_arguments
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.routines import MicroKernel
from tegula.backends.cpu.target import LINE_BYTES, Target
from tegula.ir.index import FALSE, TRUE, Const, Expr, apply, as_expr, where
from tegula.ir.types import DType, float32, int16

# Each row of a block takes a general register.
_MAX_ROWS = 8
# Blocks of a second height double the code, so they must save one row in this many.
_WORTH_SHORT_BLOCKS = 50
# For a low tile, B is packed in slabs of several panels, whose rows use whole lines of the cache.
_SLAB_BYTES, _SLAB_ROWS = 256, 64
_STREAMING_DEPTH = 32
# A product this small spends its time on its arguments, unless it has a routine of its own.
_TINY_TERMS = 8**3
# Columns of A that lie this close spread over enough sets of that cache to be read without a transpose.
_NEAR_COLUMN_BYTES = 512
_PAGE_BYTES, _CROWDING_BYTES, _CACHE_WAYS = 4096, 1024, 12


class _Span(NamedTuple):
    start: Expr
    size: Expr


@contextmanager
def _spans(writer: Writer, start: Expr, stop: Expr, size: Expr | int) -> Iterator[_Span]:
    """Loops over the parts of a range."""
    size = as_expr(size)
    with writer.steps(start, stop, size) as first:
        is_even = size.constant is not None and ((stop - start) % size).constant == 0
        yield _Span(first, size if is_even else writer.let(apply("minimum", stop - first, size)))


def blocked_product(writer: Writer, product: Product) -> None:
    _Blocking(writer, product).write()


class _Blocking:
    def __init__(self, writer: Writer, product: Product) -> None:
        self.writer, self.product, target = writer, product, writer.target
        self.a, self.b, flipped = operands(product, target)
        (height, breadth), length, itemsize = product.shape, product.length, product.dtype.itemsize
        dtypes, is_streamed = (self.a.tile.dtype, self.b.tile.dtype), _is_streamed(height, breadth * itemsize)
        kernel = _micro_kernel(product.dtype, dtypes, height, breadth, target)
        self.streams = is_streamed and isinstance(self.b.tile, Read) and kernel.group == 1
        lines = ceildiv(kernel.width * itemsize, LINE_BYTES * ceildiv(height, kernel.rows))
        is_short = height * dtypes[0].itemsize <= _NEAR_COLUMN_BYTES
        self.by_columns = is_short and kernel.group == 1 and self.a.is_column_major()
        # The chunks decide the rounding. They follow the target's usual panel and not this kernel's, so that
        # tiles of different heights and breadths give the same bits.
        vectors = min(ceildiv(breadth, kernel.lanes), target.vector_registers // 8)
        panel_row = vectors * kernel.lanes * dtypes[1].itemsize
        # A panel of B stays in the first-level cache while the rows of A pass by.
        panel_bytes = 1 << target.near_caches[0].bit_length() - 1
        deepest = _STREAMING_DEPTH if is_streamed else panel_bytes // panel_row
        self.chunk = ceildiv(length, ceildiv(length, deepest) * kernel.group) * kernel.group
        # The rounding of 16-bit operands outweighs that of any chain, and float64 has digits to spare.
        restarts = product.a.tile.dtype is float32 and self.chunk > LONG_CHAIN and length > 2 * LONG_CHAIN
        self.kernel = replace(
            kernel,
            flipped=flipped,
            lines_ahead=lines * self.streams,
            restarts=restarts,
        )
        # Each panel of B passes over a band of A, of which the second-level cache should keep a good part.
        tallest = max(2 * target.near_caches[1] // (self.chunk * dtypes[0].itemsize), 2 * FEW_ROWS)
        self.height = ceildiv(height, ceildiv(height, tallest))
        slab_bytes = 1 if self.streams or height > _SLAB_ROWS else min(breadth * itemsize, _SLAB_BYTES)
        self.slab = ceildiv(slab_bytes, kernel.width * itemsize) * kernel.width

    def write(self) -> None:
        writer, (all_rows, all_terms, all_columns) = self.writer, self.product.ranges
        step = self._step()
        with _spans(writer, *all_rows, self.height) as rows, _spans(writer, *all_terms, step) as terms:
            left = self._left(rows, terms)
            with _spans(writer, *all_columns, self.slab) as columns:
                right = self._right(rows, terms, columns)
                with _spans(writer, Const(0), columns.size, self.kernel.width) as panel:
                    self._multiply(left, right, rows, terms, columns, panel)

    def _step(self) -> Expr:
        """Rows that lie whole pages apart share one set of the first-level cache, so fewer stream at once."""
        source = MatrixBlock(self.b, (Const(0), Const(0)), (self.chunk, self.kernel.width)).source()
        if not (self.streams and source and self.chunk > _CACHE_WAYS):
            return Const(self.chunk)
        return self.writer.let(where(source.rows.stride % _PAGE_BYTES <= 0, _CACHE_WAYS, self.chunk))

    def _left(self, rows: _Span, terms: _Span) -> ByteRows:
        writer, is_prefetched = self.writer, not self.streams
        if self.by_columns:
            corner, size = zip(terms, rows)
            block = MatrixBlock(self.a.transposed(), corner, (self.chunk, self.height), is_prefetched)
            return block.rows(writer, size, lambda s: apply("abs", s) <= _NEAR_COLUMN_BYTES, FALSE)
        whole_words, (corner, size) = terms.size % self.kernel.group <= 0, zip(rows, terms)
        block = MatrixBlock(self.a, corner, (self.height, self.chunk), is_prefetched)
        return block.rows(writer, size, lambda _: whole_words, apply("bitwise_not", whole_words))

    def _right(self, rows: _Span, terms: _Span, columns: _Span) -> ByteRows:
        kernel = self.kernel
        is_ragged = columns.size < self.slab if self.slab == kernel.width else columns.size % kernel.width > 0

        def suits(stride: Expr) -> Expr:
            # Rows that span more than the cache crowd into a few of its sets.
            close = apply("abs", stride) <= self.writer.target.near_caches[0] // self.chunk
            spreads = TRUE if self.streams else stride % _CROWDING_BYTES > 0
            is_brief = (rows.size <= kernel.rows) | (rows.size <= FEW_ROWS) & spreads
            return apply("bitwise_not", is_ragged) & (close | is_brief)

        # An odd number of lines in each row spreads a panel over all the sets.
        spare = self.slab * kernel.dtype.itemsize % (2 * LINE_BYTES)
        gap = LINE_BYTES // kernel.dtype.itemsize if self.slab > kernel.width and not spare else 0
        corner, size = zip(terms, columns)
        slab = MatrixBlock(self.b, corner, (self.chunk, self.slab), not self.streams, gap)
        if kernel.group > 1:
            return slab.words(self.writer, size, kernel.group)
        return slab.rows(self.writer, size, suits, is_ragged)

    def _upcoming(self, rows: _Span, terms: _Span, columns: _Span, skip: Expr) -> list[BlockMemory]:
        """While a panel is multiplied, its share of the next slab is fetched, and of A's next chunk."""
        product, width, chunk = self.product, self.kernel.width, self.chunk
        _, (_, k1), (n0, n1) = product.ranges
        if self.streams or not (product.continues or product.length > chunk or product.shape[1] > self.slab):
            return []
        a, b = (each.unmasked() if product.continues else each for each in (self.a, self.b))
        k, n = terms.start, columns.start
        more_columns, more_terms = n + self.slab < n1, k + chunk < k1
        if product.continues:
            more_terms |= k1 >= product.length
        corner = where(more_columns, k, k + chunk), where(more_columns, n + self.slab, n0)
        fetches = []
        if right := MatrixBlock(b, corner, (chunk, self.slab)).source():
            depth = where(more_columns, terms.size, where(more_terms, chunk, 0))
            right = right.within(depth, where(more_columns | more_terms, self.slab, 0))
            fetches.append(right.share(skip // width, self.slab // width))
        if left := MatrixBlock(a, (rows.start, k + chunk), (self.height, chunk)).source():
            left = left.within(where(more_terms, rows.size, 0), where(more_terms, chunk, 0))
            fetches.append(left.share((n - n0 + skip) // width, ceildiv(product.shape[1], width)))
        return fetches

    def _multiply(
        self, left: ByteRows, right: ByteRows, rows: _Span, terms: _Span, columns: _Span, panel: _Span
    ) -> None:
        writer, kernel, product = self.writer, self.kernel, self.product
        words = (terms.size + kernel.group - 1) // kernel.group
        first = where(product.fresh & (terms.start <= product.ranges[1][0]), 1, 0)
        (skip, count), itemsize = panel, kernel.dtype.itemsize
        word, c_stride = Const(itemsize), Const(product.shape[1] * itemsize)
        a_stride, a_step = (word, left.stride) if self.by_columns else (left.stride, word)

        def call(routine: MicroKernel, skip: Expr, count: Expr, *more: Expr) -> None:
            panel = right.address + skip * itemsize, right.stride
            corner = product.c + rows.start * c_stride + (columns.start + skip) * itemsize
            arguments = [left.address, a_stride, *panel, corner, rows.size, words, count, first]
            arguments += [a_step, c_stride, *more]
            if math.prod(product.shape) * product.length <= _TINY_TERMS:
                routine = replace(routine, known=known_arguments([arguments]))
            writer.call(routine, arguments)

        # A last panel with whole vectors to spare goes a vector at a time.
        is_narrow = count <= (kernel.vectors - 1) * kernel.lanes if kernel.vectors > 1 else FALSE
        with writer.when(apply("bitwise_not", is_narrow)):
            fetches = self._upcoming(rows, terms, columns, skip)
            fetching = replace(kernel, fetch_bytes=tuple(fetch.row_bytes for fetch in fetches))
            call(fetching, skip, count, *(e for each in fetches for e in (*each.rows, each.height)))
        with writer.when(is_narrow), writer.steps(0, count, kernel.lanes) as lane:
            narrow = replace(kernel, rows=min(self.height, _MAX_ROWS), vectors=1, is_edge=True)
            narrow = replace(narrow, lines_ahead=0, has_short_blocks=False, missing=0)
            call(narrow, skip + lane, apply("minimum", count - lane, kernel.lanes))


def _is_streamed(rows: int, row_bytes: int) -> bool:
    """Whether a tile is so low and wide that B had best pass by a few long rows at a time."""
    return rows <= FEW_ROWS and row_bytes > _SLAB_BYTES


def _micro_kernel(
    dtype: DType, dtypes: tuple[DType, DType], rows: int, columns: int, target: Target
) -> MicroKernel:
    """The block of registers that takes the fewest cycles over a tile of this size."""
    lanes = target.vector_bytes // dtype.itemsize
    if dtypes[0] is dtype:
        lanes = min(lanes, 1 << (columns - 1).bit_length())
    vectors, is_streamed = ceildiv(columns, lanes), _is_streamed(rows, columns * dtype.itemsize)

    def step(height: int, width: int) -> float:
        # Two multiply-adds and two loads issue in a cycle, and a multiply-add takes four.
        issue = max(height * width / 2, (height + width) / 2, 4) + (height + width) / 16
        # With few rows, B comes from further away than the first-level cache.
        return issue + width / 4 * (rows <= FEW_ROWS)

    def short_blocks(height: int) -> int:
        turns, spare = ceildiv(rows, height), -rows % height
        return spare if not is_streamed and spare < turns and spare * _WORTH_SHORT_BLOCKS > rows else 0

    def cycles(block: tuple[int, int]) -> float:
        height, width = block
        short = short_blocks(height)
        column = (ceildiv(rows, height) - short) * step(height, width) + short * step(height - 1, width)
        return ceildiv(vectors, width) * column

    # A product that is not fused with its sum takes a register.
    is_fused = target.has_fma and dtypes[0] is not int16
    spare = 1 if is_fused else 2
    blocks = [
        (height, width)
        for height in range(1, min(rows, _MAX_ROWS) + 1)
        for width in range(1, min(vectors, 8) + 1)
        if (height + 1) * width + spare <= target.vector_registers
    ]
    height, width = min(blocks, key=cycles)
    return MicroKernel(
        dtype,
        dtypes,
        height,
        lanes,
        width,
        has_short_blocks=short_blocks(height) > 0,
        missing=max(width * lanes - columns, 0),
    )

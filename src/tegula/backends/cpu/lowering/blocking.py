"""The loops of a blocked matmul: over chunks of the sum, and panels of columns, around the micro-kernel."""

from __future__ import annotations

from dataclasses import replace

from tegula.backends.cpu.costs import LONG_CHAIN
from tegula.backends.cpu.loops import Read
from tegula.backends.cpu.lowering.packing import BlockMemory, ByteRows, MatrixBlock
from tegula.backends.cpu.lowering.product import FEW_ROWS, Product, ceildiv, operands
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.routines import MicroKernel
from tegula.backends.cpu.target import LINE_BYTES, Target
from tegula.ir.index import FALSE, Const, Expr, apply, where
from tegula.ir.types import DType, float32

# Each row of a block takes a general register.
_MAX_ROWS = 8
# A panel of B this large stays in the first-level cache while the rows of A pass by.
_PANEL_BYTES = 32 * 1024
_STREAMING_DEPTH = 32
# Columns of A that lie this close spread over enough sets of that cache to be read without a transpose.
_NEAR_COLUMN_BYTES = 512
_PAGE_BYTES, _CACHE_WAYS = 4096, 12


def blocked_product(writer: Writer, product: Product) -> None:
    _Blocking(writer, product).write()


class _Blocking:
    def __init__(self, writer: Writer, product: Product) -> None:
        self.writer, self.product = writer, product
        self.a, self.b, flipped = operands(product, writer.target)
        (self.height, breadth), length = product.shape, product.length
        dtypes, is_low = (self.a.tile.dtype, self.b.tile.dtype), self.height <= FEW_ROWS
        kernel = _micro_kernel(product.dtype, dtypes, self.height, breadth, writer.target)
        self.streams = is_low and isinstance(self.b.tile, Read) and kernel.group == 1
        lines = ceildiv(kernel.width * product.dtype.itemsize, LINE_BYTES * ceildiv(self.height, kernel.rows))
        is_short = self.height * dtypes[0].itemsize <= _NEAR_COLUMN_BYTES
        by_columns = is_short and kernel.group == 1 and self.a.is_column_major()
        self.kernel = replace(
            kernel, flipped=flipped, a_by_columns=by_columns, lines_ahead=lines * self.streams
        )
        # The chunks decide the rounding. They follow the target's usual panel and not this kernel's, so that
        # tiles of different heights and breadths give the same bits.
        vectors = min(ceildiv(breadth, kernel.lanes), writer.target.vector_registers // 8)
        panel_row = vectors * kernel.lanes * dtypes[1].itemsize
        deepest = _STREAMING_DEPTH if is_low else _PANEL_BYTES // panel_row
        self.chunk = ceildiv(length, ceildiv(length, deepest) * kernel.group) * kernel.group
        # The rounding of 16-bit operands outweighs that of any chain, and float64 has digits to spare.
        if product.a.tile.dtype is float32 and self.chunk > LONG_CHAIN and length > 2 * LONG_CHAIN:
            self.kernel = replace(self.kernel, chain=LONG_CHAIN)
        self.panels = ceildiv(breadth, kernel.width)
        self.rows = writer.let(product.ranges[0][1] - product.ranges[0][0])

    def write(self) -> None:
        writer, (_, (k0, k1), (n0, n1)) = self.writer, self.product.ranges
        step = self._step()
        with writer.steps(k0, k1, step) as k:
            depth = writer.let(apply("minimum", k1 - k, step))
            left = self._left(k, depth)
            with writer.steps(n0, n1, self.kernel.width) as n:
                columns = writer.let(apply("minimum", n1 - n, self.kernel.width))
                self._multiply(left, self._panel(k, n, depth, columns), k, n, depth, columns)

    def _step(self) -> Expr:
        """Rows that lie whole pages apart share one set of the first-level cache, so fewer stream at once."""
        source = MatrixBlock(self.b, (Const(0), Const(0)), (self.chunk, self.kernel.width)).source()
        if not (self.streams and source and self.chunk > _CACHE_WAYS):
            return Const(self.chunk)
        return self.writer.let(where(source.rows.stride % _PAGE_BYTES <= 0, _CACHE_WAYS, self.chunk))

    def _left(self, k: Expr, depth: Expr) -> ByteRows:
        m0, writer = self.product.ranges[0][0], self.writer
        if self.kernel.a_by_columns:
            block = MatrixBlock(self.a.transposed(), (k, m0), (self.chunk, self.height), not self.streams)
            return block.rows(
                writer, (depth, self.rows), lambda s: apply("abs", s) <= _NEAR_COLUMN_BYTES, FALSE
            )
        whole_words = depth % self.kernel.group <= 0
        block = MatrixBlock(self.a, (m0, k), (self.height, self.chunk), not self.streams)
        return block.rows(
            writer, (self.rows, depth), lambda _: whole_words, apply("bitwise_not", whole_words)
        )

    def _panel(self, k: Expr, n: Expr, depth: Expr, columns: Expr) -> ByteRows:
        width, group = self.kernel.width, self.kernel.group

        def suits(stride: Expr) -> Expr:
            # Rows that span more than the cache crowd into a few of its sets.
            close = apply("abs", stride) <= _PANEL_BYTES // self.chunk
            return (columns >= width) & (close | (self.rows <= FEW_ROWS))

        panel, size = MatrixBlock(self.b, (k, n), (self.chunk, width), not self.streams), (depth, columns)
        if group > 1:
            return panel.words(self.writer, size, group)
        return panel.rows(self.writer, size, suits, columns < width)

    def _upcoming(self, k: Expr, n: Expr) -> list[BlockMemory]:
        """While a panel is multiplied, the next is fetched, and so is a share of A's next chunk."""
        ((m0, _), _, (n0, n1)), width, chunk = self.product.ranges, self.kernel.width, self.chunk
        more, share = n + width < n1, ceildiv(self.height, self.panels)
        blocks = [
            MatrixBlock(self.b, (where(more, k, k + chunk), where(more, n + width, n0)), (chunk, width)),
            MatrixBlock(self.a, (m0 + (n - n0) // width * share, k + chunk), (share, chunk)),
        ]
        return [fetch for block in blocks if not self.streams and (fetch := block.source())]

    def _multiply(
        self, left: ByteRows, right: ByteRows, k: Expr, n: Expr, depth: Expr, columns: Expr
    ) -> None:
        writer, kernel, (_, _, c, dtype, ((m0, _), (k0, _), _), fresh, _) = (
            self.writer,
            self.kernel,
            self.product,
        )
        words, first = (depth + kernel.group - 1) // kernel.group, where(fresh & (k <= k0), 1, 0)

        def call(routine: MicroKernel, skip: Expr, count: Expr, *more: Expr) -> None:
            panel = right.address + skip * dtype.itemsize, right.stride
            corner = c + m0 * kernel.c_stride + (n + skip) * dtype.itemsize
            writer.call(routine, [*left, *panel, corner, self.rows, words, count, first, *more])

        # A last panel with whole vectors to spare goes a vector at a time.
        is_narrow = columns <= kernel.width - kernel.lanes if kernel.vectors > 1 else FALSE
        with writer.when(apply("bitwise_not", is_narrow)):
            fetches = self._upcoming(k, n)
            fetching = replace(kernel, fetch_bytes=tuple(fetch.row_bytes for fetch in fetches))
            call(
                fetching,
                Const(0),
                columns,
                *(e for each in fetches for e in (*each.rows, Const(each.height))),
            )
        with writer.when(is_narrow), writer.steps(0, columns, kernel.lanes) as skip:
            narrow = replace(kernel, rows=min(self.height, _MAX_ROWS), vectors=1, lines_ahead=0, is_edge=True)
            call(narrow, skip, apply("minimum", columns - skip, kernel.lanes))


def _micro_kernel(
    dtype: DType, dtypes: tuple[DType, DType], rows: int, columns: int, target: Target
) -> MicroKernel:
    """The block of registers that takes the fewest cycles over a tile of this size."""
    lanes = target.vector_bytes // dtype.itemsize
    if dtypes[0] is dtype:
        lanes = min(lanes, 1 << (columns - 1).bit_length())
    vectors = ceildiv(columns, lanes)

    def cycles(block: tuple[int, int]) -> float:
        height, width = block
        # Two multiply-adds and two loads issue in a cycle, and a multiply-add takes four.
        step = max(height * width / 2, (height + width) / 2, 4) + (height + width) / 16
        # With few rows, B comes from further away than the first-level cache.
        step += width / 4 * (rows <= FEW_ROWS)
        return ceildiv(rows, height) * ceildiv(vectors, width) * step

    spare = 1 if target.has_fma else 2
    blocks = [
        (height, width)
        for height in range(1, min(rows, _MAX_ROWS) + 1)
        for width in range(1, min(vectors, 8) + 1)
        if (height + 1) * width + spare <= target.vector_registers
    ]
    height, width = min(blocks, key=cycles)
    return MicroKernel(dtype, dtypes, height, lanes, columns * dtype.itemsize, width)

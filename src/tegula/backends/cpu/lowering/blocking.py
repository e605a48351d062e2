"""The loops of a blocked matmul: over chunks of the sum, and panels of columns, around the micro-kernel."""

from __future__ import annotations

from dataclasses import replace

from tegula.backends.cpu.loops import Read
from tegula.backends.cpu.lowering.packing import Block, Matrix, Range
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.routines import MicroKernel
from tegula.backends.cpu.target import LINE_BYTES, Target
from tegula.ir.bounds import fits
from tegula.ir.index import FALSE, Apply, Const, Expr, apply, where
from tegula.ir.types import DType, bfloat16, int8, uint8

# Each row of a block takes a general register.
_MAX_ROWS = 8
# A panel of B this large stays in the first-level cache while the rows of A pass by.
_PANEL_BYTES = 32 * 1024
# With this few rows, each element of B is used too seldom for packing to pay.
_FEW_ROWS = 16
_STREAMING_DEPTH = 32


def blocked_product(
    writer: Writer, a: Matrix, b: Matrix, c: Expr, dtype: DType, ranges: list[Range], fresh: Expr
) -> None:
    """Adds `a @ b` over the ranges of m, k and n to the row-major matrix at the address `c`."""
    (m0, m1), (k0, k1), (n0, n1) = ranges
    (height, length), breadth = a.shape[-2:], b.shape[-1]
    a, b, flipped = _operands(a, b, dtype, writer.target)
    kernel = _micro_kernel(dtype, (a.tile.dtype, b.tile.dtype), height, breadth, writer.target)
    group, width = kernel.group, kernel.width
    streams = height <= _FEW_ROWS and isinstance(b.tile, Read) and group == 1
    lines = _ceildiv(_ceildiv(width * dtype.itemsize, LINE_BYTES), _ceildiv(height, kernel.rows))
    kernel = replace(kernel, flipped=flipped, lines_ahead=lines * streams)
    deepest = _STREAMING_DEPTH if height <= _FEW_ROWS else _PANEL_BYTES // (width * b.tile.dtype.itemsize)
    chunk = _ceildiv(length, _ceildiv(length, deepest) * group) * group
    panels, rows = _ceildiv(breadth, width), writer.let(m1 - m0)

    with writer.steps(k0, k1, chunk) as k:
        depth = writer.let(apply("minimum", k1 - k, chunk))
        whole_words = depth % group <= 0
        block = Block(a, (m0, k), (height, chunk), not streams)
        left = block.rows(writer, (rows, depth), lambda _: whole_words, apply("bitwise_not", whole_words))
        with writer.steps(n0, n1, width) as n:
            columns = writer.let(apply("minimum", n1 - n, width))

            def b_suits(stride: Expr) -> Expr:
                # Rows that span more than the cache crowd into a few of its sets.
                close = apply("abs", stride) <= _PANEL_BYTES // chunk
                return (columns >= width) & (close | (rows <= _FEW_ROWS))

            panel, size = Block(b, (k, n), (chunk, width), not streams), (depth, columns)
            right = (
                panel.words(writer, size, group)
                if group > 1
                else panel.rows(writer, size, b_suits, columns < width)
            )

            # While this panel is multiplied, the next is fetched, and so is a share of A's next chunk.
            more, share = n + width < n1, _ceildiv(height, panels)
            upcoming = [
                Block(b, (where(more, k, k + chunk), where(more, n + width, n0)), (chunk, width)),
                Block(a, (m0 + (n - n0) // width * share, k + chunk), (share, chunk)),
            ]
            fetches = [fetch for block in upcoming if not kernel.lines_ahead and (fetch := block.source())]
            corner, first = c + m0 * kernel.c_stride + n * dtype.itemsize, where(fresh & (k <= k0), 1, 0)

            def call(routine: MicroKernel, skip: Expr, count: Expr, *more: Expr) -> None:
                panel, words = (
                    (right.address + skip * dtype.itemsize, right.stride),
                    (depth + group - 1) // group,
                )
                block = corner + skip * dtype.itemsize, rows, words, count, first
                writer.call(routine, [*left, *panel, *block, *more])

            # A last panel with whole vectors to spare goes a vector at a time.
            is_narrow = columns <= width - kernel.lanes if panels > 1 and kernel.vectors > 1 else FALSE
            with writer.when(apply("bitwise_not", is_narrow)):
                fetching = replace(kernel, fetch_bytes=tuple(fetch.row_bytes for fetch in fetches))
                call(
                    fetching,
                    Const(0),
                    columns,
                    *(e for fetch in fetches for e in (*fetch.rows, Const(fetch.height))),
                )
            with writer.when(is_narrow), writer.steps(0, columns, kernel.lanes) as skip:
                narrow = replace(kernel, rows=min(height, _MAX_ROWS), vectors=1, lines_ahead=0, is_edge=True)
                call(narrow, skip, apply("minimum", columns - skip, kernel.lanes))


def _ceildiv(a: int, b: int) -> int:
    return -(-a // b)


def _operands(a: Matrix, b: Matrix, dtype: DType, target: Target) -> tuple[Matrix, Matrix, bool]:
    """The operands in the dtypes that the micro-kernel multiplies, and whether A's top bits were flipped."""
    if a.tile.dtype is bfloat16 and target.has_avx512 and "avx512bf16" in target.features:
        return a, b, False
    left, right = _unwidened(a.tile), _unwidened(b.tile)
    has_byte_dot = ("avx512vnni" if target.has_avx512 else "avxvnni") in target.features
    if not (
        has_byte_dot and dtype.bits == 32 and dtype.is_integer and {left.dtype, right.dtype} <= {int8, uint8}
    ):
        return a.converted(dtype), b.converted(dtype), False
    # The instruction multiplies unsigned bytes by signed ones.
    flipped = left.dtype is right.dtype
    if flipped:
        left = apply("bitcast", left ^ 0x80, dtype=uint8 if left.dtype is int8 else int8)
    return a._replace(tile=left), b._replace(tile=right), flipped


def _unwidened(tile: Expr) -> Expr:
    exact = isinstance(tile, Apply) and tile.name == "convert" and fits(tile.args[0].dtype.limits, tile.dtype)
    return tile.args[0] if exact else tile


def _micro_kernel(
    dtype: DType, operands: tuple[DType, DType], rows: int, columns: int, target: Target
) -> MicroKernel:
    """The block of registers that takes the fewest cycles over a tile of this size."""
    lanes = target.vector_bytes // dtype.itemsize
    if operands[0] is dtype:
        lanes = min(lanes, 1 << (columns - 1).bit_length())
    vectors = _ceildiv(columns, lanes)

    def cycles(block: tuple[int, int]) -> float:
        height, width = block
        # Two multiply-adds and two loads issue in a cycle, and a multiply-add takes four.
        step = max(height * width / 2, (height + width) / 2, 4) + (height + width) / 16
        # With few rows, B comes from further away than the first-level cache.
        step += width / 4 * (rows <= _FEW_ROWS)
        return _ceildiv(rows, height) * _ceildiv(vectors, width) * step

    spare = 1 if target.has_fma else 2
    blocks = [
        (height, width)
        for height in range(1, min(rows, _MAX_ROWS) + 1)
        for width in range(1, min(vectors, 8) + 1)
        if (height + 1) * width + spare <= target.vector_registers
    ]
    return MicroKernel(dtype, operands, *min(blocks, key=cycles), lanes, columns * dtype.itemsize)

"""The loops of a blocked matmul: over chunks of the sum, and panels of columns, around the micro-kernel."""

from __future__ import annotations

import os
from dataclasses import replace

from tegula.backends.cpu.loops import Call
from tegula.backends.cpu.lowering.packing import Block, Matrix, Range
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.routines import MicroKernel
from tegula.backends.cpu.target import Target
from tegula.ir.bounds import fits
from tegula.ir.index import Apply, Const, Expr, apply, where
from tegula.ir.types import DType, bfloat16, bool_, int8, uint8

# A panel of B this large stays in the first-level cache while the rows of A pass by.
_PANEL_BYTES = int(os.environ.get("PB",32)) * 1024
# With this few rows, each element of B is used too seldom for packing to pay.
_FEW_ROWS = 16
_STREAMING_DEPTH = int(os.environ.get("SD",32))
# Rows of B that are this close together do not crowd into a few cache sets.
_CLOSE_ROWS_BYTES = 512
# Rows of A whose stride is a multiple of this do, even in the second-level cache.
_CROWDING_STRIDE = int(os.environ.get("CS",4096))


def blocked_product(writer: Writer, a: Matrix, b: Matrix, c: Expr, dtype: DType, ranges: list[Range], fresh: Expr) -> None:
    """Adds `a @ b` over the ranges of m, k and n to the row-major matrix at the address `c`."""
    (m0, m1), (k0, k1), (n0, n1) = ranges
    (height, length), breadth = a.shape[-2:], b.shape[-1]
    a, b, flipped = _operands(a, b, dtype, writer.target)
    kernel = _micro_kernel(dtype, (a.tile.dtype, b.tile.dtype), height, breadth, writer.target)
    group, width = kernel.group, kernel.width
    deepest = _STREAMING_DEPTH if height <= _FEW_ROWS else _PANEL_BYTES // (width * b.tile.dtype.itemsize)
    chunk = _ceildiv(length, _ceildiv(length, deepest) * group) * group
    panels, rows = _ceildiv(breadth, width), writer.let(m1 - m0)

    with writer.steps(k0, k1, chunk) as k:
        depth = writer.let(apply("minimum", k1 - k, chunk))

        def a_suits(stride: Expr) -> Expr:
            roomy = (stride % _CROWDING_STRIDE > 0) | (rows <= _FEW_ROWS) | Const(panels == 1, bool_)
            return roomy & (depth % group <= 0)

        left = Block(a, (m0, k), (height, chunk)).rows(writer, (rows, depth), a_suits, depth % group > 0)
        with writer.steps(n0, n1, width) as n:
            columns = writer.let(apply("minimum", n1 - n, width))

            def b_suits(stride: Expr) -> Expr:
                return (columns >= width) & ((apply("abs", stride) <= _CLOSE_ROWS_BYTES) | (rows <= _FEW_ROWS))

            panel, size = Block(b, (k, n), (chunk, width)), (depth, columns)
            right = panel.words(writer, size, group) if group > 1 else panel.rows(writer, size, b_suits, columns < width)

            # While this panel is multiplied, the next is fetched, and so is a share of A's next chunk.
            more, share = n + width < n1, _ceildiv(height, panels)
            upcoming = [
                Block(b, (where(more, k, k + chunk), where(more, n + width, n0)), (chunk, width)),
                Block(a, (m0 + (n - n0) // width * share, k + chunk), (share, chunk)),
            ][:int(os.environ.get("NF",2))]
            fetches = [fetch for block in upcoming if (fetch := block.source())]
            arguments = [*left, *right, c + m0 * kernel.c_stride + n * dtype.itemsize, rows]
            arguments += [(depth + group - 1) // group, columns, where(fresh & (k <= k0), 1, 0)]
            arguments += [argument for fetch in fetches for argument in (*fetch.rows, Const(fetch.count))]
            routine = replace(kernel, flipped=flipped, fetch_bytes=tuple(fetch.row_bytes for fetch in fetches))
            writer.body.append(Call(routine, arguments))


def _ceildiv(a: int, b: int) -> int:
    return -(-a // b)


def _operands(a: Matrix, b: Matrix, dtype: DType, target: Target) -> tuple[Matrix, Matrix, bool]:
    """The operands in the dtypes that the micro-kernel multiplies, and whether A's top bits were flipped."""
    if a.tile.dtype is bfloat16 and target.has_avx512 and "avx512bf16" in target.features:
        return a, b, False
    left, right = _unwidened(a.tile), _unwidened(b.tile)
    has_byte_dot = ("avx512vnni" if target.has_avx512 else "avxvnni") in target.features
    if not (has_byte_dot and dtype.bits == 32 and dtype.is_integer and {left.dtype, right.dtype} <= {int8, uint8}):
        return a.converted(dtype), b.converted(dtype), False
    # The instruction multiplies unsigned bytes by signed ones.
    flipped = left.dtype is right.dtype
    if flipped:
        left = apply("bitcast", left ^ 0x80, dtype=uint8 if left.dtype is int8 else int8)
    return a._replace(tile=left), b._replace(tile=right), flipped


def _unwidened(tile: Expr) -> Expr:
    exact = isinstance(tile, Apply) and tile.name == "convert" and fits(tile.args[0].dtype.limits, tile.dtype)
    return tile.args[0] if exact else tile


def _micro_kernel(dtype: DType, operands: tuple[DType, DType], rows: int, columns: int, target: Target) -> MicroKernel:
    """The block of registers that takes the fewest cycles over a tile of this size."""
    lanes = target.vector_bytes // dtype.itemsize
    if operands[0] is dtype:
        lanes = min(lanes, 1 << (columns - 1).bit_length())
    vectors = _ceildiv(columns, lanes)

    def cycles(block: tuple[int, int]) -> float:
        height, width = block
        # Two multiply-adds and two loads issue in a cycle, and a multiply-add takes four.
        step = max(height * width / 2, (height + width) / 2, 4) + (height + width) / 16
        return _ceildiv(rows, height) * _ceildiv(vectors, width) * step

    spare = 1 if target.has_fma else 2
    blocks = [
        (height, width)
        for height in range(1, min(rows, 8) + 1)
        for width in range(1, min(vectors, 8) + 1)
        if (height + 1) * width + spare <= target.vector_registers
    ]
    best = eval(os.environ["MK"]) if "MK" in os.environ else min(blocks, key=cycles)
    return MicroKernel(dtype, operands, *best, lanes, columns * dtype.itemsize)

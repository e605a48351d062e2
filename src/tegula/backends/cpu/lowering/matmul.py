"""A matrix product as packing loops around a register-blocked micro-kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tegula.backends.cpu.loops import Address, Call, Effect, Memory, Read
from tegula.backends.cpu.lowering.indices import element, index_of, inside, row_major, unravel
from tegula.backends.cpu.lowering.tiles import Tiles, touches
from tegula.backends.cpu.lowering.writer import Writer, stored_tile
from tegula.backends.cpu.routines import MicroKernel
from tegula.backends.cpu.target import Target
from tegula.ir.index import FALSE, TRUE, Const, Expr, apply, conjuncts, every, slope, throughout, where
from tegula.ir.nodes import Op
from tegula.ir.types import DType, Shape

# A panel of B this large stays in the first-level cache while the rows of A pass by.
_PANEL_BYTES = 32 * 1024
# With this few rows, each element of B is used too seldom for packing to pay.
_FEW_ROWS = 16
_STREAMING_DEPTH = 32
# Rows of B that are this close together do not crowd into a few cache sets.
_CLOSE_ROWS_BYTES = 512

Range = tuple[Expr, Expr]


class Matrix(NamedTuple):
    """One matrix of an operand's batch."""

    tile: Expr
    shape: Shape
    batch: Sequence[Expr]

    def at(self, row: Expr, column: Expr) -> Expr:
        return element(self.tile, self.shape, [*self.batch, row, column])


def lower_matmul(tiles: Tiles, op: Op, a: Expr, b: Expr, acc: Expr, *bounds: Expr) -> Expr:
    shape, dtype = op.result.shape, op.result.dtype
    a, b = (apply("convert", operand, dtype=dtype) for operand in (a, b))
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
        _blocked(tiles, Matrix(a, shapes[0], batch), Matrix(b, shapes[1], batch), c, extents, ranges, fresh)
    return stored_tile(memory, shape)


def _result_memory(tiles: Tiles, op: Op, a: Expr, b: Expr, acc: Expr) -> Memory:
    """The accumulator's own memory where possible, so that a loop accumulates in place."""
    candidates = [tiles.home_for(op.result, acc)]
    if isinstance(acc, Read) and tiles.can_overwrite(acc.memory, op.result, acc):
        candidates.append(acc.memory)
    for memory in candidates:
        if memory and not touches(a, [memory]) and not touches(b, [memory]):
            return memory
    return tiles.scratch(op.result.dtype, op.result.shape)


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
    product = Matrix(operands[0], shapes[0], batch).at(m, k) * Matrix(operands[1], shapes[1], batch).at(k, n)
    mask = every(inside(position, *bounds) for position, bounds in zip((m, k, n), ranges))
    writer.nest(index, Effect("accumulate", memory, row_major([*batch, m, n], shape), product, mask, "add"))


def choose_micro_kernel(dtype: DType, rows: int, columns: int, target: Target) -> MicroKernel:
    """The block of registers that takes the fewest cycles over a tile of this size."""
    lanes = min(target.vector_bytes // dtype.itemsize, 1 << (columns - 1).bit_length())
    vectors = -(-columns // lanes)

    def cycles(block: tuple[int, int]) -> float:
        height, width = block
        # Two multiply-adds and two loads issue in a cycle, and a multiply-add takes four.
        step = max(height * width / 2, (height + width) / 2, 4) + (height + width) / 16
        return -(-rows // height) * -(-vectors // width) * step

    spare = 1 if target.has_fma else 2
    blocks = [
        (height, width)
        for height in range(1, min(rows, 8) + 1)
        for width in range(1, min(vectors, 8) + 1)
        if (height + 1) * width + spare <= target.vector_registers
    ]
    return MicroKernel(dtype, *min(blocks, key=cycles), lanes, columns * dtype.itemsize)


def _blocked(
    writer: Writer,
    a: Matrix,
    b: Matrix,
    c: Expr,
    extents: tuple[int, int, int],
    ranges: list[Range],
    fresh: Expr,
) -> None:
    dtype = a.tile.dtype
    (m0, m1), (k0, k1), (n0, n1) = ranges
    kernel = choose_micro_kernel(dtype, extents[0], extents[2], writer.target)
    deepest = _STREAMING_DEPTH if extents[0] <= _FEW_ROWS else _PANEL_BYTES // (kernel.width * dtype.itemsize)
    chunk = -(-extents[1] // -(-extents[1] // deepest))
    rows = writer.let(m1 - m0)
    with writer.steps(k0, k1, chunk) as k:
        depth = writer.let(apply("minimum", k1 - k, chunk))
        left = _operand(writer, a, (m0, k), (rows, depth), (extents[0], chunk), lambda _: TRUE)
        with writer.steps(n0, n1, kernel.width) as n:
            columns = writer.let(apply("minimum", n1 - n, kernel.width))

            def streams(stride: Expr) -> Expr:
                close = apply("abs", stride) <= _CLOSE_ROWS_BYTES
                return (columns >= kernel.width) & (close | (rows <= _FEW_ROWS))

            right = _operand(writer, b, (k, n), (depth, columns), (chunk, kernel.width), streams)
            corner = c + m0 * kernel.c_stride + n * dtype.itemsize
            first = where(fresh & (k <= k0), 1, 0)
            writer.body.append(Call(kernel, [*left, *right, corner, rows, depth, columns, first]))


def _operand(
    writer: Writer,
    matrix: Matrix,
    corner: Range,
    size: Range,
    shape: Shape,
    worthwhile: Callable[[Expr], Expr],
) -> Range:
    """The address and row stride of a block: in place if it is plain memory, and else packed."""
    i, j = index = index_of(shape)
    block, itemsize = matrix.at(corner[0] + i, corner[1] + j), matrix.tile.dtype.itemsize
    in_place, address, stride = FALSE, Const(0), Const(0)
    if isinstance(block, Read) and not block.offset.memories:
        down, across = (slope(block.offset, axis) if axis.variables else Const(0) for axis in index)
        dense = across is not None and (across * block.memory.step is Const(itemsize) or shape[1] == 1)
        if dense and down is not None and not down.variables & j.variables and block.memory.count != 1:
            address = Address(block.memory) + element(block.offset, shape, [0, 0]) * block.memory.step
            stride = down * block.memory.step
            box = {axis: (Const(0), extent - 1) for axis, extent in zip(index, size)}
            tests = (throughout(condition, box) or FALSE for condition in conjuncts(block.mask))
            in_place = writer.let(every([*tests, worthwhile(stride)]))
    if in_place.constant:
        return address, stride
    packed = writer.scratch(matrix.tile.dtype, (math.prod(shape) + 1,))
    with writer.when(apply("bitwise_not", in_place)):
        # Zeros in the spare columns keep subnormals out of lanes that nobody reads.
        with writer.when(size[1] < shape[1]):
            writer.write(packed, shape, Const(0, packed.dtype))
        writer.write(packed, shape, block, inside(i, Const(0), size[0]) & inside(j, Const(0), size[1]))
    return where(in_place, address, Address(packed)), where(in_place, stride, shape[1] * itemsize)

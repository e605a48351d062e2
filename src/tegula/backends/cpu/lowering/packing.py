"""Blocks of a matmul's operands: read in place if they are plain memory, and else computed into scratch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tegula.backends.cpu.loops import Address, Memory, Nest, Read, Update, reads
from tegula.backends.cpu.lowering.indices import element, index_of, inside, row_major
from tegula.backends.cpu.lowering.writer import Writer
from tegula.ir.index import (
    FALSE,
    TRUE,
    Apply,
    Const,
    Expr,
    Var,
    apply,
    conjuncts,
    every,
    slope,
    throughout,
    where,
)
from tegula.ir.types import DTYPES, DType, Shape, uint32

Range = tuple[Expr, Expr]
_PACKED = "an operand, packed where it cannot be read in place"


class Matrix(NamedTuple):
    """One matrix of an operand's batch."""

    tile: Expr
    shape: Shape
    batch: Sequence[Expr]

    def at(self, row: Expr, column: Expr) -> Expr:
        return element(self.tile, self.shape, [*self.batch, row, column])

    def converted(self, dtype: DType) -> Matrix:
        return self._replace(tile=apply("convert", self.tile, dtype=dtype))

    def transposed(self) -> Matrix:
        shape = self.shape[-1], self.shape[-2]
        return Matrix(self.at(*reversed(index_of(shape))), shape, ())

    def unmasked(self) -> Matrix:
        """What it reads of an array, past its own edges too. That is only for prefetching."""
        read = next((read for read in reads([self.tile]) if read.memory.origins), None)
        return self._replace(tile=Read(read.memory, read.offset)) if read else self

    def is_column_major(self) -> bool:
        """Whether the reads that span the matrix all run down its columns."""
        shape = self.shape[-2:]
        index = index_of(shape)
        spanning = [read for read in reads([self.at(*index)]) if read.offset.variables >= set(index)]
        return bool(spanning) and all(_rows_of(read, shape, 0) for read in spanning)


class ByteRows(NamedTuple):
    """Rows of adjacent elements, in bytes."""

    address: Expr
    stride: Expr


class BlockMemory(NamedTuple):
    """The memory that a block will be made from."""

    rows: ByteRows
    height: Expr
    row_bytes: int
    is_transposed: bool

    def within(self, rows: Expr, columns: Expr) -> BlockMemory:
        """For a block of which there are only so many rows and columns."""
        return self._replace(height=columns if self.is_transposed else rows)

    def share(self, number: Expr, parts: int) -> BlockMemory:
        """One of so many bands of its rows."""
        height, (address, stride) = (self.height + parts - 1) // parts, self.rows
        return self._replace(rows=ByteRows(address + number * height * stride, stride), height=height)


def _rows_of(read: Read, shape: Shape, along: int) -> ByteRows | None:
    """Where a block's elements are, if they are adjacent along an axis and evenly spaced across it."""
    index, memory = index_of(shape), read.memory
    steps = [slope(read.offset, axis) if isinstance(axis, Var) else Const(0) for axis in index]
    step, across = steps[along], steps[1 - along]
    if (
        step is None
        or across is None
        or read.offset.memories
        or across.variables & set(index)
        or memory.count == 1
    ):
        return None
    if step * memory.step is not Const(memory.dtype.itemsize) and shape[along] > 1:
        return None
    return ByteRows(Address(memory) + element(read.offset, shape, [0, 0]) * memory.step, across * memory.step)


class MatrixBlock:
    """`size` elements of a matrix from `corner` on, which are at most `shape`."""

    def __init__(
        self, matrix: Matrix, corner: Range, shape: Shape, is_prefetched: bool = False, gap: int = 0
    ) -> None:
        """`gap` elements are left free after each row that is packed."""
        self.gap = gap
        self.is_prefetched = is_prefetched
        self.index = index_of(shape)
        self.shape = shape
        self.tile = matrix.at(corner[0] + self.index[0], corner[1] + self.index[1])

    def source(self) -> BlockMemory | None:
        for read in reads([self.tile]):
            for along in (1, 0):
                if (
                    read.memory.origins
                    and (rows := _rows_of(read, self.shape, along))
                    and rows.stride.constant != 0
                ):
                    row_bytes = self.shape[along] * read.dtype.itemsize
                    return BlockMemory(rows, Const(self.shape[1 - along]), row_bytes, along == 0)
        return None

    def rows(self, writer: Writer, size: Range, suits: Callable[[Expr], Expr], has_gaps: Expr) -> ByteRows:
        """The block as rows in memory. `suits` says whether to read it in place, given its stride there."""
        read = self.tile
        conditions: Expr = TRUE
        while isinstance(read, Apply) and read.name == "where" and not read.args[0].memories:
            read, conditions = read.args[1], conditions & read.args[0]
        own = _rows_of(read, self.shape, 1) if isinstance(read, Read) else None
        in_place: Expr = FALSE
        is_rare = False
        if own and isinstance(read, Read):
            box = {axis: (Const(0), extent - 1) for axis, extent in zip(self.index, size)}
            tests = [throughout(condition, box) or FALSE for condition in conjuncts(conditions & read.mask)]
            in_place = writer.let(every([*tests, fits := suits(own.stride)]))
            # Where the stride is sure to suit, only blocks at an edge are packed.
            is_rare = in_place.constant is None and fits in (TRUE, apply("bitwise_not", has_gaps))
            if in_place.constant:
                return own
        with writer.when(apply("bitwise_not", in_place)):
            packed = self._packed(writer, size, has_gaps, is_rare)
        copy = ByteRows(Address(packed), Const((self.shape[1] + self.gap) * packed.step))
        return ByteRows(*(where(in_place, *choices) for choices in zip(own, copy))) if own else copy

    def _packed(self, writer: Writer, size: Range, has_gaps: Expr, is_rare: bool = False) -> Memory:
        room = self.shape[0], self.shape[1] + self.gap
        packed = writer.addressable(self.tile.dtype, math.prod(room), _PACKED)
        # Zeros keep stale subnormals out of spare lanes, and add nothing to a word that is partly used.
        with writer.when(has_gaps):
            writer.write(packed, (packed.count,), Const(0, packed.dtype))
        offset, mask = row_major(self.index, room), self._within(self.index, size)
        writer.nest(self.index, Update("write", packed, offset, self.tile, mask))
        if writer.body and isinstance(nest := writer.body[-1], Nest):
            nest.is_prefetched, nest.is_minor = self.is_prefetched, is_rare
        return packed

    @staticmethod
    def _within(index: Sequence[Expr], size: Range) -> Expr:
        return every(inside(position, Const(0), extent) for position, extent in zip(index, size))

    def words(self, writer: Writer, size: Range, group: int) -> ByteRows:
        """The block with each `group` rows interleaved into one row of 32-bit words."""
        plain = self._packed(writer, size, (size[1] < self.shape[1]) | (size[0] % group > 0))
        shape, bits = (self.shape[0] // group, self.shape[1]), DTYPES[f"uint{32 // group}"]
        row, column = index = index_of(shape)
        pitch = shape[1] + self.gap
        word: Expr = Const(0, uint32)
        for part in range(group):
            narrow = apply("bitcast", Read(plain, (row * group + part) * pitch + column), dtype=bits)
            word |= apply("left_shift", apply("convert", narrow, dtype=uint32), part * bits.bits)
        words = writer.addressable(uint32, shape[0] * pitch, _PACKED)
        mask = inside(row, Const(0), (size[0] + group - 1) // group)
        writer.nest(index, Update("write", words, row * pitch + column, word, mask))
        return ByteRows(Address(words), Const(pitch * words.step))

"""A thread's own copy of a small array that the kernel only combines values into."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tegula.backends.cpu.atomic_routines import ClearCopy, MergeCopy
from tegula.backends.cpu.loops import Address, Let, Memory, Program, Read
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.target import LINE_BYTES
from tegula.ir.index import Const, Expr, apply, as_expr, where
from tegula.ir.nodes import Function
from tegula.ir.types import BufferType, bool_, int64

COPY_BYTES = 512 << 10
REPLICAS = 4
"""Neighbouring updates go to different replicas, so that equal indices need not wait for each other."""
_REPLICA_BYTES = 8 << 10
_TINY = 4096
"""So few elements take no locks. Their copy is merged by locked instructions, as other processes need."""
_UPDATES_TO_REPAY = 4
"""For each element: how many updates make clearing and merging it a small part of the time."""
_IN_USE, _NEVER = -1, 2**62
_MANY_BLOCKS = 2**20


def state_word(writer: Writer) -> Memory:
    """An int64 with an address, which explanations need not mention."""
    return Memory(writer.variable("t").name, int64, int64.itemsize, count=2)


class Reach(NamedTuple):
    """The offset of an array's lowest element, and how many offsets there are from it to the highest."""

    low: Expr
    length: Expr
    size: Expr
    """How many elements it has. If they are fewer than `length`, it has gaps."""

    @classmethod
    def of_parameter(cls, program: Program, function: Function, place: int) -> Reach | None:
        """That of an array whose elements lie in line, from the extents and strides after its buffer."""
        type, rank = function.parameters[place].type, function.names.count(function.names[place]) // 2
        assert isinstance(type, BufferType)
        if type.step != type.dtype.itemsize:
            return None
        shape, strides = (program.parameters[place + 1 + skipped :][:rank] for skipped in (0, rank))
        ends = [apply("maximum", extent - 1, 0) * stride for extent, stride in zip(shape, strides)]
        low, high = (
            sum((apply(pick, end, 0) for end in ends), as_expr(0)) for pick in ("minimum", "maximum")
        )
        # An axis that only repeats elements fills no gap.
        counts = (where(apply("equal", stride, 0), 1, extent) for extent, stride in zip(shape, strides))
        size = math.prod(counts, start=as_expr(type.parts))
        return cls(low * type.parts, (high - low + 1) * type.parts, size)


class PrivateCopy:
    """It has the array's layout, so only the address of an update changes.

    A thread starts to use it once enough updates are made or in sight, and merges it after its last block.
    """

    def __init__(
        self,
        program: Program,
        writer: Writer,
        array: Memory,
        combine: str,
        reach: Reach,
        replicas: int,
        is_locked: bool,
    ) -> None:
        """Writes the kernel's setup. `is_locked` tells whether the array itself is updated under locks."""
        assert array.address is not None
        self._writer, self._array, self._combine, size = writer, array.address, combine, array.step
        self._memory = writer.scratch(array.dtype, (COPY_BYTES // size,), "a private copy of a small array")
        # This mention keeps the setup's own tiles out of a copy that is resumed.
        writer.body.append(start := Let(writer.variable("copy"), Address(self._memory)))
        self._start, self._low = start.variable, writer.let(reach.low * size)
        self._blocks_left = program.blocks_left
        self.lowest = self._array + self._low
        """The array's lowest address."""
        self.count = count = writer.let(reach.length)
        self.is_tiny = writer.let(count <= _TINY)
        self._replicas = writer.let(where(count <= _REPLICA_BYTES // size, replicas, as_expr(1)))
        # An odd number of lines keeps an element's replicas out of one cache set.
        room = writer.let(apply("bitwise_or", (count * size + LINE_BYTES - 1) // LINE_BYTES, 1) * LINE_BYTES)
        self._distance = writer.let(where(self._replicas > 1, room, 0))
        self._cleared = writer.let(count + self._distance * (self._replicas - 1) // size)
        enough = where(self.is_tiny & Const(is_locked, bool_), 0, count * _UPDATES_TO_REPAY)
        # How many more updates make the copy worth using, or `_IN_USE`.
        self._state = state_word(writer)
        self._due = Read(self._state, Const(0))
        self.is_used = self._due < 0
        with writer.when(apply("bitwise_not", program.resumes)):
            writer.write(self._state, (), where((count > 0) & (count <= self._memory.count), enough, _NEVER))

    def is_used_for(self, updates: Sequence[Expr]) -> Expr:
        """Whether a box of updates, which each block left is expected to repeat, goes to the copy."""
        writer = self._writer
        with writer.when(apply("bitwise_not", self.is_used)):
            count = writer.let(math.prod(updates, start=as_expr(1)))
            is_due = writer.let(self._due <= count * apply("minimum", self._blocks_left, _MANY_BLOCKS))
            with writer.when(is_due):
                writer.call(ClearCopy(self._memory.dtype, self._combine), [self._start, self._cleared])
            writer.write(self._state, (), where(is_due, _IN_USE, self._due - count))
        return writer.let(self.is_used)

    def address(self, is_used: Expr, replica: int) -> Expr:
        return where(is_used, self._start - self._low + self._distance * replica, self._array)

    def merge(self, first: Expr, count: Expr, is_alone: Expr) -> None:
        """Merges `count` elements. Unless they are the last, they are whole vectors."""
        skipped = first * self._memory.step
        places = [self.lowest + skipped, Address(self._memory) + skipped]
        layout = [count, self._replicas, self._distance, apply("convert", is_alone, dtype=int64)]
        self._writer.call(MergeCopy(self._memory.dtype, self._combine), places + layout)

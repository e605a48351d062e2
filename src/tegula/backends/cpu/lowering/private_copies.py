"""A thread's own copy of a small array that the kernel only combines values into."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tegula.backends.cpu.atomic_routines import ClearCopy, MergeCopy
from tegula.backends.cpu.loops import Address, Memory, Read, Update
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.target import LINE_BYTES
from tegula.ir.index import FALSE, TRUE, Const, Expr, apply, as_expr, where
from tegula.ir.types import bool_, int64

COPY_BYTES = 256 << 10
REPLICAS = 4
"""Neighbouring updates go to different replicas, so that equal indices need not wait for each other."""
_REPLICA_BYTES = 8 << 10
_TINY = 256
"""So few elements take no locks. Their copy is merged by locked instructions, as other processes need."""
_UPDATES_TO_REPAY = 8
"""For each element: how many updates make clearing and merging it a small part of the time."""
_NEVER = 2**62
_MANY_BLOCKS = 2**20


class Reach(NamedTuple):
    """The offset of an array's lowest element, and how many offsets there are from it to the highest."""

    low: Expr
    count: Expr

    @classmethod
    def of(cls, shape: Sequence[Expr], strides: Sequence[Expr], parts: int) -> Reach:
        ends = [apply("maximum", extent - 1, 0) * stride for extent, stride in zip(shape, strides)]
        low, high = (
            sum((apply(pick, end, 0) for end in ends), as_expr(0)) for pick in ("minimum", "maximum")
        )
        return cls(low * parts, (high - low + 1) * parts)


class PrivateCopy:
    """It has the array's layout, so only the address of an update changes.

    A call of the kernel starts to use it once enough updates are made or in sight, and merges it at its end.
    """

    def __init__(
        self, writer: Writer, array: Memory, combine: str, reach: Reach, replicas: int, is_locked: bool
    ) -> None:
        """Writes the kernel's setup. `is_locked` tells whether the array itself is updated under locks."""
        assert array.address is not None
        self._writer, self._array, self._combine, size = writer, array.address, combine, array.step
        self._memory = writer.scratch(array.dtype, (COPY_BYTES // size,), "a private copy of a small array")
        self._start, self._low = writer.let(Address(self._memory)), writer.let(reach.low * size)
        self.lowest = self._array + self._low
        """The array's lowest address."""
        self.count = count = writer.let(reach.count)
        self.is_tiny = writer.let(count <= _TINY)
        self._replicas = writer.let(where(count <= _REPLICA_BYTES // size, replicas, as_expr(1)))
        # An odd number of lines keeps an element's replicas out of one cache set.
        room = writer.let(apply("bitwise_or", (count * size + LINE_BYTES - 1) // LINE_BYTES, 1) * LINE_BYTES)
        self._distance = writer.let(where(self._replicas > 1, room, 0))
        self._cleared = writer.let(count + self._distance * (self._replicas - 1) // size)
        enough = where(self.is_tiny & Const(is_locked, bool_), 0, count * _UPDATES_TO_REPAY)
        self._is_used, self._due = writer.register(bool_), writer.register(int64)
        self.is_used = Read(self._is_used, Const(0))
        self._set(self._is_used, FALSE)
        self._set(self._due, where((count > 0) & (count <= self._memory.count), enough, _NEVER))

    def _set(self, register: Memory, value: Expr) -> None:
        self._writer.nest((), Update("write", register, Const(0), value))

    def is_used_for(self, updates: Sequence[Expr], blocks_left: Expr) -> Expr:
        """Whether a box of updates, which each block left is expected to repeat, goes to the copy."""
        writer, due = self._writer, Read(self._due, Const(0))
        with writer.when(apply("bitwise_not", self.is_used)):
            count = writer.let(math.prod(updates, start=as_expr(1)))
            with writer.when(due <= count * apply("minimum", blocks_left, _MANY_BLOCKS)):
                writer.call(ClearCopy(self._memory.dtype, self._combine), [self._start, self._cleared])
                self._set(self._is_used, TRUE)
            self._set(self._due, due - count)
        return writer.let(self.is_used)

    def address(self, is_used: Expr, replica: int) -> Expr:
        return where(is_used, self._start - self._low + self._distance * replica, self._array)

    def merge(self, first: Expr, count: Expr, is_alone: Expr) -> None:
        """Merges `count` elements. Unless they are the last, they are whole vectors."""
        skipped = first * self._memory.step
        places = [self.lowest + skipped, Address(self._memory) + skipped]
        layout = [count, self._replicas, self._distance, apply("convert", is_alone, dtype=int64)]
        self._writer.call(MergeCopy(self._memory.dtype, self._combine), places + layout)

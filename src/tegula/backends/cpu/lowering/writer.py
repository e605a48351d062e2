"""Appends statements of the loop IR."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tegula.backends.cpu.loops import (
    For,
    If,
    Let,
    Memory,
    Nest,
    Read,
    RoutineCall,
    SourceWork,
    Statement,
    Update,
)
from tegula.backends.cpu.lowering.indices import Layout, index_of, row_major, variables
from tegula.backends.cpu.target import Target
from tegula.ir.bounds import Bounds
from tegula.ir.index import TRUE, Expr, Var, as_expr
from tegula.ir.types import DType, Shape, int64


class Kept(NamedTuple):
    """A tile in scratch."""

    source: SourceWork | None
    memory: Memory
    reason: str


class Writer:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.body: list[Statement] = []
        self.source: SourceWork | None = None
        self.kept: list[Kept] = []
        self._numbers = itertools.count()

    @contextmanager
    def into(self, body: list[Statement]) -> Iterator[None]:
        outer, self.body = self.body, body
        yield
        self.body = outer

    def variable(self, stem: str, dtype: DType = int64, bounds: Bounds | None = None) -> Var:
        return Var(f"{stem}{next(self._numbers)}", dtype, bounds or dtype.limits)

    def let(self, value: Expr, bounds: Bounds | None = None) -> Expr:
        """A scalar's value at this point, whatever happens to memory afterwards."""
        if not value.args:
            return value
        variable = self.variable("s", value.dtype, bounds or value.bounds)
        self.body.append(Let(variable, value))
        return variable

    def scratch(self, dtype: DType, shape: Shape, reason: str) -> Memory:
        name = f"t{next(self._numbers)}"
        return self.keep(Memory(name, dtype, dtype.itemsize, math.prod(shape), shape=shape), reason)

    def constants(self, dtype: DType, contents: bytes) -> Memory:
        """Equal contents get one name, and so one place in the machine code."""
        name = f"table_{hashlib.sha256(contents).hexdigest()[:16]}"
        return Memory(name, dtype, dtype.itemsize, contents=contents)

    def keep(self, memory: Memory, reason: str) -> Memory:
        self.kept.append(Kept(self.source, memory, reason))
        return memory

    def register(self, dtype: DType) -> Memory:
        return self.scratch(dtype, (), "")

    def addressable(self, dtype: DType, count: int, reason: str) -> Memory:
        """Scratch for a routine, which must not be so small that it lives in a register."""
        return self.scratch(dtype, (max(count, 2),), reason)

    def write(
        self, memory: Memory, shape: Shape, tile: Expr, mask: Expr = TRUE, layout: Layout = row_major
    ) -> Expr:
        """Stores a tile, and gives the stored tile."""
        index = index_of(shape)
        stored = stored_tile(memory, shape, layout)
        if tile is not stored:
            self.nest(index, Update("write", memory, layout(index, shape), tile, mask))
        return stored

    def nest(self, index: Sequence[Expr], *effects: Update, ordered: bool = False) -> None:
        if live := [each._replace(source=self.source) for each in effects if each.mask.constant is not False]:
            self.body.append(Nest(variables(index), live, ordered))

    def call(self, routine: Hashable, arguments: list[Expr]) -> None:
        self.body.append(RoutineCall(routine, arguments, self.source))

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        statement = If(condition)
        with self.into(statement.then):
            yield
        if condition.constant is not False:
            self.body += statement.then if condition.constant else [statement]

    @contextmanager
    def steps(self, start: Expr | int, stop: Expr | int, step: Expr | int = 1) -> Iterator[Expr]:
        start, stop, step = map(as_expr, (start, stop, step))
        if stop.bounds[1] - start.bounds[0] <= step.bounds[0]:
            with self.when(start < stop):
                yield start
            return
        loop = For(self.variable("k", bounds=(start.bounds[0], stop.bounds[1] - 1)), start, stop, step)
        self.body.append(loop)
        with self.into(loop.body):
            yield loop.variable


def stored_tile(memory: Memory, shape: Shape, layout: Layout = row_major) -> Expr:
    return Read(memory, layout(index_of(shape), shape))

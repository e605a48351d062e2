"""A loop that reads an index at each turn fetches the row that a later turn's index will pick."""

from __future__ import annotations

from collections.abc import Iterator

from tegula.backends.cpu.costs import LONG_ROW_BYTES, Pattern, pattern
from tegula.backends.cpu.loops import (
    For,
    Let,
    Memory,
    Nest,
    Program,
    Read,
    all_bodies,
    extent,
    read_by,
    reads,
)
from tegula.backends.cpu.lowering.prefetch import prefetch_row
from tegula.backends.cpu.lowering.private_copies import COPY_BYTES, Reach
from tegula.backends.cpu.lowering.writer import Writer
from tegula.ir.index import Const, Expr, apply, slope, substitute, where
from tegula.ir.nodes import Function

_TURNS_AHEAD = 8


def prefetch_later_rows(program: Program, writer: Writer, function: Function) -> None:
    def reach(memory: Memory) -> Reach | None:
        places = (place for place, each in enumerate(program.parameters) if each is memory.address)
        return next((Reach.of_parameter(program, function, place) for place in places), None)

    for loop in [each for body in all_bodies(program.body) for each in body if isinstance(each, For)]:
        # The scalars that follow from the turn's indices, in terms of those.
        indices: dict[Expr, tuple[Read, Reach]] = {}
        derived: dict[Expr, Expr] = {}
        statements, loop.body = loop.body, []
        for statement in statements:
            if isinstance(statement, Let):
                value = substitute(statement.value, derived)
                if isinstance(value, Read) and _is_next_index(value, loop) and (own := reach(value.memory)):
                    indices[statement.variable] = value, own
                elif not value.memories and not value.variables.isdisjoint(indices):
                    derived[statement.variable] = value
            elif isinstance(statement, Nest) and statement.axes and indices:
                unforeseen = {memory for memory in read_by(statement) if memory.origins}
                for memory, start in dict.fromkeys(_rows(statement)):
                    start = substitute(start, derived)
                    picks = [each for each in indices if each in start.variables]
                    if picks and (table := reach(memory)):
                        unforeseen.discard(memory)
                        with writer.into(loop.body):
                            is_large = writer.let(table.length > COPY_BYTES // memory.step)
                            later = {each: _later_index(writer, *indices[each]) for each in picks}
                            with writer.when(is_large):
                                prefetch_row(writer, memory, substitute(start, later), statement.axes[-1])
                        statement.is_prefetched |= not unforeseen
            loop.body.append(statement)


def _is_next_index(read: Read, loop: For) -> bool:
    is_dense = slope(read.offset, loop.variable) is Const(1) and loop.step is Const(1)
    return is_dense and read.dtype.is_integer and bool(read.mask.constant) and not read.offset.memories


def _later_index(writer: Writer, read: Read, reach: Reach) -> Expr:
    """The loop may end or fail before then, so only the array's own end says what is safe to read."""
    ahead = writer.let(where(reach.size >= reach.length, _TURNS_AHEAD, 0))
    last = writer.let(reach.low + reach.length - 1)
    return Read(read.memory, apply("minimum", read.offset + ahead, last))


def _rows(nest: Nest) -> Iterator[tuple[Memory, Expr]]:
    """Where each short row that a nest reads or updates starts."""
    column = nest.axes[-1]
    accesses = [(each.memory, each.offset) for each in nest.effects]
    for memory, offset in accesses + [(read.memory, read.offset) for read in reads(nest.inputs)]:
        is_row = offset.variables.isdisjoint(nest.axes[:-1]) and not offset.memories
        is_short = extent(column) * memory.dtype.itemsize <= LONG_ROW_BYTES
        if is_row and is_short and pattern(memory, offset, column) is Pattern.DENSE:
            yield memory, substitute(offset, {column: Const(0)})

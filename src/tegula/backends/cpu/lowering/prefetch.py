"""Fetches the next tile of an input while the passes over this one compute.

The next tile is guessed to be as far from this one as this one was from the last. That covers blocks and
loops alike, whatever arithmetic places their tiles, and a wrong guess costs only time.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from tegula.backends.cpu.costs import LONG_ROW_BYTES, Pattern, arithmetic, pattern
from tegula.backends.cpu.loops import (
    For,
    Hint,
    Let,
    Memory,
    Nest,
    Program,
    Read,
    Statement,
    Update,
    bodies_of,
    extent,
    reads,
)
from tegula.backends.cpu.lowering.invariants import take_steady
from tegula.backends.cpu.lowering.streaming import can_stream
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.ranges import own_range, shared_conditions
from tegula.backends.cpu.routines import Prefetch
from tegula.backends.cpu.target import LINE_BYTES
from tegula.ir.index import FALSE, TRUE, Const, Expr, Sum, Var, apply, every, slope, substitute, walk, where
from tegula.ir.types import int64

# How many nests after a read its prefetch may be.
_REACH = 8
# One pass over a tile that is larger than this prefetches its own later rows instead.
_NEAR_BYTES = 64 << 10
_ROWS_AHEAD = 8
_AHEAD_BYTES = 4096
_COPY_WORK = 1
_TAPS = _MOST_HINTS = 8
# A tile this small takes less time than a trip to memory, so the tile after next is fetched.
_BRIEF_BYTES = 4096
_MAX_AHEAD_BYTES = 48 << 10


def prefetch_next_tiles(program: Program, writer: Writer) -> None:
    def visit(body: list[Statement], moving: set[Var], loops: tuple[Var, ...]) -> None:
        """`moving` holds the scalars that change between one run of the body and the next."""
        nests = [
            statement
            for statement in body
            if isinstance(statement, Nest) and statement.axes and not statement.is_scalar
        ]
        statements, body[:] = list(body), []
        seen: set[Expr] = set()
        for statement in statements:
            if isinstance(statement, Let) and (
                statement.value.memories or moving & statement.value.variables
            ):
                moving.add(statement.variable)
            for inner in bodies_of(statement):
                if isinstance(statement, For):
                    visit(inner, {statement.variable}, (*loops, statement.variable))
                else:
                    visit(inner, moving, loops)
            if nests and statement is nests[0]:
                for read in () if nests[0].is_prefetched else _leading_reads(nests[0]):
                    moves = moving & read.offset.variables and not read.offset.memories
                    if read.offset.memories and read.offset not in seen:
                        seen.add(read.offset)
                        with writer.into(body):
                            _prefetch_gathered_rows(read, nests[0], writer)
                            _prefetch_resampled(read, nests[0], program, writer)
                    elif moves and read.offset not in seen:
                        seen.add(read.offset)
                        with writer.into(body):
                            _prefetch(read, nests[:_REACH], _taps(read, nests[0], loops), program, writer)
                with writer.into(body):
                    _prefetch_short_rows(nests[0], moving, program, writer)
                if loops:
                    _prefetch_long_rows(nests[0], body)
                del nests[0]
            body.append(statement)

    visit(program.body, set(program.block_index), ())


def _leading_reads(nest: Nest) -> Iterator[Read]:
    """A stencil's taps, or a pixel's channels, share their lines. The furthest stands for them all."""
    by_memory = defaultdict(list)
    for read in (each for each in reads(nest.inputs) if each.memory.origins):
        by_memory[read.memory, read.offset.variables].append(read)
    for (memory, _), found in islice(by_memory.items(), _MOST_HINTS):
        gaps = [(read.offset - found[0].offset).constant for read in found]
        is_near = all(gap is not None and abs(gap) * memory.step < LINE_BYTES for gap in gaps)
        yield from [max(found, key=_lead)] if is_near or len(found) > 2 else found


def _lead(read: Read) -> int:
    """The constants that are added to its indices, whatever their strides."""
    sums = (node for node in walk([read.offset]) if isinstance(node, Sum))
    return sum(
        c for node in sums for product, c in node.terms.items() if len(product) < 2 and abs(c) <= _TAPS
    )


def _taps(read: Read, nest: Nest, loops: Sequence[Var]) -> list[Var]:
    """The loops that move a read by one row or one element, and so mostly over lines that it already has."""
    steps = {slope(read.offset, axis) for axis in nest.axes} - {None}
    steps |= {-step for step in steps if step}
    return [loop for loop in loops if loop in read.variables and slope(read.offset, loop) in steps]


def _prefetch_short_rows(nest: Nest, moving: set[Var], program: Program, writer: Writer) -> None:
    """The processor sees no stream in the short rows of a tile, so each store would wait for its line."""
    effect, column = nest.effects[0], nest.axes[-1]
    is_dense = effect.kind == "write" and pattern(effect.memory, effect.offset, column) is Pattern.DENSE
    is_short = len(nest.axes) > 1 and extent(column) * effect.memory.dtype.itemsize < LONG_ROW_BYTES
    moves = moving & effect.offset.variables and not effect.offset.memories
    is_fetched = any(hint.memory is effect.memory for hint in nest.prefetches)
    if effect.memory.origins and is_dense and is_short and moves and not (nest.transposing or is_fetched):
        ahead = (1 + _is_brief(effect.memory, nest)) * _hop(effect.offset, nest, program, writer)
        hint = Hint(effect.memory, effect.offset + ahead, apply("bitwise_not", effect.streaming))
        nest.prefetches = [*nest.prefetches, hint]


def _prefetch_gathered_rows(read: Read, nest: Nest, writer: Writer) -> None:
    """Rows that data picks are all asked for first, so that their trips to memory overlap."""
    *rows, column = nest.axes
    rows = [axis for axis in rows if axis in read.variables]
    row_bytes = extent(column) * read.dtype.itemsize
    if (
        len(rows) != 1
        or row_bytes > LONG_ROW_BYTES
        or pattern(read.memory, read.offset, column) is not Pattern.DENSE
    ):
        return
    span = own_range(nest, rows[0], set(nest.axes) - set(rows))[0]
    # Finding a row reads memory, which the nest's own conditions guard.
    guard = every(c for c in shared_conditions(nest) if c.variables.isdisjoint(nest.axes))
    stop = apply("minimum", span.stop, span.start + _BRIEF_BYTES * 4 // row_bytes)
    with writer.when(guard), writer.steps(span.start, stop) as row:
        prefetch_row(writer, read.memory, substitute(read.offset, {rows[0]: row, column: Const(0)}), column)


def _prefetch_resampled(read: Read, nest: Nest, program: Program, writer: Writer) -> None:
    """Places that a tile computes, as a warp does, tend to move together. One lane speaks for its vector."""
    # The first place is found even where it is masked out, so that must be safe whatever scratch holds.
    is_computed = all(
        each.memory.count and not (each.memory.in_registers or each.offset.memories)
        for each in reads([read.offset])
    )
    is_plane = len(read.offset.variables.intersection(nest.axes)) > 1
    if is_computed and is_plane and pattern(read.memory, read.offset, nest.axes[-1]) is Pattern.GATHERED:
        hint = Hint(read.memory, read.offset + _hop(read.offset, nest, program, writer))
        nest.prefetches = [*nest.prefetches, hint]


def prefetch_row(writer: Writer, memory: Memory, start: Expr, column: Var) -> None:
    first, row_bytes = writer.let(start), extent(column) * memory.dtype.itemsize
    # An `Address` would count as a use of the array, and so forbid private sums.
    assert memory.address is not None
    for line in range(0, row_bytes + LINE_BYTES - 1, LINE_BYTES):
        writer.call(Prefetch(), [memory.address + first * memory.step + min(line, row_bytes - 1)])


def _prefetch_long_rows(nest: Nest, before: list[Statement]) -> None:
    """In a loop no store is deferred, so the heaviest of the earlier passes fetches its lines."""
    effect, column = nest.effects[0], nest.axes[-1]
    if (
        not can_stream(effect, column)
        or effect.offset.memories
        or any(h.memory is effect.memory for h in nest.prefetches)
    ):
        return
    hosts = [each for each in before[-_REACH:] if isinstance(each, Nest) and each.axes == nest.axes]
    if host := max(hosts, key=lambda each: arithmetic(e.value for e in each.effects), default=None):
        place = next(place for place, each in enumerate(before) if each is host)
        rest = before[place:]
        before[place:] = [*take_steady(rest, set()), *rest]
        later = {each.variable for each in rest if isinstance(each, Let)}
        if later.isdisjoint(effect.offset.variables | effect.streaming.variables):
            hint = Hint(effect.memory, effect.offset, apply("bitwise_not", effect.streaming))
            host.prefetches = [*host.prefetches, hint]


def _prefetch(
    read: Read, nests: Sequence[Nest], taps: Sequence[Var], program: Program, writer: Writer
) -> None:
    """Finds the nests to prefetch for a read of the first one."""
    reader = nests[0]
    offset = _in_writing_order(read.offset, reader) if reader.transposing else read.offset
    able = [
        nest
        for nest in nests
        if set(nest.axes) == set(reader.axes)
        and not nest.transposing
        and pattern(read.memory, offset, nest.axes[-1]) is Pattern.DENSE
    ]
    if not able:
        return
    hint = _own_hint(read, reader) if len(able) == 1 and able[0] is reader else None
    if not hint:
        hop = _hop(read.offset, reader, program, writer, taps)
        hint = Hint(read.memory, offset + (1 + _is_brief(read.memory, reader)) * hop)
    # A prefetch is dropped if too many are under way, so every pass asks again.
    for host in able if hint.condition.constant is not False else ():
        host.prefetches = [*host.prefetches, hint]


def _own_hint(read: Read, nest: Nest) -> Hint | None:
    """How the only pass over a large tile runs ahead of itself."""
    *rows, column = (axis for axis in nest.axes if axis in read.variables)
    row_bytes, effect = extent(column) * read.dtype.itemsize, nest.effects[0]
    if not rows:
        # The processor keeps up with a mere copy by itself.
        is_copy = effect.kind == "write" and arithmetic([effect.value]) <= _COPY_WORK
        ahead = _AHEAD_BYTES // read.dtype.itemsize
        return Hint(read.memory, read.offset + ahead, FALSE if is_copy else TRUE)
    row = rows[-1]
    size = extent(row) * row_bytes
    if extent(row) >= 4 * _ROWS_AHEAD and size > _NEAR_BYTES and _ROWS_AHEAD * row_bytes <= _MAX_AHEAD_BYTES:
        return Hint(read.memory, substitute(read.offset, {row: row + _ROWS_AHEAD}))
    if row_bytes >= LONG_ROW_BYTES and size > _MAX_AHEAD_BYTES:
        # It also follows long rows, but not beside stores that bypass the caches.
        return Hint(read.memory, substitute(read.offset, {row: row + 1}), effect.streaming)
    return None


def prefetch_output(effect: Update, host: Nest, program: Program, writer: Writer) -> None:
    """Has a nest fetch the lines that a later store needs, unless that store bypasses the caches."""
    hop = _hop(effect.offset, host, program, writer) if _is_brief(effect.memory, host) else 0
    hint = Hint(effect.memory, effect.offset + hop, apply("bitwise_not", effect.streaming))
    host.prefetches = [*host.prefetches, hint]


def _in_writing_order(offset: Expr, reader: Nest) -> Expr:
    """The offsets of a tile in their own order, as a pass over the tile's transpose counts them."""
    row, column = reader.axes[-2:]
    pieces, spare = divmod(extent(row), extent(column))
    return (
        offset
        if spare
        else substitute(offset, {column: row // pieces, row: row % pieces * extent(column) + column})
    )


def _is_brief(memory: Memory, nest: Nest) -> bool:
    return math.prod(map(extent, nest.axes)) * memory.dtype.itemsize <= _BRIEF_BYTES


def _hop(offset: Expr, nest: Nest, program: Program, writer: Writer, taps: Sequence[Var] = ()) -> Expr:
    """How far the tile has moved since the last time, not counting the turns of some loops."""

    def swapped(new: Callable[[Expr], Expr]) -> tuple[Expr, Expr]:
        cell = writer.register(int64)
        program.setup.append(Nest((), [Update("write", cell, Const(0), Const(0))]))
        old = writer.let(Read(cell, Const(0)))
        writer.write(cell, (), value := writer.let(new(old)))
        return old, value

    last, corner = swapped(lambda _: substitute(offset, dict.fromkeys([*nest.axes, *taps], Const(0))))
    hop = writer.let(corner - last)
    return swapped(lambda old: where(apply("equal", hop, 0), old, hop))[1] if taps else hop

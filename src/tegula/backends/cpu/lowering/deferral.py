"""Overlaps a block's last pass, which waits for memory, with the next block's longest, which computes.

The unmasked part of the last pass is left undone, and rides along in the next block's loop. If that loop
turns out too short, the part is done just before it. A thread's last block leaves nothing undone.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

from tegula.backends.cpu.costs import LONG_ROW_BYTES, SMALL_TILE, Pattern, arithmetic, pattern
from tegula.backends.cpu.loops import (
    Address,
    Let,
    Memory,
    Nest,
    Program,
    Read,
    Statement,
    Update,
    extent,
    read_by,
    reads,
    within,
    written_by,
)
from tegula.backends.cpu.lowering.indices import inside
from tegula.backends.cpu.lowering.invariants import take_steady
from tegula.backends.cpu.lowering.prefetch import prefetch_output
from tegula.backends.cpu.lowering.writer import Writer, stored_tile
from tegula.backends.cpu.ranges import assuming, likely_conditions, own_range, rewritten
from tegula.backends.cpu.target import LINE_BYTES
from tegula.backends.cpu.widths import vector_widths
from tegula.ir.index import FALSE, Const, Expr, Var, apply, as_expr, every, substitute, throughout, where
from tegula.ir.index.runs import run_quotients

# A lighter loop has no idle time to fill.
_LEAST_HOST_WORK = 8
_LEAST_ROW_BYTES = 2 * LINE_BYTES


def defer_last_pass(program: Program, writer: Writer) -> None:
    body = program.body
    if not body or not isinstance(last := body[-1], Nest) or not _can_wait(last, program):
        return
    if extent(last.axes[-1]) * last.effects[0].memory.dtype.itemsize < _LEAST_ROW_BYTES:
        return
    hosts = [each for each in body[:-1] if isinstance(each, Nest) and _can_host(each, last)]
    if host := max(reversed(hosts), key=_work, default=None):
        body[:0] = take_steady(body, set())
        place = next(place for place, each in enumerate(body) if each is host)
        spoilt = _spoilt(last, body[:place], host)
        if all(memory.count <= SMALL_TILE for memory in spoilt):
            _Deferral(program, writer, host, last).rewrite(place, spoilt)


def _variables_of(statements: Iterable[Statement]) -> set[Var]:
    return {each.variable for each in statements if isinstance(each, Let)}


def _work(nest: Nest) -> int:
    return arithmetic(effect.value for effect in nest.effects)


def _is_plain(nest: Nest) -> bool:
    """Whether it has an interior that is one box, which one loop for each axis covers."""
    corner = dict.fromkeys(nest.axes, (Const(0), Const(0)))
    return (
        bool(nest.axes)
        and not (nest.ordered or nest.transposing or run_quotients(nest.inputs, nest.axes[-1]))
        and all(not c.memories and throughout(c, corner) is not None for c in likely_conditions(nest))
    )


def _can_wait(last: Nest, program: Program) -> bool:
    """No other block may use its elements, so only an atomic could show the delay."""
    effect, *others = last.effects
    if any(isinstance(each, Nest) and each.effects[0].kind == "atomic" for each in within(program.body)):
        return False
    return (
        not others
        and effect.kind == "write"
        and _is_plain(last)
        and pattern(effect.memory, effect.offset, last.axes[-1]) is Pattern.DENSE
        and not any(read.offset.memories for read in reads(last.inputs))
        and not effect.offset.memories
        and effect.memory.address in program.parameters
        and all(memory.count or memory.address in program.parameters for memory in read_by(last))
    )


def _can_host(nest: Nest, last: Nest) -> bool:
    """A sum's vectors start at the row's start, wherever that lies in memory."""
    sums = (e for e in nest.effects if e.kind == "accumulate" and last.axes[-1] not in e.offset.variables)
    return nest.axes == last.axes and any(sums) and _work(nest) >= _LEAST_HOST_WORK and _is_plain(nest)


def _spoilt(last: Nest, before: list[Statement], host: Nest) -> list[Memory]:
    """The scratch that the next block changes before the rider has read it."""
    changed = {memory for each in within(before) for memory in written_by(each)}
    # A routine may write what it has the address of.
    changed |= {
        memory for each in within(before) if not isinstance(each, Nest | Let) for memory in read_by(each)
    }
    for read in reads(last.inputs):
        in_step = pattern(read.memory, read.offset, last.axes[-1]) is Pattern.DENSE
        for effect in host.effects:
            if effect.memory is read.memory and not (in_step and effect.offset is read.offset):
                changed.add(read.memory)
    return sorted((memory for memory in read_by(last) & changed if memory.count), key=attrgetter("name"))


class _Deferral:
    def __init__(self, program: Program, writer: Writer, host: Nest, last: Nest) -> None:
        self.program, self.writer, self.host, self.last = program, writer, host, last
        self.column = last.axes[-1]
        self.before_host: list[Statement] = []

    def rewrite(self, place: int, spoilt: Sequence[Memory]) -> None:
        writer, body, store = self.writer, self.program.body, self.last.effects[0]
        writer.source = None
        # A store that waited for its line would hold up the host's own stores.
        if _variables_of(body[place:]).isdisjoint(store.offset.variables | store.streaming.variables):
            with writer.into(self.before_host):
                prefetch_output(store, self.host, self.program, writer)
        body.pop()
        with writer.into(body):
            undone, stops = self._leave(spoilt)
        with writer.into(self.before_host):
            self._take_up(undone, stops)
        body[place:place] = self.before_host
        # What the rider reads must last from one block into the next.
        kept = sorted((each for each in undone.value.memories if each.count > 1), key=attrgetter("name"))
        for end in 0, len(body) + len(kept):
            body[end:end] = [Let(writer.variable("kept"), Address(memory)) for memory in kept]

    def _leave(self, spoilt: Sequence[Memory]) -> tuple[Update, list[Expr]]:
        """Gives the undone part and its extents, as the next block sees them."""
        shift, stops = self._split()
        nest = assuming(self.last, likely_conditions(self.last))
        nest = rewritten(nest, {self.column: self.column + shift})
        undone = rewritten(nest, self._copies(nest, spoilt)).effects[0]
        saved = partial(substitute, replacements=self._saved([*undone.inputs, undone.streaming, *stops]))
        undone = undone.mapped(saved)._replace(streaming=saved(undone.streaming), source=None)
        return undone, list(map(saved, stops))

    def _take_up(self, undone: Update, stops: Sequence[Expr]) -> None:
        writer, axes = self.writer, self.last.axes

        def cut_to(count: Expr) -> Update:
            box = zip(axes, [*stops[:-1], count])
            return undone._replace(mask=every(inside(axis, Const(0), stop) for axis, stop in box))

        rides = writer.let(self._holds(self.host, Const(0), stops))
        with writer.when(apply("bitwise_not", rides)):
            writer.body.append(Nest(axes, [cut_to(stops[-1])]))
        self.host.rider = cut_to(writer.let(where(rides, stops[-1], 0)))

    def _holds(self, nest: Nest, shift: Expr, stops: Sequence[Expr]) -> Expr:
        """Whether a box is in a nest's interior."""
        box = {axis: (as_expr(0), stop - 1) for axis, stop in zip(nest.axes, stops)}
        box[self.column] = shift, shift + stops[-1] - 1
        return every(throughout(condition, box) or FALSE for condition in likely_conditions(nest))

    def _split(self) -> tuple[Expr, list[Expr]]:
        """Writes what must be done now. Gives the first column and the extents of the rest."""
        writer, last, column = self.writer, self.last, self.column
        effect, step = last.effects[0], vector_widths(self.host, writer.target)[-1]
        is_long = len(last.axes) == 1 and extent(column) * effect.memory.dtype.itemsize >= LONG_ROW_BYTES
        shift = self._head() if is_long else Const(0)
        *rows, end = (own_range(last, axis, set(last.axes) - {axis})[0].stop for axis in last.axes)
        count = writer.let(apply("maximum", end - shift, 0) // step * step)
        can_wait = self._holds(last, shift, [*rows, count]) & self.program.has_next_block
        count = writer.let(where(can_wait, count, 0), (0, extent(column)))
        with writer.when(shift + count < end):
            rest = effect._replace(mask=effect.mask & (column >= shift + count))
            writer.body.append(replace(last, effects=[rest]))
        return shift, [*map(writer.let, rows), count]

    def _head(self) -> Expr:
        """Writes the elements before the first whole cache line, and gives their number."""
        store, writer = self.last.effects[0], self.writer
        size, first = store.memory.dtype.itemsize, substitute(store.offset, {self.column: Const(0)})
        head = Var(self.column.name, bounds=(0, LINE_BYTES // size - 1))
        count = writer.let(
            (-(Address(store.memory) + first * store.memory.step) & LINE_BYTES - 1) // size, head.bounds
        )
        store = rewritten(self.last, {self.column: head}).effects[0]
        writer.nest([head], store._replace(mask=store.mask & (head < count), streaming=FALSE))
        return count

    def _copies(self, nest: Nest, spoilt: Sequence[Memory]) -> dict[Expr, Expr]:
        copies = {}
        for memory in spoilt:
            shape = (memory.count,)
            copies[memory] = self.writer.scratch(memory.dtype, shape, "a copy for the store, which waits")
            self.writer.write(copies[memory], shape, stored_tile(memory, shape))
        return {r: Read(copies[r.memory], *r.args) for r in reads(nest.inputs) if r.memory in copies}

    def _saved(self, exprs: Sequence[Expr]) -> dict[Expr, Expr]:
        """For each scalar that changes from block to block, its value in the last one."""
        writer = self.writer
        saved: dict[Expr, Expr] = {}
        moving = _variables_of(self.program.body) | set(self.program.block_index)
        used = {variable for expr in exprs for variable in expr.variables}
        for variable in sorted(used & moving, key=attrgetter("name")):
            cell = writer.register(variable.dtype)
            with writer.into(self.program.setup):
                writer.write(cell, (), Const(0, variable.dtype))
            before = writer.write(cell, (), variable)
            with writer.into(self.before_host):
                saved[variable] = writer.let(before, (min(variable.bounds[0], 0), max(variable.bounds[1], 0)))
        return saved

"""Turns atomics into plain updates, where a kernel does nothing with an array but combine values into it.

A small array gets a private copy. A large one is updated in place: long rows each under the locks of
their bytes, and short rows or scattered elements a tile at a time under the array's lock. The choice between
small and large is made at run time, and one nest serves both.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from tegula.backends.cpu.atomic_routines import Locking
from tegula.backends.cpu.loops import (
    Address,
    Guard,
    Hint,
    Memory,
    Nest,
    Program,
    Read,
    Statement,
    Update,
    all_bodies,
    extent,
    read_by,
    used_by,
)
from tegula.backends.cpu.lowering.atomics import LEAST_BATCH, row_axis
from tegula.backends.cpu.lowering.private_copies import REPLICAS, PrivateCopy, Reach, state_word
from tegula.backends.cpu.lowering.scattered import grouped_axis, spans_of, write_in_groups
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.ranges import ValueRange, assuming, own_range, rewritten, shared_conditions
from tegula.ir.index import FALSE, TRUE, Const, Expr, Var, apply, as_expr, every, substitute
from tegula.ir.nodes import Function
from tegula.ir.types import int64

_COMMUTING = "add", "maximum", "minimum"
_SHORT_ROW_BYTES = 128
"""Fetching a lock from another core takes longer than several such rows."""
_ROWS_AHEAD = 8
_MERGED_AT_ONCE = 4096


def share_sums(program: Program, writer: Writer, function: Function) -> None:
    users: dict[Hashable, list[Statement]] = defaultdict(list)
    for statement in (each for body in all_bodies(program.setup + program.body) for each in body):
        for memory in used_by(statement):
            for origin in memory.origins:
                users[origin].append(statement)
    sums: dict[int, _SharedSum] = {}
    for place, parameter in enumerate(function.parameters):
        nests = [each for each in users[parameter] if isinstance(each, Nest)]
        if nests and len(nests) == len(users[parameter]) and _only_combine(nests, program.parameters[place]):
            shared = _SharedSum(program, writer, nests, Reach.of_parameter(program, function, place))
            sums |= dict.fromkeys(map(id, nests), shared)
    for body in all_bodies(program.body) if sums else ():
        statements, body[:] = list(body), []
        with writer.into(body):
            for statement in statements:
                if isinstance(statement, Nest) and id(statement) in sums:
                    sums[id(statement)].update(statement)
                else:
                    body.append(statement)


def _only_combine(nests: Sequence[Nest], address: Expr) -> bool:
    """Whether nothing can tell in what order, or when, the nests update the array at an address."""
    combine = nests[0].effects[0].combine
    return combine in _COMMUTING and all(
        (effect.kind, effect.combine, effect.order, effect.result) == ("atomic", combine, "relaxed", None)
        and effect.memory.address is address
        and len(nest.effects) == 1
        and not any(map(effect.memory.overlaps, read_by(nest)))
        for nest in nests
        for effect in nest.effects
    )


def _guard_of(nests: Sequence[Nest]) -> Guard:
    """All updates of an array must take the same locks, so the largest tile decides."""
    largest = max(nests, key=lambda nest: math.prod(map(extent, nest.axes)))
    is_batch = math.prod(map(extent, largest.axes)) >= LEAST_BATCH
    if column := row_axis(largest):
        is_short = extent(column) * largest.effects[0].memory.dtype.itemsize <= _SHORT_ROW_BYTES
        return "batch" if is_batch and is_short and len(largest.axes) > 1 else "rows"
    return "batch" if is_batch else "copy"


def _in_vectors(effect: Update) -> Update:
    """For elements of one row, which differ."""
    old = Read(effect.memory, effect.offset, effect.mask)
    return effect._replace(kind="write", value=apply(effect.combine, old, effect.value))


class _SharedSum:
    """Writes the updates of one array."""

    def __init__(self, program: Program, writer: Writer, nests: Sequence[Nest], reach: Reach | None) -> None:
        effect = nests[0].effects[0]
        self._writer, self._array = writer, effect.memory
        self._guard = _guard_of(nests)
        self._copy: PrivateCopy | None = None
        # A 16-bit sum could overflow on its own, where the array's element would have kept it in range.
        if reach and not (effect.memory.dtype.is_narrow_float and effect.combine == "add"):
            replicas = REPLICAS if self._guard == "batch" and any(map(grouped_axis, nests)) else 1
            setup: list[Statement] = []
            writer.source = effect.source
            with writer.into(setup):
                self._copy = PrivateCopy(
                    program, writer, effect.memory, effect.combine, reach, replicas, self._guard != "copy"
                )
            # A failing check goes to the ending, which needs these.
            program.setup[:0] = setup
            with writer.into(program.ending), writer.when(self._copy.is_used):
                self._merge(self._copy)

    def _merge(self, copy: PrivateCopy) -> None:
        writer, size = self._writer, self._array.step
        if self._guard != "rows":
            with self._array_locked(copy.is_tiny if self._guard == "batch" else TRUE, FALSE) as is_alone:
                copy.merge(Const(0), copy.count, is_alone)
            return
        with writer.steps(0, copy.count, _MERGED_AT_ONCE) as first:
            count = writer.let(apply("minimum", copy.count - first, _MERGED_AT_ONCE))
            with self._bytes_locked(copy.is_tiny, copy.lowest + first * size, count * size):
                copy.merge(first, count, apply("bitwise_not", copy.is_tiny))

    @contextmanager
    def _bytes_locked(self, needs_no_lock: Expr, address: Expr, size: Expr) -> Iterator[None]:
        writer, needs_lock = self._writer, apply("bitwise_not", needs_no_lock)
        with writer.when(needs_lock):
            writer.call(Locking.TAKE_BYTES, [address, size])
        yield
        with writer.when(needs_lock):
            writer.call(Locking.RELEASE_BYTES, [address, size])

    @contextmanager
    def _array_locked(self, needs_no_lock: Expr, otherwise: Expr) -> Iterator[Expr]:
        """Gives whether the thread has the array to itself; or `otherwise`, where it needs no lock."""
        if needs_no_lock.constant:
            yield otherwise
            return
        writer, array, needs_lock = self._writer, self._array.address, apply("bitwise_not", needs_no_lock)
        assert array is not None
        answer = state_word(writer)
        writer.write(answer, (), apply("convert", otherwise, dtype=int64))
        with writer.when(needs_lock):
            writer.call(Locking.ENTER_ARRAY, [array, Address(answer)])
        is_alone = writer.let(Read(answer, Const(0)))
        yield is_alone > 0
        with writer.when(needs_lock):
            writer.call(Locking.LEAVE_ARRAY, [array, is_alone])

    def _target(self, is_private: Expr, replica: int = 0) -> Memory:
        if not self._copy:
            return self._array
        return replace(self._array, address=self._writer.let(self._copy.address(is_private, replica)))

    def update(self, nest: Nest) -> None:
        writer = self._writer
        writer.source = nest.effects[0].source
        is_private: Expr = FALSE
        if self._copy:
            sides = [apply("maximum", stop - start, 0) for start, stop in spans_of(nest).values()]
            is_private = self._copy.is_used_for(sides)
        if self._guard == "rows":
            self._rows(nest, is_private)
            return
        with self._array_locked(is_private if self._guard == "batch" else TRUE, is_private) as is_alone:
            with writer.when(is_alone):
                self._whole(nest, is_private)
            with writer.when(apply("bitwise_not", is_alone)):
                writer.body.append(replace(nest, prefetches=()))

    def _whole(self, nest: Nest, is_private: Expr) -> None:
        writer, target = self._writer, self._target(is_private)
        effect = nest.effects[0]._replace(memory=target, guard=self._guard)
        # A prefetch for each element would cost as much as its update.
        elements = replace(nest, effects=[effect], prefetches=(), is_scalar=True)
        if column := row_axis(nest):
            axes = *(axis for axis in nest.axes if axis is not column), column
            hints = list(nest.prefetches)
            for row in axes[-2:-1]:
                stop = writer.let(spans_of(nest)[row].stop)
                hints += _later_row(nest, is_private, row, row, stop)
            writer.body.append(replace(nest, axes=axes, effects=[_in_vectors(effect)], prefetches=hints))
        elif grouped := grouped_axis(nest):
            others = (self._target(is_private, replica) for replica in range(1, REPLICAS))
            write_in_groups(writer, elements, grouped, [target, *others])
        else:
            writer.body.append(elements)

    def _rows(self, nest: Nest, is_private: Expr) -> None:
        """A tile that has no dense rows goes as rows of one element."""
        writer, column, target = self._writer, row_axis(nest), self._target(is_private)
        axes = (column,) if column else ()
        hints: list[Hint] = []
        with ExitStack() as loops:
            waiting = [axis for axis in nest.axes if axis is not column]
            while waiting:
                axis = waiting.pop(0)
                span, facts = own_range(nest, axis, [*waiting, *axes])
                start, stop = (writer.let(end, (0, extent(axis))) for end in _within(span, axis))
                nest, row = assuming(nest, facts), loops.enter_context(writer.steps(start, stop))
                if column and not waiting:
                    hints = _later_row(nest, is_private, axis, row, stop)
                nest = rewritten(nest, {axis: row})
            settled = _of_whole_row(nest, axes)
            loops.enter_context(writer.when(every(settled)))
            nest = assuming(nest, settled)
            [effect] = nest.effects
            origin = writer.let(substitute(effect.offset, dict.fromkeys(axes, Const(0))))
            offset = origin + column * (target.dtype.itemsize // target.step) if column else origin
            first, last = _within(own_range(nest, column, ())[0], column) if column else map(as_expr, (0, 1))
            assert target.address is not None
            address = target.address + origin * target.step + first * target.dtype.itemsize
            write = _in_vectors(effect._replace(memory=target, offset=offset, guard="rows"))
            with self._bytes_locked(is_private, address, (last - first) * target.dtype.itemsize):
                writer.body.append(Nest(axes, [write], prefetches=[*nest.prefetches, *hints]))


def _later_row(nest: Nest, is_private: Expr, axis: Var, row: Expr, stop: Expr) -> list[Hint]:
    """Rows that data places are seldom in the cache, and the processor cannot guess them."""
    [effect] = nest.effects
    if axis not in effect.offset.variables or not effect.offset.memories:
        return []
    column = [each for each in [row_axis(nest)] if each]
    # The loop's own range vouches for the conditions that bound it.
    solved = assuming(nest, own_range(nest, axis, set(nest.axes) - {axis})[1])
    later = rewritten(solved, {axis: apply("minimum", row + _ROWS_AHEAD, stop - 1)})
    is_wanted = every([apply("bitwise_not", is_private), *_of_whole_row(later, column)])
    return [Hint(effect.memory, later.effects[0].offset, is_wanted)]


def _of_whole_row(nest: Nest, axes: Sequence[Var]) -> list[Expr]:
    return [each for each in shared_conditions(nest) if each.variables.isdisjoint(axes)]


def _within(span: ValueRange, axis: Var) -> ValueRange:
    return ValueRange(apply("minimum", span.start, extent(axis)), apply("maximum", span.stop, 0))

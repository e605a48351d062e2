"""Blocks a large tile for the cache: passes that need only the same rows of each other go strip by strip."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tegula.backends.cpu.loops import (
    Address,
    Let,
    Memory,
    Nest,
    Program,
    Read,
    Statement,
    all_bodies,
    extent,
    inputs_of,
    is_check,
    mentions_in,
    places_of,
    reads,
    used_by,
    written_by,
)
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.ranges import ValueRange, own_range, rewritten
from tegula.ir.index import TRUE, Const, Expr, Var, slope, substitute, walk

_LONGEST_RUN = 32


def cut_into_strips(program: Program, writer: Writer) -> None:
    users = mentions_in(program.body)
    for body in all_bodies(program.body):
        statements, body[:] = list(body), []
        run = _Run()
        with writer.into(body):
            for statement in statements:
                if not run.takes(statement):
                    run.write(users, writer)
                    if not (run := _Run()).takes(statement):
                        body.append(statement)
            run.write(users, writer)


def _is_in_own_row(memory: Memory, offset: Expr, row: Var) -> bool:
    length, spare = divmod(memory.count, extent(row))
    if spare or slope(offset, row) is not Const(length) or not length:
        return False
    low, high = (offset - length * row).bounds
    return low >= 0 and high < length


class _Run:
    """Neighbouring nests with as many rows, and the scalar statements among them, which can all go first."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.nests: list[Nest] = []
        self.written: set[Memory] = set()
        self.across: set[Memory] = set()
        """What some nest reaches outside its own row."""

    def takes(self, statement: Statement) -> bool:
        if isinstance(statement, Nest):
            is_taken = self._takes_nest(statement)
        else:
            inner = [each for body in all_bodies([statement]) for each in body]
            needed = {memory for each in inner for expr in inputs_of(each) for memory in expr.memories}
            # A check must not come before a store that it followed.
            may_rise = isinstance(statement, Let) or (
                is_check(statement) and all(m.count for m in self.written)
            )
            is_taken = may_rise and not any(a.overlaps(b) for a in needed for b in self.written)
        if is_taken:
            self.statements.append(statement)
        return is_taken

    def _takes_nest(self, nest: Nest) -> bool:
        is_by_rows = not nest.ordered or (nest.effects[0].kind == "scan" and len(nest.axes) > 1)
        if not nest.axes or not is_by_rows or len(self.nests) == _LONGEST_RUN:
            return False
        row, changed = nest.axes[0], written_by(nest)
        if self.nests and extent(row) != extent(self.nests[0].axes[0]):
            return False
        across = {memory for memory, offset in places_of(nest) if not _is_in_own_row(memory, offset, row)}
        across |= {n.memory for n in walk(nest.inputs, lambda n: n.memories) if isinstance(n, Address)}
        used = {memory for each in self.nests for memory in used_by(each)}
        meetings = [
            (across, self.written),
            (changed, self.across),
            (used_by(nest), self.across & self.written),
        ]
        meetings.append((across & changed, used))
        if any(a.overlaps(b) for some, others in meetings for a in some for b in others):
            return False
        if any(effect.kind == "accumulate" and effect.memory in across for effect in nest.effects):
            return False
        self.nests.append(nest)
        self.written |= changed
        self.across |= across
        return True

    def _shared_bytes(self) -> int:
        """Those that one nest leaves in the cache for a later one."""
        sizes: dict[Memory, list[int]] = defaultdict(list)
        for nest in self.nests:
            for memory, offset in dict(places_of(nest)).items():
                if nest.axes[0] in offset.variables:
                    spanned = (extent(axis) for axis in nest.axes if axis in offset.variables)
                    sizes[memory].append((memory.count or math.prod(spanned)) * memory.dtype.itemsize)
        return sum(max(each) for each in sizes.values() if len(each) > 1)

    def write(self, users: Counter[Memory], writer: Writer) -> None:
        room, size = writer.target.near_caches[0], self._shared_bytes() if len(self.nests) > 1 else 0
        if size < room * 3 // 4:
            writer.body += self.statements
            return
        rows = extent(self.nests[0].axes[0])
        height = 1 << max(rows * room // (3 * size), 1).bit_length() - 1
        inside = mentions_in(self.nests)
        local = (memory for memory in self.written - self.across if inside[memory] == users[memory])
        strips = {memory: memory.count // rows for memory in local}
        for memory, length in strips.items():
            memory.count, memory.shape = length * height, ()
        writer.body += [each for each in self.statements if not isinstance(each, Nest)]
        spans = (own_range(nest, nest.axes[0], nest.axes[1:])[0] for nest in self.nests)
        stop = reduce(ValueRange.hull, spans).stop
        with writer.steps(0, rows if stop.memories else writer.let(stop), height) as first:
            writer.body += [_strip(nest, first, height, strips) for nest in self.nests]


def _strip(nest: Nest, first: Expr, height: int, strips: dict[Memory, int]) -> Nest:
    """Some rows of a nest. `strips` gives the length of a row in the scratch that holds only those."""
    row, *inner = nest.axes
    own: Sequence[Var] = [Var(row.name, bounds=(0, height - 1))] * (height > 1)
    position = own[0] if own else Const(0)
    moved: dict[Expr, Expr] = {row: first + position}

    for read in sorted(reads(nest.inputs), key=lambda read: read.depth):
        if read.memory in strips:
            offset, *rest = (substitute(arg, moved) for arg in read.args)
            moved[read] = Read(read.memory, offset - strips[read.memory] * first, *rest)
    effects = []
    for each in rewritten(nest, moved).effects:
        is_inside = first + position < extent(row) if extent(row) % height else TRUE
        effects.append(
            each._replace(offset=each.offset - strips.get(each.memory, 0) * first, mask=each.mask & is_inside)
        )
    return replace(nest, axes=(*own, *inner), effects=effects)

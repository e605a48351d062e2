"""Keeps the tiles that a loop carries out of scratch, where every turn would be a pass over them.

Such a loop has no effect but its faults and its results. So it first runs for its scalars alone, which makes
every check in order and finds out whether any turn meets an edge. The tiles then go a strip at a time.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

from tegula.backends.cpu.loops import (
    For,
    If,
    Let,
    Memory,
    Nest,
    Program,
    Read,
    Statement,
    Update,
    all_bodies,
    bodies_of,
    extent,
    mentions_in,
    reads,
    used_by,
    within,
)
from tegula.backends.cpu.lowering.borders import all_interior
from tegula.backends.cpu.lowering.carried.halos import Halos
from tegula.backends.cpu.lowering.carried.strips import Strips
from tegula.backends.cpu.lowering.carried.swaps import swap_in_place
from tegula.backends.cpu.lowering.carried.tile_loops import Pass, TileLoop
from tegula.backends.cpu.lowering.carried.wanted import only_wanted, wanted_lengths
from tegula.backends.cpu.lowering.carried.windows import separated
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.ranges import assuming, likely_conditions
from tegula.backends.cpu.target import LINE_BYTES
from tegula.ir.index import FALSE, TRUE, Apply, Const, Expr, Var, apply, every, slope, throughout, walk
from tegula.ir.types import bool_

# The processor follows this many rows of an array by itself, when a strip takes a little of each.
_MOST_STREAMS = 16
_LEAST_TURNS = 3

_Code = Callable[[], list[Statement]]


def keep_in_registers(program: Program, writer: Writer) -> None:
    mentions = mentions_in(program.body)
    for body in all_bodies(program.body):
        swap_in_place(body, mentions)
    mentions, everything = mentions_in(program.body), list(within(program.body))

    def visit(body: list[Statement]) -> None:
        statements, body[:] = list(body), []
        for statement in statements:
            if isinstance(statement, For) and (loop := TileLoop(statement)).is_elementwise():
                own = set(map(id, loop.statements))
                wanted = wanted_lengths(loop, [each for each in everything if id(each) not in own], program)
                if (nested := loop.unflattened(writer)) and (other := TileLoop(nested)).is_elementwise():
                    loop = other
                with writer.into(body):
                    if _Rewriting(loop, mentions, wanted, writer).write():
                        continue
            for inner in bodies_of(statement):
                visit(inner)
            body.append(statement)

    visit(program.body)


class _Rewriting:
    def __init__(
        self, loop: TileLoop, mentions: Counter[Memory], wanted: dict[Var, Expr], writer: Writer
    ) -> None:
        self.loop, self.writer, self.wanted = loop, writer, wanted
        self.covered = {axis: writer.variable("s", bounds=(1, extent(axis))) for axis in wanted}
        """How far the strips go along each axis that is not wanted whole."""
        own = mentions_in([loop.loop])
        self.carried = sorted((m for m in loop.tiles if mentions[m] > own[m]), key=attrgetter("name"))
        self.halos = Halos(loop, wanted, writer)
        self.spent_turn: Var | None = None
        """That of a loop whose work the copies do."""
        self.tests: list[Expr] = []
        """What must hold for the strips to run."""
        self.turn_tests: dict[int, Expr] = {}
        """Likewise, in each turn of a pass."""

    def write(self) -> bool:
        loop, writer, halos, kept = self.loop, self.writer, self.halos, len(self.writer.kept)
        if not self.carried or all(_has_few_turns(each) for each in loop.passes):
            return False
        staged = [halos.reading(each) for each in loop.passes]
        if len(staged) == len(halos.copies) == 1 and (
            two := separated(loop, staged[0], halos.copies[0], writer)
        ):
            halos.copies.append(two.first)
            staged, self.spent_turn = [two.rest], two.turn
        inner = [self._without_edges(*pair) for pair in zip(loop.passes, staged)]
        strips = Strips(inner, self.carried, self.wanted, writer.target)
        far = [self._stays_near(*pair, strips.count) for pair in zip(loop.passes, inner)]
        fits = every([*loop.assumptions, *halos.tests])
        is_inside = every([*self.tests, *far]) if strips.pay() else FALSE
        if FALSE in (*far, fits) or (is_inside is FALSE and not halos.copies):
            del writer.kept[kept:]
            return False
        self._write(staged, strips, fits, is_inside)
        return True

    def _write(self, staged: list[Nest], strips: Strips, fits: Expr, is_inside: Expr) -> None:
        loop, writer, copies = self.loop, self.writer, self.halos.copies
        fills = self._take_fills()
        scalars = sorted(loop.changed - loop.tiles, key=attrgetter("name"))
        before = {memory: writer.let(Read(memory, Const(0))) for memory in scalars}

        def turns(nests: Sequence[Nest], spent: Var | None = self.spent_turn) -> list[Statement]:
            new = {id(each.nest): [nest] for each, nest in zip(loop.passes, nests)}
            body = loop.sliced(lambda nest: new[id(nest)], writer)
            for each in within(body):
                if isinstance(each, For) and each.variable is spent:
                    each.stop = Const(1)
            changed = mentions_in(body)
            return [*(_set(memory, value) for memory, value in before.items() if memory in changed), *body]

        def in_strips(strips: Strips) -> list[Statement]:
            body: list[Statement] = []
            with writer.into(body):
                strips.write(turns, {each.effects[0].memory: each.effects[0].value for each in fills}, writer)
            return body

        def in_passes(nests: Sequence[Nest], spent: Var | None = self.spent_turn) -> list[Statement]:
            # Elements beyond the edges of arrays are the slowest of all.
            return [
                *fills,
                *turns([only_wanted(n, self.wanted) if _has_masks(n) else n for n in nests], spent),
            ]

        writer.body += [Let(length, strips.covered(axis)) for axis, length in self.covered.items()]
        is_inside = self._run_scalars(is_inside)
        # With every tap in a copy, what is left of the edges is selects, which strips can make too.
        has_masks = any(map(_has_masks, staged))
        selecting = (
            Strips(staged, self.carried, self.wanted, writer.target) if copies and not has_masks else None
        )
        original = partial(in_passes, [each.nest for each in loop.passes], None)
        if selecting and is_inside is not FALSE and selecting.pay():
            at_edge = partial(in_strips, selecting)
        elif fits is TRUE or is_inside is FALSE:
            at_edge = partial(in_passes, staged)
        else:
            writer.body += _chosen(fits & is_inside, lambda: [*copies, *in_strips(strips)], original)
            return
        copied = partial(_chosen, is_inside, partial(in_strips, strips), at_edge)
        writer.body += _chosen(fits, lambda: [*copies, *copied()], original)

    def _run_scalars(self, is_inside: Expr) -> Expr:
        """Gives the condition, with those of all the turns."""
        writer, tests = self.writer, {} if is_inside is FALSE else self.turn_tests
        flag = writer.register(bool_)
        so_far = writer.write(flag, (), TRUE) if tests else TRUE
        updates = {place: [_set(flag, so_far & test)] for place, test in tests.items()}
        writer.body += self.loop.sliced(lambda nest: updates.get(id(nest), []), writer, is_first=True)
        return is_inside & writer.let(so_far)

    def _take_fills(self) -> list[Nest]:
        """Removes the nests before the loop that give its tiles a constant."""
        body, waiting, fills = self.writer.body, set(self.carried), []
        for place in reversed(range(len(body))):
            if not waiting or bodies_of(statement := body[place]):
                break
            if isinstance(statement, Nest) and len(statement.effects) == 1:
                effect = statement.effects[0]
                is_whole = (
                    effect.mask is TRUE and math.prod(map(extent, statement.axes)) == effect.memory.count
                )
                is_constant = effect.kind == "write" and effect.value.constant is not None
                if effect.memory in waiting and is_whole and is_constant:
                    fills.append(statement)
                    del body[place]
            waiting -= used_by(statement)
        return fills

    def _without_edges(self, update: Pass, nest: Nest) -> Nest:
        """The nest for a tile that meets no edge. Notes the tests of that."""
        box = {axis: (Const(0), self.covered.get(axis, Const(extent(axis))) - 1) for axis in nest.axes}
        turns = {each.variable: (Const(0), self.loop.plain(each.stop) - 1) for each in update.loops}
        edges = (n for n in walk(nest.inputs) if isinstance(n, Apply) and n.attributes.get("likely"))
        facts: list[Expr] = []
        each_turn: list[Expr] = []
        for axis in nest.axes:
            is_interior, nest = all_interior(nest, axis, seldom_wraps=True)
            if is_interior is not TRUE:
                (self.tests if self.loop.is_steady(is_interior) else each_turn).append(is_interior)
        for condition in dict.fromkeys([*likely_conditions(nest), *edges]):
            test = None if condition.memories else throughout(condition, box)
            if test and test is not FALSE:
                facts.append(condition)
                always = (
                    throughout(test, turns) if all(_is_short(last) for _, last in turns.values()) else None
                )
                if self.loop.is_steady(always or test):
                    self.tests.append(always or test)
                else:
                    each_turn.append(test)
        if each_turn:
            self.turn_tests[id(update.nest)] = every(each_turn)
        return assuming(nest, facts)

    def _stays_near(self, update: Pass, nest: Nest, strips: int) -> Expr:
        """Whether a strip's turns read few enough rows of arrays. If not, an inner loop may do better."""
        loop, turns = self.loop, {each.variable for each in self.loop.statements if isinstance(each, For)}
        if not any(
            variable not in turns or not _is_tap(read, variable, nest.axes)
            for read in reads(nest.inputs)
            if read.memory.origins and not read.variables.isdisjoint(nest.axes)
            for variable in read.offset.variables & loop.defined
        ):
            return TRUE
        if update.depth > 1:
            return FALSE
        return TRUE if strips == 1 else apply("less_equal", loop.loop.stop, _MOST_STREAMS)


def _chosen(condition: Expr, then: _Code, otherwise: _Code) -> list[Statement]:
    if condition.constant is None:
        return [If(condition, then(), otherwise())]
    return then() if condition.constant else otherwise()


def _has_masks(nest: Nest) -> bool:
    return any(not read.mask.constant for read in reads(nest.inputs))


def _is_tap(read: Read, turn: Var, axes: Sequence[Var]) -> bool:
    """Whether a turn moves a read by one row, or within a line."""
    if not (step := slope(read.offset, turn)):
        return False
    is_short = step.constant is not None and abs(step.constant) * read.memory.step < LINE_BYTES
    return is_short or any(slope(read.offset, axis) in (step, -step) for axis in axes)


def _is_short(last: Expr) -> bool:
    """Whether a margin at this turn is as far from wrapping as at any that runs."""
    return max(map(abs, last.bounds)) <= 2**40


def _has_few_turns(update: Pass) -> bool:
    return (
        update.is_regular and math.prod(max(each.stop.bounds[1], 0) for each in update.loops) < _LEAST_TURNS
    )


def _set(scalar: Memory, value: Expr) -> Nest:
    return Nest((), [Update("write", scalar, Const(0), value)])

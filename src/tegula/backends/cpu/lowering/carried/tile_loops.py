"""Loops whose turns only update tiles of scratch, element by element, as some scalars say."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tegula.backends.cpu.costs import arithmetic
from tegula.backends.cpu.loops import (
    For,
    If,
    Let,
    Memory,
    Nest,
    Read,
    Report,
    Statement,
    bodies_of,
    extent,
    inputs_of,
    read_by,
    reads,
    with_inputs,
    within,
    written_by,
)
from tegula.backends.cpu.lowering.writer import Writer
from tegula.ir.index import (
    TRUE,
    Apply,
    Const,
    Expr,
    Sum,
    Var,
    apply,
    every,
    nonnegative,
    slope,
    substitute,
    walk,
)
from tegula.ir.types import int64

_LIGHT_SCALAR = 8
_FAR, _MANY_TURNS = 2**40, 2**30


class Pass(NamedTuple):
    """A nest that updates tiles."""

    nest: Nest
    loops: tuple[For, ...]
    """Those around it that go a fixed number of turns, from 0 up."""
    is_regular: bool
    """It is in no other loop, and what it reads would be as safe to read in each turn of those."""
    depth: int
    """The number of all the loops around it."""


class TileLoop:
    def __init__(self, loop: For) -> None:
        self.loop = loop
        self.statements = list(within([loop]))
        self.defined = {each.variable for each in self.statements if isinstance(each, Let | For)}
        self.changed = {memory for each in self.statements for memory in written_by(each)}
        self.tiles = {memory for memory in self.changed if memory.count != 1}
        self._lets = {
            s.variable: s.value for s in self.statements if isinstance(s, Let) and not s.value.memories
        }
        self._plain: dict[Expr, Expr] = {}
        self._short: dict[Var, Expr] = {}
        """For each turn that is assumed to stay small, a variable with those bounds."""
        self._facts: set[Expr] = set()
        self.assumptions: list[Expr] = []
        """What must hold for the results of `plain` to be right."""
        self.passes: list[Pass] = []

    def is_elementwise(self) -> bool:
        """Whether no scalar depends on the tiles, and no element of them on another."""
        if any(memory.address is not None or not memory.count for memory in self.changed):
            return False
        places: dict[Memory, Expr] = {}
        nests = [each for each in self.statements if self._is_pass(each) and isinstance(each, Nest)]
        for each in self.statements:
            if not (isinstance(each, Let | If | For | Nest) or (isinstance(each, Report) and each.fatal)):
                return False
            if any(memory.address in self.defined for memory in read_by(each)):
                return False
            if not (self._is_pass(each) or self.tiles.isdisjoint(read_by(each))):
                return False
        for nest in nests:
            if nest.axes != nests[0].axes or nest.ordered or nest.is_scalar:
                return False
            for effect in nest.effects:
                is_whole = effect.memory.count == math.prod(map(extent, nest.axes)) > 1
                is_whole &= effect.offset.variables == set(nest.axes) and effect.offset.depth <= 1
                if not (effect.kind == "write" and effect.mask is TRUE and is_whole):
                    return False
                if places.setdefault(effect.memory, effect.offset) is not effect.offset:
                    return False
        if any(places.get(r.memory, r.offset) is not r.offset for nest in nests for r in reads(nest.inputs)):
            return False
        self.passes = list(self._passes(self.loop, (), True, 0))
        return bool(nests)

    def _is_pass(self, statement: Statement) -> bool:
        return not self.tiles.isdisjoint(written_by(statement))

    def _passes(
        self, statement: Statement, loops: tuple[For, ...], is_regular: bool, depth: int
    ) -> Iterator[Pass]:
        if isinstance(statement, Nest) and self._is_pass(statement):
            yield Pass(statement, loops, is_regular, depth)
        if isinstance(statement, For) and self._is_counted(statement):
            loops = *loops, statement
        elif not (isinstance(statement, If) and self._proves_nothing(statement)):
            is_regular = False
        for body in bodies_of(statement):
            for each in body:
                yield from self._passes(each, loops, is_regular, depth + isinstance(statement, For))

    def _is_counted(self, loop: For) -> bool:
        is_simple = loop.proceed is TRUE and (loop.start.constant, loop.step.constant) == (0, 1)
        return is_simple and self.is_steady(self.plain(loop.stop))

    def _proves_nothing(self, branch: If) -> bool:
        """Whether it goes by data alone, such as a filter's mask, and makes no check of its own."""
        data = {
            each.variable
            for each in self.statements
            if isinstance(each, Let) and isinstance(each.value, Read) and not each.value.memory.count
            if each.value.mask is TRUE
        }
        condition = self.plain(branch.condition)
        has_checks = any(isinstance(each, Report) for each in within([branch]))
        return condition.variables <= data and not (condition.memories or has_checks)

    def unflattened(self, writer: Writer) -> For | None:
        """The loop as two, if it counts a row and a column by dividing its turn."""
        loop, turn = self.loop, self.loop.variable
        nodes = walk(expr for each in self.passes for expr in map(self.plain, each.nest.inputs))
        divisors = {
            node.args[1].constant
            for node in nodes
            if isinstance(node, Apply) and node.name == "floor_divide" and node.args[0] is turn
        }
        if len(divisors) != 1 or not (self._is_counted(loop) and loop.stop.constant):
            return None
        if not (width := divisors.pop()) or loop.stop.constant % width:
            return None
        counts = int(loop.stop.constant // width), int(width)
        row, column = (writer.variable("n", bounds=(0, count - 1)) for count in counts)

        def rewritten(body: Sequence[Statement]) -> list[Statement]:
            new = (
                with_inputs(each, lambda expr: substitute(expr, {turn: width * row + column}))
                for each in body
            )
            return [_with_bodies(each, rewritten) for each in new]

        inner = replace(loop, variable=column, stop=Const(counts[1]), body=rewritten(loop.body))
        return replace(loop, variable=row, stop=Const(counts[0]), body=[inner])

    def is_steady(self, expr: Expr) -> bool:
        return expr.variables.isdisjoint(self.defined) and expr.memories.isdisjoint(self.changed)

    def plain(self, expr: Expr) -> Expr:
        """The expression without the arithmetic that the loop names, and with each edge tested by itself."""
        if expr not in self._plain:
            named = {each: self.plain(self._lets[each]) for each in expr.variables if each in self._lets}
            inlined = self._unlimited(self._within_length(substitute(expr, named)))
            inlined = TRUE if inlined in self._facts else inlined
            tests = (n for n in walk([inlined]) if isinstance(n, Apply) and n.name == "nonnegative")
            apart = {test: new for test in tests if (new := _without_limits(test, self._short)) is not test}
            self._plain[expr] = substitute(inlined, apart)
        return self._plain[expr]

    def _within_length(self, end: Expr) -> Expr:
        """The end of a slice such as `x[turn:]`, for turns that do not pass the length of the array."""
        if not (isinstance(end, Apply) and end.name in ("minimum", "maximum") and end.dtype is int64):
            return end
        for loop in (each for each in self.statements if isinstance(each, For)):
            for low, high in (end.args, end.args[::-1]) if loop.variable in end.variables else ():
                length, is_plain = high - low + loop.variable, low is loop.variable or low.constant == 0
                is_length = isinstance(length, Var) and length.bounds[0] >= 0 and self.is_steady(length)
                if is_plain and is_length and self._is_counted(loop):
                    self.assumptions.append(self.plain(loop.stop) <= length)
                    return low if end.name == "minimum" else high
        return end

    def _unlimited(self, place: Expr) -> Expr:
        """A tile's place without the limits that keep it from wrapping, which are far away."""
        match place:
            case Apply(
                name="minimum", args=(Apply(name="maximum", args=(free, Const() as low)), Const() as high)
            ):
                if min(-low.constant, high.constant) < _FAR << 4 or place.dtype is not int64:
                    return place
            case _:
                return place
        loops = [
            each for each in self.statements if isinstance(each, For) and each.variable in free.variables
        ]
        rest = substitute(free, {each.variable: Const(0) for each in loops})
        steps = [slope(free, each.variable) for each in loops]
        if not (loops and self.is_steady(rest) and all(map(self._is_counted, loops))):
            return place
        if (
            sum(abs(step.constant) if step and step.constant else _FAR for step in steps)
            > _FAR // _MANY_TURNS
        ):
            return place
        near = apply("minimum", apply("maximum", rest, -_FAR), _FAR)
        self.assumptions += [apply("equal", near, rest), *(self.plain(e.stop) <= _MANY_TURNS for e in loops)]
        self._short |= {e.variable: Var(e.variable.name, bounds=(0, _MANY_TURNS)) for e in loops}
        self._facts.add(apply("equal", free - rest + near, free))
        return free - rest + near

    def sliced(
        self, instead: Callable[[Nest], Sequence[Statement]], writer: Writer, *, is_first: bool = False
    ) -> list[Statement]:
        """A copy with other statements for its passes, and only the scalars that those need.

        The first run also makes the checks, and leaves all scalars as the loop does.
        """
        new = {id(each.nest): instead(each.nest) for each in self.passes}
        needed: set[Var | Memory] = set(self.changed - self.tiles) if is_first else set()
        live: set[int] = set()

        def mark(statement: Statement) -> bool:
            inner = [mark(each) for body in bodies_of(statement) for each in reversed(body)]
            is_live = (
                any(inner) or bool(new.get(id(statement))) or not needed.isdisjoint(written_by(statement))
            )
            is_live |= statement.variable in needed if isinstance(statement, Let) else False
            is_live |= is_first and isinstance(statement, Report)
            if is_live and id(statement) not in live:
                live.add(id(statement))
                for expr in (
                    expr for each in new.get(id(statement), [statement]) for expr in inputs_of(each)
                ):
                    needed.update(expr.variables, expr.memories - self.tiles)
            return is_live

        count = -1
        while count < len(live):
            count = len(live)
            mark(self.loop)
        # Each copy has its own names, since arithmetic from several may be hoisted to one place.
        names = {
            each.variable: writer.variable("s", each.variable.dtype, each.variable.bounds)
            for each in self.statements
            if isinstance(each, Let) and id(each) in live
        }
        memo: dict[Expr, Expr] = {}

        def copied(body: Sequence[Statement]) -> list[Statement]:
            kept = (each for old in body if id(old) in live for each in new.get(id(old), [old]))
            return [renamed(with_inputs(each, lambda expr: substitute(expr, names, memo))) for each in kept]

        def renamed(statement: Statement) -> Statement:
            if isinstance(statement, Let):
                return replace(statement, variable=names[statement.variable])
            return _with_bodies(statement, copied)

        return copied([self.loop])


def _with_bodies(statement: Statement, new: Callable[[list[Statement]], list[Statement]]) -> Statement:
    if isinstance(statement, If):
        return replace(statement, then=new(statement.then), otherwise=new(statement.otherwise))
    return replace(statement, body=new(statement.body)) if isinstance(statement, For) else statement


def scalars_of(nest: Nest) -> list[Expr]:
    """The largest parts of its values that are the same at every index."""

    def varies(node: Expr) -> bool:
        return not node.variables.isdisjoint(nest.axes)

    nodes = walk(nest.inputs, lambda node: varies(node) and not isinstance(node, Read))
    return [node for node in nodes if not varies(node)]


def costly_scalars(nest: Nest) -> list[Expr]:
    """The floats that take more work in each turn than a strip saves."""
    return [each for each in scalars_of(nest) if each.dtype.is_float and arithmetic([each]) > _LIGHT_SCALAR]


def _without_limits(test: Expr, short: dict[Var, Expr]) -> Expr:
    """A test that involves a minimum or a maximum, as tests of its operands, if those must all hold."""
    if not (
        isinstance(test, Apply) and test.name == "nonnegative" and isinstance(margin := test.args[0], Sum)
    ):
        return test
    for (limited, *others), sign in (term for term in margin.terms.items() if term[0]):
        if others or not (isinstance(limited, Apply) and limited.name in ("minimum", "maximum")):
            continue
        margins = [margin + sign * (each - limited) for each in limited.args]
        if limited.memories or any(substitute(each, short).bounds[0] == int64.limits[0] for each in margins):
            continue
        parts = [nonnegative(each, **test.attributes) for each in margins]
        if (limited.name == "minimum") == (sign > 0):
            return every(_without_limits(part, short) for part in parts)
        for part, other in parts, parts[::-1]:
            if other.constant is False:
                return _without_limits(part, short)
    return test

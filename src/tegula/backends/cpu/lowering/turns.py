"""Takes several turns of an accumulating loop as one product, where its operands are consecutive slices.

A turn that has all its terms is put off. The turn that ends a run then extends its own sum backwards, over
the terms of those before it. The rest of the loop, with its checks, runs as it did.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tegula.backends.cpu.loops import (
    For,
    Let,
    Memory,
    Multiply,
    Program,
    Read,
    RoutineCall,
    Statement,
    all_bodies,
    extent,
    read_by,
    used_by,
    written_by,
)
from tegula.backends.cpu.lowering.indices import index_of, variables
from tegula.backends.cpu.lowering.product import FEW_ROWS
from tegula.backends.cpu.lowering.writer import Writer
from tegula.ir.index import FALSE, TRUE, Apply, Const, Expr, Var, apply, every, substitute, throughout, walk
from tegula.ir.types import Shape, int64

# More terms would push the next operands, which are being prefetched, out of the cache. Bytes take
# less room, and thin products have more to do after each sum.
_USUAL_TERMS, _THIN_TERMS, _MOST_TERMS = 128, 256, 512


def join_turns(program: Program, writer: Writer) -> None:
    for body in all_bodies(program.body):
        statements, body[:] = list(body), []
        for statement in statements:
            if isinstance(statement, For) and statement.proceed is TRUE and statement.step.constant == 1:
                for multiply in [each for each in statement.body if isinstance(each, Multiply)]:
                    with writer.into(body):
                        _Turns(statement, multiply).join(writer)
            body.append(statement)


class _Turns:
    def __init__(self, loop: For, multiply: Multiply) -> None:
        self.loop, self.multiply = loop, multiply
        self.place = next(place for place, each in enumerate(loop.body) if each is multiply)
        self.depth = multiply.shapes[0][-1]
        self.others = [each for body in all_bodies(loop.body) for each in body if each is not multiply]
        self.changed = {memory for each in (*self.others, multiply) for memory in _changed_by(each)}
        self.lets = {each.variable: each.value for each in loop.body if isinstance(each, Let)}
        self._inlined: dict[Expr, Expr] = {}

    def join(self, writer: Writer) -> None:
        loop, multiply, depth = self.loop, self.multiply, self.depth
        (left, right, shape), (rows, (start, stop), columns) = multiply.shapes, multiply.ranges
        if depth == 1 or start.constant != 0 or stop.bounds[0] < 0 or not self._can_wait():
            return
        sides = (multiply.a, left, -1), (multiply.b, right, -2)
        whole = every([stop >= depth, *(self._continues(*side) for side in sides)])
        multiply.continues = whole is not FALSE
        terms = _THIN_TERMS if min(shape[-2:]) <= FEW_ROWS else _USUAL_TERMS
        terms = _MOST_TERMS if multiply.a.dtype.itemsize == 1 else terms
        turns = min(terms // depth, loop.stop.bounds[1] - loop.start.bounds[0])
        if turns < 2 or not multiply.continues:
            return
        waiting, length = writer.register(int64), turns * depth
        writer.write(waiting, (), Const(0))
        joined: list[Statement] = []
        with writer.into(joined):
            earlier = writer.let(Read(waiting, Const(0)), (0, length - depth))
            waits = writer.let(whole & (earlier < length - depth) & (loop.variable + 1 < loop.stop))
            writer.write(waiting, (), apply("where", waits, earlier + depth, 0))
            shapes = (*left[:-1], length), (*right[:-2], length, right[-1]), shape
            a, b = (
                substitute(tile, {index_of(old)[axis]: index_of(new)[axis] - earlier})
                for (tile, old, axis), new in zip(sides, shapes)
            )
            with writer.when(apply("bitwise_not", waits)):
                ranges = [rows, (start, writer.let(earlier + stop)), columns]
                writer.body.append(replace(multiply, a=a, b=b, shapes=shapes, ranges=ranges))
        loop.body[self.place : self.place + 1] = joined

    def _can_wait(self) -> bool:
        """Whether nothing else in the loop sees the result, and each turn adds to the same elements."""
        multiply = self.multiply
        rows, _, columns = multiply.ranges
        placing = [self._inline(each) for each in (multiply.offset, *rows, *columns)]
        return (
            multiply.fresh is FALSE
            and not any(memory.origins for memory in self.changed)
            and not any(multiply.memory in used_by(each) for each in self.others)
            and not any(
                self.loop.variable in each.variables or each.memories & self.changed for each in placing
            )
        )

    def _continues(self, operand: Expr, shape: Shape, axis: int) -> Expr:
        """Whether this turn's operand is what the next turn's would be at the positions before its first."""
        index, turn = index_of(shape), self.loop.variable
        term, box = index[axis], {each: (Const(0), Const(extent(each) - 1)) for each in variables(index)}
        before = {term: Var("before", bounds=(-_MOST_TERMS, -1))}
        ends = [each for each in _comparisons(operand, term) if substitute(each, before) is TRUE]
        plain = self._inline(substitute(operand, dict.fromkeys(ends, TRUE)))
        tests = [throughout(each, box) or FALSE for each in ends]
        # The limits that keep a tile's place from wrapping are far away.
        while limited := _limited(plain, turn, set(box)):
            is_free = every(apply("equal", *pair) for pair in limited.items())
            tests += [is_free, substitute(is_free, {turn: turn + 1})]
            plain = substitute(plain, limited)
        anywhere = Var("term", bounds=(-_MOST_TERMS, self.depth - 1))
        later = substitute(plain, {term: anywhere, turn: turn + 1})
        if plain.memories & self.changed or later is not substitute(plain, {term: anywhere + self.depth}):
            return FALSE
        return every(tests)

    def _inline(self, expr: Expr) -> Expr:
        """The expression without the scalars that the loop names."""
        if expr not in self._inlined:
            named = {each: self._inline(self.lets[each]) for each in expr.variables if each in self.lets}
            self._inlined[expr] = substitute(expr, named)
        return self._inlined[expr]


def _comparisons(operand: Expr, term: Expr) -> Sequence[Expr]:
    nodes = walk([operand], lambda node: term in node.variables)
    tests = (node for node in nodes if isinstance(node, Apply) and node.name == "nonnegative")
    return [test for test in tests if term in test.variables and not test.memories]


def _limited(operand: Expr, turn: Var, axes: set[Var]) -> dict[Expr, Expr]:
    """Each moving scalar that a constant limits, and what it is without the limit."""
    return {
        node: free
        for node in walk([operand], lambda node: turn in node.variables)
        if isinstance(node, Apply) and node.name in ("minimum", "maximum") and node.dtype is int64
        if turn in node.variables and axes.isdisjoint(node.variables) and not node.memories
        for free, limit in (node.args, node.args[::-1])
        if limit.constant is not None
    }


def _changed_by(statement: Statement) -> set[Memory]:
    return read_by(statement) if isinstance(statement, RoutineCall) else written_by(statement)

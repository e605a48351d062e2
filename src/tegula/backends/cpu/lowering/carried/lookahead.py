"""Has the strips of a loop fetch what the passes around it need, since those passes only wait for memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product

from tegula.backends.cpu.loops import (
    For,
    Hint,
    If,
    Let,
    Nest,
    Program,
    Statement,
    extent,
    mentions_in,
    read_by,
    within,
    written_by,
)
from tegula.backends.cpu.lowering.invariants import take_steady
from tegula.backends.cpu.target import LINE_BYTES
from tegula.ir.index import Const, Expr, Var, substitute

_MOST_HINTS = 24
_MOST_STRIPS = 1 << 20


def prefetch_in_strips(program: Program) -> None:
    known = {*program.parameters, *program.block_index}
    if any(isinstance(each, Nest) and each.is_one_step for each in within(program.body)):
        # Whether a store bypasses the caches must be known before the strips.
        steady = take_steady(program.body, set())
        program.body[:0] = steady
        known |= {each.variable for each in steady if isinstance(each, Let)}

    def visit(body: list[Statement], before: Sequence[Nest], after: Sequence[Nest]) -> None:
        for place, statement in enumerate(body):
            if not isinstance(statement, For | If):
                continue
            earlier, later = [*before, *_fetching(body[:place])], [*_fetching(body[place + 1 :]), *after]
            if isinstance(statement, If):
                visit(statement.then, earlier, later)
                visit(statement.otherwise, (), ())
            elif not (found := _first_step(statement, Const(0))):
                visit(statement.body, (), ())
            else:
                used = set(mentions_in([statement]))
                for each in reversed(body[:place]):
                    if all(memory.count for memory in read_by(each)) and used & written_by(each):
                        used |= read_by(each)
                for nest in (each for each in earlier if not used.isdisjoint(written_by(each))):
                    _move(nest.prefetches, nest, *found)
                for nest in (each for each in later[:1] if not used.isdisjoint(read_by(each))):
                    _move(_own_lines(nest, {*known, *nest.axes}), nest, *found)

    visit(program.body, (), ())


def _fetching(statements: Sequence[Statement]) -> list[Nest]:
    return [each for each in statements if isinstance(each, Nest) and each.prefetches]


def _first_step(loop: For, outer: Expr) -> tuple[Nest, Expr] | None:
    """If the loop goes over strips: the nest that starts each, and the strip's number."""
    first = loop.body[0] if loop.body and loop.stop.bounds[1] <= _MOST_STRIPS else None
    strip = outer * loop.stop.bounds[1] + loop.variable
    if isinstance(first, For):
        return _first_step(first, strip)
    return (first, strip) if isinstance(first, Nest) and first.is_one_step else None


def _own_lines(nest: Nest, known: set[Var]) -> list[Hint]:
    """The lines of a store that the tile before it did not touch."""
    effect = nest.effects[0]
    if [hint.memory for hint in nest.prefetches] != [effect.memory] or effect.offset.memories:
        return []
    hint = nest.prefetches[0]._replace(offset=effect.offset + LINE_BYTES // effect.memory.dtype.itemsize - 1)
    return [hint] if hint.offset.variables | hint.condition.variables <= known else []


def _move(hints: Sequence[Hint], nest: Nest, host: Nest, strip: Expr) -> None:
    """Replaces the hints of a nest by a share of its first axis in each strip."""
    lanes, strips = extent(lane := host.axes[0]), strip.bounds[1] + 1
    positions: list[list[Expr]] = [[Const(each) for each in range(extent(axis))] for axis in nest.axes[:-1]]
    positions.append([start + lane for start in range(0, extent(nest.axes[-1]), lanes)])
    share, unit = -(-len(positions[0]) // strips), 1 if len(nest.axes) > 1 else lanes
    positions[0] = [strip * share * unit + each for each in positions[0][:share]]
    if 0 < math.prod(map(len, positions)) * len(hints) <= _MOST_HINTS - len(host.prefetches):
        for hint, index in product(hints, product(*positions)):
            offset = substitute(hint.offset, dict(zip(nest.axes, index)))
            host.prefetches = [*host.prefetches, hint._replace(offset=offset)]
        nest.prefetches = ()

"""Rids nests of short axes, such as channels: by writing them out, or by merging them with a long one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from tegula.backends.cpu.costs import SHORT_AXIS
from tegula.backends.cpu.loops import Nest, Program, Update, all_bodies, extent, reads
from tegula.backends.cpu.lowering.indices import unravel
from tegula.backends.cpu.lowering.plans import Motion, Planner
from tegula.backends.cpu.ranges import rewritten, solve
from tegula.backends.cpu.target import Target
from tegula.ir.folding import identity
from tegula.ir.index import Apply, Const, Expr, Var, apply, conjuncts, every, nonnegative, slope, walk, where

# Bits are unpacked eight to a byte.
_LONGEST_CYCLE = 8
_LONGEST_SPLIT = 64
_MAX_EFFECTS = 16
MAX_WRITTEN_OUT = 640
"""The most nodes that copies of an expression may have together."""


def combined(combine: str, terms: Sequence[tuple[Expr, Expr]]) -> tuple[Expr, Expr]:
    """The reduction of some values, each under its mask; and what all the masks ask for, which it ignores."""
    dtype = terms[0][0].dtype
    shared = [c for c in conjuncts(terms[0][1]) if all(c in conjuncts(mask) for _, mask in terms)]
    total: Expr = (nothing := Const(identity(combine, dtype), dtype))
    for value, mask in terms:
        own = every(c for c in conjuncts(mask) if c not in shared)
        if combine == "add" and dtype.is_float and isinstance(value, Apply) and value.name == "mul":
            total = where(own, apply("multiply_add", *value.args, total), total)
        else:
            # A sum of floats starts from zero, so that it is never -0.
            is_first = total is nothing and not (combine == "add" and dtype.is_float)
            total = where(own, value if is_first else apply(combine, value, total), total)
    return total, every(shared)


def split_divided_axes(program: Program) -> None:
    # Nibbles come in pairs, and then in groups that share a scale.
    _change_nests(program, lambda nest: _without_cycles(_without_cycles(nest)))


def unroll_short_axes(program: Program, target: Target) -> None:
    _change_nests(program, lambda nest: _unrolled(_without_cycles(nest), target))


def _change_nests(program: Program, change: Callable[[Nest], Nest]) -> None:
    for body in all_bodies(program.body):
        body[:] = [change(each) if isinstance(each, Nest) and not each.ordered else each for each in body]


def _fits(nest: Nest, copies: int) -> bool:
    size = sum(1 for _ in walk(nest.inputs))
    return copies * len(nest.effects) <= _MAX_EFFECTS and copies * size <= MAX_WRITTEN_OUT


def _without_cycles(nest: Nest) -> Nest:
    """Splits the last axis where it is divided by a constant. A short cycle of remainders is written out."""
    if not nest.axes:
        return nest
    axis = nest.axes[-1]
    divisors = [
        int(node.args[1].constant)
        for node in walk(nest.inputs, lambda node: axis in node.variables)
        if isinstance(node, Apply) and node.name == "floor_divide" and axis in node.variables
        if node.args[1].constant
        and node.args[0].variables == {axis}
        and slope(node.args[0], axis) is Const(1)
    ]
    cycle = math.lcm(*(each for each in divisors if 1 < each <= _LONGEST_CYCLE))
    is_short = 1 < cycle <= _LONGEST_CYCLE and extent(axis) >= 4 * cycle and _fits(nest, cycle)
    if not is_short:
        # A run would be shorter than the vectors that suit the whole axis.
        cycle = min(divisors, default=1)
        if (
            not _LONGEST_CYCLE < cycle <= _LONGEST_SPLIT
            or any(each % cycle for each in (extent(axis), *divisors))
            or cycle == extent(axis)
        ):
            return nest
    turn = Var(f"{axis.name}_turn{'_' * len(nest.axes)}", bounds=(0, (extent(axis) - 1) // cycle))
    phase = Var(axis.name, bounds=(0, cycle - 1))
    position = cycle * turn + phase
    split = rewritten(nest, {axis: position}).masked(position < extent(axis))
    split = replace(split, axes=(*nest.axes[:-1], turn, phase))
    return _written_out(split, phase) if is_short else split


def _unrolled(nest: Nest, target: Target) -> Nest:
    if len(nest.axes) < 2 or min(map(extent, nest.axes)) > SHORT_AXIS:
        return nest
    planner = Planner(nest, target)
    accesses = planner.accesses()
    vectors = planner.best(accesses).axes
    for axis in reversed(nest.axes):
        is_short = extent(axis) <= SHORT_AXIS and axis not in vectors
        if is_short and _gains(nest, axis, vectors[-1], accesses) and _fits(nest, extent(axis)):
            nest = _written_out(nest, axis)
    return nest


def _gains(nest: Nest, short: Var, long: Var, accesses: Sequence[Motion]) -> bool:
    """Whether its positions are interleaved in memory, choose different work, or share what they read."""
    steps = ((access.steps[short], access.steps[long]) for access in accesses)
    if any(inner and outer and abs(inner) < abs(outer) <= 2 * _LONGEST_CYCLE for inner, outer in steps):
        return True
    nodes = walk(nest.inputs, lambda node: short in node.variables)
    if any(isinstance(n, Apply) and n.name == "where" and n.args[0].variables == {short} for n in nodes):
        return True
    return short is nest.axes[-1] and any(
        long in read.variables and short not in read.variables for read in reads(nest.inputs)
    )


def _written_out(nest: Nest, axis: Var) -> Nest:
    copies = [rewritten(nest, {axis: Const(position)}).effects for position in range(extent(axis))]
    effects: list[Update] = []
    for versions in zip(*copies):
        by_place: dict[Expr | int, list[Update]] = defaultdict(list)
        for each in versions:
            if each.mask.constant is not False:
                by_place[each.offset if each.kind == "accumulate" else len(by_place)].append(each)
        for first, *others in by_place.values():
            if others:
                value, mask = combined(first.combine, [(each.value, each.mask) for each in (first, *others)])
                first = first._replace(value=value, mask=mask)
            effects.append(first)
    axes = tuple(each for each in nest.axes if each is not axis)
    return replace(nest, axes=axes, effects=effects) if effects else nest


def merged(nest: Nest, axes: Sequence[Var]) -> Nest:
    """The nest with one axis, named as the last, for several. Conditions bound only the first of them."""
    outer, shape = axes[0], tuple(map(extent, axes))
    joint, inner = Var(axes[-1].name, bounds=(0, math.prod(shape) - 1)), math.prod(shape[1:])
    replacements: dict[Expr, Expr] = dict(zip(axes, unravel(joint, shape)))
    for node in walk(nest.inputs, lambda node: outer in node.variables):
        if node.dtype.is_bool and outer in node.variables and (span := solve(node, outer)):
            start, stop = (inner * apply("maximum", apply("minimum", end, shape[0]), 0) for end in span)
            if (start.variables | stop.variables).isdisjoint(axes):
                ends = joint - start, stop - 1 - joint
                replacements[node] = every(nonnegative(end, **node.attributes) for end in ends)  # type: ignore[attr-defined]
    return replace(rewritten(nest, replacements), axes=(*(a for a in nest.axes if a not in axes), joint))

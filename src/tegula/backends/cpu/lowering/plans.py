"""The ways to vectorise a nest, and what each costs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tegula.backends.cpu.costs import (
    JAMMED_ROWS,
    MIN_TRANSPOSED_EXTENT,
    Pattern,
    arithmetic,
    pattern_of,
    usual_step,
)
from tegula.backends.cpu.loops import Memory, Nest, Read, extent, reads
from tegula.backends.cpu.ranges import solve
from tegula.backends.cpu.target import Target
from tegula.backends.cpu.widths import native_lanes
from tegula.ir.index import Expr, Var, walk

_ROW_COST, _FOLD_COST = 4, 12
# A row of this many vectors gains little from being joined to the next.
_LONG_ROW = 4
# A read that is repeated less often than this is not worth a copy that lies better.
_LEAST_REPEATS = 4


class Motion(NamedTuple):
    """How many elements a read or a write moves along each axis of a nest."""

    steps: dict[Var, float | None]
    is_write: bool

    @classmethod
    def of(cls, memory: Memory, offset: Expr, axes: Sequence[Var], is_write: bool = False) -> Motion:
        return cls({axis: usual_step(memory, offset, axis) for axis in axes}, is_write)

    def transposed_from(self, axis: Var) -> Var | None:
        """An axis along which a read is dense enough for transposed blocks to beat gathering along `axis`."""
        step = self.steps[axis]
        is_spread = pattern_of(step) is Pattern.GATHERED or abs(step or 0) >= MIN_TRANSPOSED_EXTENT
        if extent(axis) < MIN_TRANSPOSED_EXTENT or not is_spread:
            return None
        wide = [other for other in self.steps if extent(other) >= MIN_TRANSPOSED_EXTENT]
        return next((other for dense in (1, 2) for other in wide if self.steps[other] == dense), None)

    def runs_on(self, axis: Var, length: int, outer: Var) -> bool:
        """Whether one step of an outer axis goes on where so many along this one end."""
        return (self.steps[axis], self.steps[outer]) in ((0, 0), (1, length))

    def repeats(self, axis: Var) -> int:
        """How many uses a dense copy of a read would serve, or 1 if none is made."""
        count = math.prod(extent(other) for other, step in self.steps.items() if step == 0)
        return count if count >= _LEAST_REPEATS and pattern_of(self.steps[axis]).value > 1 else 1

    def cost(self, axis: Var, lanes: int) -> float:
        """That of one vector along the axis."""
        kind = pattern_of(step := self.steps[axis])
        cost: float = 2 * min(lanes, extent(axis)) if kind is Pattern.GATHERED else kind.value
        if kind is Pattern.SHUFFLED:
            cost = max(cost, abs(step or 0))
        if self.is_write:
            # A sum in each lane stays in a register for several terms.
            terms = math.prod(extent(other) for other, each in self.steps.items() if each == 0)
            return 2 * cost / min(terms, JAMMED_ROWS)
        if across := self.transposed_from(axis):
            cost = Pattern.TRANSPOSED.value + pattern_of(self.steps[across]).value - 1
        repeats = self.repeats(axis)
        return cost if repeats == 1 else 1 + (cost + 2) / repeats


class Plan(NamedTuple):
    axes: tuple[Var, ...]
    """The vector axis, last, after the axes that are merged with it because they lie end to end."""
    cost: float
    """That of the whole nest, in vector instructions."""


class Planner:
    """Prices a nest for any steps that its accesses might have."""

    def __init__(self, nest: Nest, target: Target) -> None:
        self.nest = nest
        self.lanes = 1 if nest.is_scalar or nest.effects[0].kind == "atomic" else native_lanes(nest, target)
        self.work = arithmetic(effect.value for effect in nest.effects)
        self.places = [(read.memory, read.offset, False) for read in reads(nest.inputs)]
        self.places += [(effect.memory, effect.offset, True) for effect in nest.effects]
        self._uses: tuple[set[Var], set[Var]] | None = None

    def accesses(self) -> list[Motion]:
        return [Motion.of(memory, offset, self.nest.axes, writes) for memory, offset, writes in self.places]

    def best(self, accesses: Sequence[Motion]) -> Plan:
        nest = self.nest
        choices = nest.axes[-1:] if nest.ordered or nest.is_scalar else reversed(nest.axes)
        plans = (Plan(axes, self.cost(axes, accesses)) for a in choices for axes in self._merges(a, accesses))
        return min(plans, key=lambda plan: plan.cost)

    def cost(self, axes: Sequence[Var], accesses: Sequence[Motion]) -> float:
        axis, length = axes[-1], math.prod(map(extent, axes))
        per_vector = self.work + 1 + sum(access.cost(axis, self.lanes) for access in accesses)
        folds = sum(access.is_write and access.steps[axis] == 0 for access in accesses)
        # A step that is partly masked costs more than a whole one.
        steps = length // self.lanes + 1.5 * bool(length % self.lanes)
        rows = math.prod(map(extent, self.nest.axes)) // length
        is_summing = not folds and all(0 in access.steps.values() for access in accesses if access.is_write)
        return rows * (per_vector * steps + (1 if is_summing else _ROW_COST) + _FOLD_COST * folds)

    def _merges(self, axis: Var, accesses: Sequence[Motion]) -> Iterator[tuple[Var, ...]]:
        axes: tuple[Var, ...] = (axis,)
        yield axes
        while not self.nest.ordered and (length := math.prod(map(extent, axes))) < _LONG_ROW * self.lanes:
            fitting = (
                outer
                for outer in self.nest.axes
                if outer not in axes and all(a.runs_on(axis, length, outer) for a in accesses)
            )
            if not (outer := next(fitting, None)):
                return
            bounded, used = self._other_uses()
            if outer in used or not (bounded | used).isdisjoint(axes):
                return
            yield (axes := (outer, *axes))

    def _other_uses(self) -> tuple[set[Var], set[Var]]:
        """Apart from placing accesses: the axes that conditions bound, and those with any other use."""
        if self._uses is None:
            axes, bounded, used = set(self.nest.axes), set[Var](), set[Var]()
            pending = [expr for effect in self.nest.effects for expr in (effect.value, effect.mask)]
            pending += [arg for read in reads(self.nest.inputs) for arg in read.args[1:]]

            def is_bound(node: Expr) -> bool:
                own = node.variables & axes
                return node.dtype.is_bool and len(own) == 1 and not node.memories and bool(solve(node, *own))

            for node in walk(pending, lambda node: not (isinstance(node, Read) or is_bound(node))):
                if is_bound(node):
                    bounded |= node.variables
                elif isinstance(node, Var):
                    used.add(node)
            self._uses = bounded, used
        return self._uses


def plan_of(nest: Nest, target: Target) -> Plan:
    planner = Planner(nest, target)
    return planner.best(planner.accesses())


def vector_axes(nest: Nest, target: Target) -> tuple[Var, ...]:
    return nest.axes if len(nest.axes) == 1 else plan_of(nest, target).axes

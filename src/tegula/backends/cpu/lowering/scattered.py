"""Updates of scattered elements, in groups with no test of a loop or of an edge between them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from tegula.backends.cpu.costs import arithmetic
from tegula.backends.cpu.loops import Memory, Nest, extent
from tegula.backends.cpu.lowering.atomics import LEAST_BATCH, row_axis
from tegula.backends.cpu.lowering.indices import inside
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.ranges import ValueRange, assuming, likely_conditions, own_range, rewritten, whole
from tegula.ir.index import Const, Expr, Var, apply, every, throughout, where

_GROUP = 8
_MOST_WORK = 24
"""A costlier update gains nothing from a group, which would multiply its code."""


def spans_of(nest: Nest) -> dict[Var, ValueRange]:
    """A box that holds every update of a nest."""
    return {axis: own_range(nest, axis, set(nest.axes) - {axis})[0] for axis in nest.axes}


def grouped_axis(nest: Nest) -> Var | None:
    """The axis that is cut into groups. Those inside it are short, and each group holds them whole."""
    if row_axis(nest) or arithmetic(nest.inputs) > _MOST_WORK:
        return None
    inner = 1
    for axis in reversed(nest.axes):
        if extent(axis) * inner >= LEAST_BATCH:
            return axis
        if (inner := inner * extent(axis)) > _GROUP:
            break
    return None


def write_in_groups(writer: Writer, nest: Nest, axis: Var, replicas: Sequence[Memory]) -> None:
    """Neighbours along the axis go to different replicas. What no group covers goes an element at a time."""
    place = nest.axes.index(axis)
    outer, inner = nest.axes[:place], nest.axes[place + 1 :]
    size = _GROUP // math.prod(map(extent, inner))
    spans = spans_of(nest) | {each: whole(each) for each in inner}
    start, stop = spans[axis] = ValueRange(*map(writer.let, spans[axis]))
    box = {each: (span.start, span.stop - 1) for each, span in spans.items()}
    usable = (each for each in likely_conditions(nest) if not each.memories)
    tests = {each: test for each in usable if (test := throughout(each, box)) is not None}
    groups = writer.let(where(every(tests.values()), apply("maximum", stop - start, 0) // size, 0))

    group, plain = Var(axis.name, bounds=(0, extent(axis) // size - 1)), assuming(nest, tests)
    domain = every([inside(group, Const(0), groups), *(inside(each, *spans[each]) for each in outer)])
    effects = []
    for turn, *positions in itertools.product(range(size), *(range(extent(each)) for each in inner)):
        index: dict[Expr, Expr] = dict(
            zip((axis, *inner), (start + group * size + turn, *map(Const, positions)))
        )
        [effect] = rewritten(plain, index).effects
        effects.append(effect._replace(memory=replicas[turn % len(replicas)], mask=effect.mask & domain))
    writer.body.append(replace(nest, axes=(*outer, group), effects=effects))
    if groups.constant != extent(axis) / size:
        [effect] = nest.effects
        rest = effect._replace(mask=effect.mask & inside(axis, start + groups * size, stop))
        writer.body.append(replace(nest, effects=[rest]))

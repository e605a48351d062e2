"""Chooses how a nest's rows are covered, where that differs from whole vectors and masked steps."""

from __future__ import annotations

import math

from tegula.backends.cpu.costs import arithmetic
from tegula.backends.cpu.loops import Nest, Read, Update, extent, reads
from tegula.backends.cpu.ranges import likely_conditions, narrowed, shared_conditions, whole
from tegula.backends.cpu.target import Target
from tegula.ir.index import Apply, Expr, throughout, walk

_MANY_ROWS = 8
_SHORT_ROW_STEPS = 4
_LIGHT_ROW_WORK = 96
_SHORT_SUM = 64


def step_work(nest: Nest) -> int:
    accesses = len(nest.effects) + len(list(reads(nest.inputs, usual=True)))
    return accesses + arithmetic(effect.value for effect in nest.effects)


def whole_row_tests(nest: Nest, lanes: int) -> dict[Expr, Expr]:
    """When each condition holds all over, if rows are so short that looking for their edges would show."""
    *outer, column = nest.axes
    steps = -(-extent(column) // lanes)
    work = step_work(nest)
    if (
        math.prod(map(extent, outer)) < _MANY_ROWS
        or steps > _SHORT_ROW_STEPS
        or steps * work > _LIGHT_ROW_WORK
    ):
        return {}
    box, bounding = {column: (whole(column).start, whole(column).stop - 1)}, set()
    for axis in outer:
        others = set(nest.axes) - {axis}
        own = (c for c in shared_conditions(nest) if not c.memories and c.variables.isdisjoint(others))
        (start, stop), solved = narrowed(whole(axis), own, axis)
        box[axis] = start, stop - 1
        bounding.update(solved)
    conditions = [c for c in likely_conditions(nest) if c not in bounding and not c.memories]
    tests = {condition: test for condition in conditions if (test := throughout(condition, box)) is not None}
    return (
        tests
        if any(column in condition.variables for condition in tests) and len(tests) == len(conditions)
        else {}
    )


def gains_nothing_from_vectors(nest: Nest, target: Target) -> bool:
    """Whether it does little but move elements to or from places that data gives."""
    column = nest.axes[-1]
    accesses: list[Read | Update] = [*nest.effects, *reads(nest.inputs, usual=True)]
    indirect = [
        access
        for access in accesses
        if access.memory.address is not None
        and any(column in read.variables for read in reads([access.offset]))
    ]
    if not indirect or nest.rider or nest.transposing or nest.effects[0].kind == "scan":
        return False
    if target.has_avx512 and any(access.memory.dtype.itemsize >= 4 for access in indirect):
        return False
    # One chain of additions is slow, and a scalar choice may become a branch that nothing predicts.
    if extent(column) > _SHORT_SUM and any(column not in e.offset.variables for e in nest.effects):
        return False
    roots = [*(effect.value for effect in nest.effects), *(access.offset for access in indirect)]
    nodes = walk(roots, lambda node: not isinstance(node, Read) and column in node.variables)
    applied = [node for node in nodes if isinstance(node, Apply) and column in node.variables]
    work = [node for node in applied if not (node.name == "convert" and node.args[0].dtype.is_integer)]
    return len(work) <= len(indirect) and all(
        node.name in ("add", "sub", "mul") and not node.dtype.is_narrow_float for node in work
    )

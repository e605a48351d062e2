"""How wide the steps along a row are, given what its edges and its gathers cost."""

from __future__ import annotations

import math

from tegula.backends.cpu.costs import arithmetic
from tegula.backends.cpu.loops import Nest, Read, Update, extent, reads
from tegula.backends.cpu.ranges import likely_conditions
from tegula.backends.cpu.target import Target
from tegula.backends.cpu.widths import vector_widths
from tegula.ir.index import Apply, walk

_MANY_ROWS = 8
_SHORT_ROW_STEPS = 2
_SHORT_SUM = 64


def step_work(nest: Nest) -> int:
    accesses = len(nest.effects) + len(list(reads(nest.inputs)))
    return accesses + arithmetic(effect.value for effect in nest.effects)


def row_widths(nest: Nest, target: Target) -> list[int]:
    """The lanes of a step at an edge, then those of a step in the interior if they are more."""
    if _gains_nothing_from_vectors(nest, target):
        return [1]
    widths, (*outer, column) = vector_widths(nest, target), nest.axes
    if target.has_avx512 or nest.rider or any(effect.kind != "write" for effect in nest.effects):
        return widths
    # Whole tiles of short rows have a nest of their own, and a row that is cut may not fill a wide step.
    is_short = math.prod(map(extent, outer)) >= _MANY_ROWS and extent(column) <= _SHORT_ROW_STEPS * widths[-1]
    return widths[:1] if is_short and any(column in c.variables for c in likely_conditions(nest)) else widths


def _gains_nothing_from_vectors(nest: Nest, target: Target) -> bool:
    """Whether it does little but move elements to or from places that data gives."""
    column = nest.axes[-1]
    accesses: list[Read | Update] = [*nest.effects, *reads(nest.inputs)]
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

"""A kernel as level 2 PTO for Ascend a3, with real operations only."""

from __future__ import annotations

from collections.abc import Mapping

from tegula.ir import nodes
from tegula.ir.signature import Signature
from tegula.ir.types import Shape
from tegula.pto.export.a3 import check_capacity, check_operations
from tegula.pto.export.selection import select_instructions
from tegula.pto.export.specialising import specialise
from tegula.pto.levels.allocation import allocate
from tegula.pto.levels.pruning import prune
from tegula.pto.syntax import PtoFunction


def export(kernel: nodes.Function, signature: Signature, shapes: Mapping[str, Shape]) -> PtoFunction:
    function = select_instructions(specialise(kernel, signature, shapes), shapes)
    # Selection leaves unused work behind, which would take up buffers.
    prune(function)
    lifetimes = allocate(function)
    check_operations(function)
    check_capacity(lifetimes)
    return function

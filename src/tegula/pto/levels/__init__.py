"""Conversion between the two levels."""

from __future__ import annotations

from collections.abc import Mapping

from tegula.pto.levels.inlining import inline_calls
from tegula.pto.levels.promotion import promote
from tegula.pto.levels.pruning import prune
from tegula.pto.native import NATIVE
from tegula.pto.syntax import PtoFunction
from tegula.pto.types import Buffer, PtoTile


def to_values(function: PtoFunction, functions: Mapping[str, PtoFunction]) -> PtoFunction:
    """The function at level 1, without calls, and with the domain of each instruction spelled out."""
    promoted = promote(inline_calls(function, functions))
    prune(promoted)
    return promoted


def is_at_level(function: PtoFunction, level: int) -> bool:
    for op in function.body.walk():
        types = {type(value.type) for value in op.inputs() + op.results}
        if level == 2 and (PtoTile in types or op.name in NATIVE):
            return False
        if level == 1 and (
            op.target or (Buffer in types and op.name in ("pto.tstore", "pto.set_validshape"))
        ):
            return False
    return True

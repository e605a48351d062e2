"""Each elementwise op, written once in the arithmetic of `Lanes`. `ir.semantics` says what it must compute.

A back end expands an op as it writes its code, so everything before that sees one op with one cost.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tegula.ir.types import DType
from tegula.passes.elementwise import (  # noqa: F401 - Importing them fills the table.
    angles,
    conversion,
    division,
    error_function,
    exponential,
    logarithm,
    plain,
    power,
    products,
    trigonometric,
)
from tegula.passes.elementwise.lanes import Lanes
from tegula.passes.elementwise.table import EXPANSIONS

__all__ = ["EXPANSIONS", "Lanes", "expand"]


def expand(name: str, operands: Sequence[Lanes], result: DType, **attributes: Any) -> Lanes:
    """Writes the code of an op, which is safe whatever the lanes hold."""
    expansion = EXPANSIONS[name]
    if expansion.moves:
        return expansion.write(*operands, result, **attributes)
    if operands[0].dtype.is_narrow_float:
        operands = [operand.to(operand.dtype.compute_type) for operand in operands]
    computed = expansion.write(*operands)
    return computed.to(result) if result.is_narrow_float else computed

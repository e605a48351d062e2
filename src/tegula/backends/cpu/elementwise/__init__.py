"""What a CPU adds to `passes.elementwise`, to make vector machine code of each elementwise op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tegula.backends.cpu.elementwise.arithmetic import CpuLanes
from tegula.backends.cpu.llvm.builder import Val
from tegula.ir.types import DType, bool_
from tegula.passes.elementwise import EXPANSIONS, expand

# These need not widen a 16-bit float.
_ON_SIGN_BIT = {"abs": lambda bits: bits & 0x7FFF, "negative": lambda bits: bits ^ 0x8000}


def emit_elementwise(
    name: str, operands: Sequence[Val], source: DType, result: DType, **attributes: Any
) -> Val:
    """Emits an op on operands of dtype `source`. It may add blocks, and is safe whatever the lanes hold."""
    if source.is_narrow_float and name in _ON_SIGN_BIT:
        return _ON_SIGN_BIT[name](*operands)
    lanes = [CpuLanes(operand, bool_ if operand.type.bits == 1 else source) for operand in operands]
    return expand(name, lanes, result, **attributes).raw


def cost(name: str, dtype: DType) -> int:
    """Roughly how many vector instructions an op on operands of this dtype takes."""
    expansion = EXPANSIONS[name]
    if dtype.is_narrow_float and not (expansion.moves or name in _ON_SIGN_BIT):
        return expansion.cost + 4
    return expansion.cost * 2 if dtype.bits == 64 and expansion.cost >= 8 else expansion.cost

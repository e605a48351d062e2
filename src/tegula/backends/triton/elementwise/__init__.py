"""What a GPU adds to `passes.elementwise`, to make Triton source of each elementwise op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tegula.backends.triton.elementwise.arithmetic import GpuLanes, divide_naturals
from tegula.backends.triton.ranges import LaunchRanges
from tegula.backends.triton.source import GpuVal
from tegula.ir.nodes import Op
from tegula.ir.types import DType
from tegula.passes.elementwise import expand
from tegula.passes.elementwise.exponential import normal_exp2

# Which of a quotient and a remainder each division gives.
_DIVISIONS = {"div": 0, "floor_divide": 0, "fmod": 1, "remainder": 1}


def widened(x: GpuVal) -> GpuVal:
    """16-bit floats are only moved and multiplied as matrices. All else is computed in float32."""
    return x.to(x.dtype.compute_type)


def apply(name: str, operands: Sequence[GpuVal], result: DType, **attributes: Any) -> GpuVal:
    return expand(name, [GpuLanes(operand, operand.dtype) for operand in operands], result, **attributes).raw


def flushed_exp2(x: GpuVal) -> GpuVal:
    result: GpuVal = normal_exp2(GpuLanes(x, x.dtype)).raw
    return result


def elementwise(
    op: Op, operands: Sequence[GpuVal], ranges: LaunchRanges | None = None, dtype: DType | None = None
) -> GpuVal:
    """The result has `dtype`, or else the operation's own."""
    if operands[0].dtype.is_integer and (result := _from_known_ranges(op, ranges, *operands)) is not None:
        return result
    return apply(op.name, operands, dtype or op.result.dtype, **op.attributes)


def _from_known_ranges(
    op: Op, ranges: LaunchRanges | None, a: GpuVal, b: GpuVal | None = None
) -> GpuVal | None:
    """Plain instructions for operands that need no care. Triton's analysis of indices sees through these."""
    if b is None:
        return None
    least = [ranges[each][0] if ranges else each.bounds[0] for each in op.operands]
    if op.name in _DIVISIONS and least[0] >= 0 and least[1] > 0:
        return divide_naturals(a, b)[_DIVISIONS[op.name]]
    if b.constant is None:
        return None
    if op.name in ("floor_divide", "remainder") and b.constant > 0:
        # The complement of a negative number is natural, and flooring commutes with it.
        sign = a >> a.dtype.bits - 1
        quotient = (a ^ sign) // b ^ sign
        return quotient if op.name == "floor_divide" else a - quotient * b
    if op.name in ("left_shift", "right_shift") and 0 <= b.constant < a.dtype.bits:
        return a << b if op.name == "left_shift" else a >> b
    return None

"""`tcvt`, whose saturation differs from that of the tile IR's `convert`."""

from __future__ import annotations

import math

from tegula.ir.builder import Builder
from tegula.ir.nodes import Value
from tegula.ir.types import DType, float64, int64


def _finite_range(dtype: DType) -> tuple[float, float]:
    if not dtype.is_float:
        return dtype.limits
    precision, exponent = dtype.format
    largest = math.ldexp(2 - 2.0 ** (1 - precision), exponent)
    return -largest, largest


def convert(ir: Builder, tile: Value, dtype: DType, round_mode: str | None, saturate: bool) -> Value:
    source = tile.dtype
    (low, high), (least, greatest) = _finite_range(dtype), _finite_range(source)
    if source.is_float and dtype.is_integer:
        return ir.convert(tile, dtype, round_mode) if saturate else _low_bits(ir, tile, dtype, round_mode)
    if dtype.is_integer:
        return ir.convert(
            ir.clamp(tile, int(max(low, least)), int(min(high, greatest))) if saturate else tile, dtype
        )
    result = ir.convert(tile, dtype, round_mode or ("rint" if source is dtype else None))
    if not saturate or greatest <= high:
        return result
    clamped = ir.apply("minimum", ir.apply("maximum", result, low), high)
    if not source.is_float:
        return clamped
    return ir.where(ir.apply("equal", ir.apply("abs", tile), math.inf), result, clamped)


def _low_bits(ir: Builder, tile: Value, dtype: DType, round_mode: str | None) -> Value:
    whole = ir.convert(ir.convert(tile, float64), float64, round_mode or "trunc")
    # Taking out the nearest multiple of 2**64 is exact, and leaves something that int64 nearly holds.
    turns = ir.apply("round", ir.apply("mul", whole, 2.0**-64))
    rest = ir.apply("sub", whole, ir.apply("mul", turns, 2.0**64))
    return ir.convert(ir.convert(ir.where(ir.apply("equal", rest, 2.0**63), -(2.0**63), rest), int64), dtype)

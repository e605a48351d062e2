"""Holds 8-bit floats as their codes, and converts them with integers and wider floats."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tegula.ir import semantics
from tegula.ir.builder import Builder
from tegula.ir.nodes import Function, Op, Value
from tegula.ir.types import BufferType, DType, TileType, float16, float32, int8, int16, int32, uint8
from tegula.passes.retyping import Parts, Retyping


def lower_float8(function: Function) -> Function:
    codes = _Codes(function)
    return codes.run() if codes.is_needed() else function


class _Codes(Retyping):
    advice = "convert with .to(tg.float32)"

    def replaces(self, dtype: DType) -> bool:
        return dtype.is_float8

    def part_types(self, type: TileType | BufferType) -> Sequence[TileType | BufferType]:
        return [type._replace(dtype=uint8)]

    def lowered(self, op: Op, *operands: Parts) -> Parts | None:
        builder, values = self.builder, [value for [value] in operands]
        match op.name:
            case "constant":
                code = _code(op.attributes["value"], op.result.dtype)
                return [builder.constant(code, uint8, op.result.shape)]
            case "bitcast":
                return [_bitcast(builder, values[0], uint8 if op.result.dtype.is_float8 else op.result.dtype)]
            case "convert":
                return [_converted(builder, values[0], op["a"].dtype, op.result.dtype, **op.attributes)]
            case "load":
                return self.each_part(op, *operands)
            case "store" | "prefetch" | "breakpoint":
                return builder.copy(op, values)
        return None


def _code(number: float, dtype: DType) -> int:
    return int(semantics.as_array(number, dtype).view("u1"))


def _bitcast(builder: Builder, value: Value, dtype: DType) -> Value:
    return value if value.dtype is dtype else builder.pure("bitcast", [value], TileType(dtype, value.shape))


def _converted(builder: Builder, value: Value, source: DType, dtype: DType, round_mode: str | None) -> Value:
    if source.is_float8:
        value = _widened(builder, value, source, float16 if dtype is float16 else float32)
    if source is dtype:
        return _narrowed(builder, builder.convert(value, float32, round_mode), dtype, "rint")
    if dtype.is_float8:
        # What is rounded to odd can be rounded again. An integer that float32 rounds overflows anyway.
        value = builder.convert(value, float32, "odd" if value.dtype.is_float and source.bits > 32 else None)
        return _narrowed(builder, value, dtype, round_mode or "rint")
    return builder.convert(value, dtype, None if dtype.is_float else round_mode)


def _widened(builder: Builder, codes: Value, source: DType, dtype: DType) -> Value:
    """Moves the fields to where a float16 has them, whose conversion then deals with subnormals."""
    apply, (precision, bias) = builder.apply, source.format
    signed = builder.convert(_bitcast(builder, codes, int8), int16)
    shift = float16.format.precision - precision
    bits = apply("left_shift", signed, shift)
    if source.has_infinity:
        return builder.convert(_bitcast(builder, bits, float16), dtype)
    # The exponent is a bit shorter. That bit is set for NaN alone, the one code that carries into it.
    spare = 1 << 14
    bits = apply("bitwise_and", bits, ~spare)
    bits = apply("bitwise_or", bits, apply("bitwise_and", apply("add", bits, 1 << shift), spare))
    scaled = builder.convert(_bitcast(builder, bits, float16), dtype)
    return apply("mul", scaled, 2.0 ** (float16.format.max_exponent - bias))


def _narrowed(builder: Builder, number: Value, dtype: DType, mode: str) -> Value:
    """Rounds a float32 to a whole count of last places. With its leading 1, that adds to the exponent."""
    apply, where = builder.apply, builder.where
    fraction, bias = dtype.format.precision - 1, dtype.format.max_exponent
    wide_fraction, wide_bias = float32.format.precision - 1, float32.format.max_exponent
    bits, least = _bitcast(builder, number, int32), wide_bias + 1 - bias
    exponent = apply("maximum", apply("bitwise_and", apply("right_shift", bits, wide_fraction), 0xFF), least)
    scale = apply("left_shift", apply("sub", 2 * wide_bias + fraction, exponent), wide_fraction)
    scaled = apply("mul", number, _bitcast(builder, scale, float32))
    if mode == "rint":
        # The last place of this sum is 1.
        whole = apply("add", apply("abs", scaled), 2.0**wide_fraction)
        places = apply("bitwise_and", _bitcast(builder, whole, int32), 0xFF)
    else:
        places = apply("abs", builder.convert(scaled, int32, mode))
    code = apply("add", apply("left_shift", apply("sub", exponent, least), fraction), places)

    largest, overflow = _code(dtype.largest, dtype), _code(math.inf, dtype)
    limits = (
        builder.constant(overflow if mode in ("rint", "round", outward) else largest, int32)
        for outward in ("floor", "ceil")
    )
    code = apply("minimum", code, where(apply("less", bits, 0), *limits))
    special = where(apply("equal", number, number), overflow, builder.constant(_code(math.nan, dtype), int32))
    code = where(apply("less", apply("abs", number), math.inf), code, special)
    sign = apply("bitwise_and", apply("right_shift", bits, 24), 0x80)
    return builder.convert(apply("bitwise_or", code, sign), uint8)

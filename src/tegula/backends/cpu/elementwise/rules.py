"""The table of machine code for elementwise ops."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tegula.backends.cpu.elementwise import (
    division,
    exponential,
    floats,
    logarithm,
    power,
    saturating,
    trigonometric,
)
from tegula.backends.cpu.elementwise.conversion import convert, narrow, widen
from tegula.backends.cpu.llvm.builder import Type, Val, register_type
from tegula.ir.types import DType


class Rule(NamedTuple):
    emit: Callable[..., Val]
    cost: int = 1
    """Roughly the vector instructions for float32 on AVX-512."""
    on_bits: bool = False
    """It takes 16-bit floats as their bits, and the source and result dtypes after its operands."""


def emit_elementwise(
    name: str, operands: Sequence[Val], source: DType, result: DType, **attributes: Any
) -> Val:
    """Emits an op on operands of dtype `source`. It may add blocks, and is safe whatever the lanes hold."""
    rule = RULES[name]
    if rule.on_bits:
        return rule.emit(*operands, source, result, **attributes)
    return narrow(rule.emit(*(widen(operand, source) for operand in operands)), result)


def cost(name: str, dtype: DType) -> int:
    """Roughly how many vector instructions an op on operands of this dtype takes."""
    rule = RULES[name]
    if dtype.is_float and dtype.bits == 16 and not rule.on_bits:
        return rule.cost + 4
    return rule.cost * 2 if dtype.bits == 64 and rule.cost >= 8 else rule.cost


def _keeping_nan(a: Val, chosen: Val) -> Val:
    """The builder's minimum and maximum keep only a NaN in their second operand."""
    return a.builder.select(a.ne(a), a, chosen) if a.type.kind == "f" else chosen


def _abs(a: Val, source: DType, result: DType) -> Val:
    if a.type.kind == "f":
        return floats.magnitude(a)
    return a & 0x7FFF if source.is_float else a.builder.select(a < 0, -a, a)


def _negative(a: Val, source: DType, result: DType) -> Val:
    return a ^ 0x8000 if source.is_float and source.bits == 16 else -a


def _shift(a: Val, count: Val, shift: Callable[[Val, Val], Val]) -> Val:
    """A count that is negative or past the width shifts everything out."""
    builder, width = a.builder, a.type.bits
    count = count.cast(Type("u", width))
    if shift is operator.rshift and a.type.kind == "i":
        return a >> builder.minimum(count, width - 1)
    # The poison of an oversized shift stays in the lanes that are not chosen.
    return builder.select(count < width, shift(a, count), 0)


RULES = {
    "add": Rule(operator.add),
    "sub": Rule(operator.sub),
    "mul": Rule(operator.mul),
    "multiply_add": Rule(floats.multiply_add),
    "div": Rule(division.div, 8),
    "reciprocal": Rule(lambda a: 1 / a, 8),
    "floor_divide": Rule(division.floor_divide, 30),
    "remainder": Rule(division.remainder, 24),
    "fmod": Rule(division.fmod, 20),
    "pow": Rule(power.power, 100),
    "maximum": Rule(lambda a, b: _keeping_nan(a, a.builder.maximum(a, b)), 2),
    "minimum": Rule(lambda a, b: _keeping_nan(a, a.builder.minimum(a, b)), 2),
    "relu": Rule(lambda a: a.builder.select(a <= 0, 0, a), 2),
    "prelu": Rule(lambda a, b: a.builder.select(a > 0, a, a * b), 2),
    "left_shift": Rule(partial(_shift, shift=operator.lshift)),
    "right_shift": Rule(partial(_shift, shift=operator.rshift)),
    "bitwise_and": Rule(operator.and_),
    "bitwise_or": Rule(operator.or_),
    "bitwise_xor": Rule(operator.xor),
    "bitwise_not": Rule(operator.invert),
    "equal": Rule(Val.eq),
    "not_equal": Rule(Val.ne),
    "less": Rule(operator.lt),
    "less_equal": Rule(operator.le),
    "abs": Rule(_abs, on_bits=True),
    "negative": Rule(_negative, on_bits=True),
    "where": Rule(lambda mask, a, b, source, result: a.builder.select(mask, a, b), on_bits=True),
    "bitcast": Rule(lambda a, source, result: a.bitcast(register_type(result)), 0, on_bits=True),
    "convert": Rule(convert, 2, on_bits=True),
    "ceil": Rule(partial(floats.round_to_whole, mode="ceil")),
    "floor": Rule(partial(floats.round_to_whole, mode="floor")),
    "round": Rule(partial(floats.round_to_whole, mode="rint")),
    "sqrt": Rule(lambda a: a.builder.intrinsic("sqrt", a), 10),
    "rsqrt": Rule(floats.rsqrt, 8),
    "exp": Rule(exponential.exp, 12),
    "exp2": Rule(exponential.exp2, 10),
    "expm1": Rule(exponential.expm1, 20),
    "sigmoid": Rule(exponential.sigmoid, 16),
    "sinh": Rule(exponential.sinh, 24),
    "cosh": Rule(exponential.cosh, 23),
    "tanh": Rule(saturating.tanh, 16),
    "erf": Rule(saturating.erf, 14),
    "log": Rule(logarithm.log, 11),
    "log2": Rule(logarithm.log2, 11),
    "log1p": Rule(logarithm.log1p, 25),
    "sin": Rule(trigonometric.sin, 18),
    "cos": Rule(trigonometric.cos, 20),
    "tan": Rule(trigonometric.tan, 26),
}

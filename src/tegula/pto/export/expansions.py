"""Operations that PTO lacks, in terms of those it has. They are near in absolute error, not in ulps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tegula.ir.builder import Builder
from tegula.ir.nodes import Value
from tegula.ir.types import DType, bfloat16, float16, float32, int16, int32
from tegula.pto.export.a3 import CONVERSIONS, refusal
from tegula.pto.instructions import SPELLINGS

# Abramowitz and Stegun, 7.1.26.
_ERF_SCALE, _ERF_SERIES = 0.3275911, (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
_SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)]
# Few enough bits that its multiples are exact.
_PI_HEAD = 3.140625
_LARGEST_WHOLE_POWER = 64


def _polynomial(ir: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    result = ir.constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        result = ir.apply("add", ir.apply("mul", x, result), coefficient)
    return result


def _exp(ir: Builder, x: Value, scale: float) -> Value:
    return ir.apply("exp", ir.apply("mul", x, scale))


def _sigmoid(ir: Builder, x: Value, scale: float = 1) -> Value:
    return ir.apply("div", 1, ir.apply("add", _exp(ir, x, -scale), 1))


def _erf(ir: Builder, x: Value) -> Value:
    t = ir.apply("div", 1, _polynomial(ir, ir.apply("abs", x), (1, _ERF_SCALE)))
    tail = ir.apply("mul", _polynomial(ir, t, (0, *_ERF_SERIES)), _exp(ir, ir.apply("mul", x, x), -1))
    below = ir.apply("add", tail, -1)
    return ir.where(ir.apply("less", x, 0), below, ir.apply("negative", below))


def _sine(ir: Builder, x: Value, half_turns: float = 0) -> Value:
    """sin(x + half_turns * pi)."""
    whole = ir.convert(_polynomial(ir, x, (half_turns, 1 / math.pi)), float32, "rint")
    turns = ir.apply("add", whole, -half_turns)
    for part in (_PI_HEAD, math.pi - _PI_HEAD):
        x = ir.apply("sub", x, ir.apply("mul", turns, part))
    sign = _polynomial(ir, ir.apply("abs", ir.apply("fmod", whole, 2)), (1, -2))
    return ir.apply("mul", ir.apply("mul", sign, x), _polynomial(ir, ir.apply("mul", x, x), _SINE_SERIES))


def _hyperbolic(step: str) -> Callable[[Builder, Value], Value]:
    return lambda ir, x: ir.apply("mul", ir.apply(step, ir.apply("exp", x), _exp(ir, x, -1)), 0.5)


def _power(ir: Builder, x: Value, y: Value) -> Value:
    if x.constant is not None and x.constant > 0:
        return _exp(ir, y, math.log(x.constant))
    if (exponent := y.constant) is None or not abs(exponent) <= _LARGEST_WHOLE_POWER:
        raise refusal(ir.span, "pow needs a positive constant base, or a small constant exponent")
    if exponent != int(exponent):
        return _exp(ir, ir.apply("log", x), exponent)
    result = x if exponent else ir.constant(1, x.dtype)
    for bit in f"{abs(int(exponent)):b}"[1:]:
        result = ir.apply("mul", result, result)
        result = ir.apply("mul", result, x) if bit == "1" else result
    return result if exponent >= 0 else ir.apply("div", 1, result)


_OF_FLOATS: dict[str, Callable[..., Value]] = {
    "multiply_add": lambda ir, a, b, c: ir.apply("add", ir.apply("mul", a, b), c),
    "sigmoid": _sigmoid,
    "tanh": lambda ir, x: _polynomial(ir, _sigmoid(ir, x, 2), (-1, 2)),
    "erf": _erf,
    "exp2": lambda ir, x: _exp(ir, x, math.log(2)),
    "expm1": lambda ir, x: ir.apply("add", ir.apply("exp", x), -1),
    "log2": lambda ir, x: ir.apply("mul", ir.apply("log", x), 1 / math.log(2)),
    "log1p": lambda ir, x: ir.apply("log", ir.apply("add", x, 1)),
    "sinh": _hyperbolic("sub"),
    "cosh": _hyperbolic("add"),
    "sin": _sine,
    "cos": lambda ir, x: _sine(ir, x, 0.5),
    "tan": lambda ir, x: ir.apply("div", _sine(ir, x), _sine(ir, x, 0.5)),
    "pow": _power,
    "floor": lambda ir, x: ir.convert(x, float32, "floor"),
    "ceil": lambda ir, x: ir.convert(x, float32, "ceil"),
    "round": lambda ir, x: ir.convert(x, float32, "rint"),
}
_OF_INTEGERS: dict[str, Callable[..., Value]] = {
    "abs": lambda ir, x: ir.apply("maximum", x, ir.apply("negative", x)) if x.dtype.kind == "i" else x,
    "relu": lambda ir, x: ir.apply("maximum", x, 0),
    "bitwise_not": lambda ir, x: ir.apply("bitwise_xor", x, -1),
}


def expand_conversion(ir: Builder, x: Value, dtype: DType, round_mode: str | None) -> Value:
    """Where a3 cannot convert at once, it goes by way of floats that change no result."""
    source = x.dtype
    if (source, dtype) in CONVERSIONS or source.is_bool or (source is dtype and not round_mode):
        return ir.convert(x, dtype, round_mode)
    if source.is_float and (source is dtype or (dtype.is_integer and dtype.bits == 8)):
        whole = ir.convert(ir.convert(x, float32), float32, round_mode or "trunc")
        return ir.convert(ir.convert(whole, dtype if dtype.is_float else float16), dtype)
    if source.is_float or dtype.is_float or dtype.bits > source.bits:
        for stone in (float16, float32):
            is_exact = source.bits < stone.bits or (source is int32 and dtype is float16)
            if (source, stone) in CONVERSIONS and is_exact:
                return expand_conversion(ir, ir.convert(x, stone), dtype, round_mode)
    return ir.convert(x, dtype, round_mode)


def expand(ir: Builder, name: str, operands: Sequence[Value], dtype: DType) -> Value | None:
    """An elementwise operation on tiles, if a3 does not have it as it is."""
    source = operands[-1].dtype
    instruction = SPELLINGS.get(((name,), ("tile",) * len(operands)))
    if name == "prelu" and source.is_float:
        # The assembler takes tprelu only if every valid shape is constant.
        a, b = operands
        return ir.where(
            ir.apply("less", 0, ir.convert(a, float32)),
            a,
            expand(ir, "mul", operands, dtype) or ir.apply("mul", a, b),
        )
    if name == "where" or (instruction and source in instruction.a3):
        return None
    if source.is_integer and name in _OF_INTEGERS:
        return _OF_INTEGERS[name](ir, *operands)
    is_test = dtype.is_bool and source in (bfloat16, int16)
    if not is_test and not (source.is_float and (instruction or name in _OF_FLOATS)):
        return None
    wide = [ir.convert(operand, float32) for operand in operands]
    return ir.convert(_OF_FLOATS[name](ir, *wide) if name in _OF_FLOATS else ir.apply(name, *wide), dtype)

"""The rule of each elementwise operation."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from tegula.backends.triton.elementwise import exponential, floats, integers, logarithm, trigonometric
from tegula.backends.triton.elementwise.conversion import convert, widened
from tegula.backends.triton.source import GpuVal, where
from tegula.ir.nodes import Op

Rule = Callable[..., GpuVal]

# These also take the operation, and see 16-bit floats as they are.
MOVING_RULES: dict[str, Rule] = {
    "convert": lambda op, a: convert(a, op.result.dtype, op.attributes["round_mode"]),
    "bitcast": lambda op, a: a.bitcast(op.result.dtype),
    "where": lambda op, mask, a, b: where(mask, a, b),
}

_SHARED_RULES: dict[str, Rule] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "negative": operator.neg,
    "equal": GpuVal.eq,
    "not_equal": GpuVal.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "relu": lambda a: where(a <= 0, 0, a),
    "prelu": lambda a, b: where(a > 0, a, a * b),
}

INTEGER_RULES: dict[str, Rule] = _SHARED_RULES | {
    "maximum": lambda a, b: a | b if a.dtype.is_bool else a.call("maximum", b),
    "minimum": lambda a, b: a & b if a.dtype.is_bool else a.call("minimum", b),
    "div": lambda a, b: integers.divide_truncating(a, b)[0],
    "fmod": lambda a, b: integers.divide_truncating(a, b)[1],
    "floor_divide": lambda a, b: integers.divide_flooring(a, b)[0],
    "remainder": lambda a, b: integers.divide_flooring(a, b)[1],
    "pow": integers.power,
    "abs": integers.magnitude,
    "left_shift": lambda a, b: integers.shift(a, b, left=True),
    "right_shift": lambda a, b: integers.shift(a, b, left=False),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
}

FLOAT_RULES: dict[str, Rule] = _SHARED_RULES | {
    "maximum": lambda a, b: where((a > b) | a.ne(a), a, b),
    "minimum": lambda a, b: where((a < b) | a.ne(a), a, b),
    "div": operator.truediv,
    "fmod": floats.fmod,
    "floor_divide": floats.floor_divide,
    "remainder": floats.remainder,
    "pow": logarithm.power,
    "abs": floats.magnitude,
    "multiply_add": floats.multiply_add,
    "ceil": lambda a: floats.round_to_whole(a, "ceil"),
    "floor": lambda a: floats.round_to_whole(a, "floor"),
    "round": lambda a: floats.round_to_whole(a, "rint"),
    "sqrt": floats.sqrt,
    "rsqrt": lambda a: a.like(1) / floats.sqrt(a),
    "reciprocal": lambda a: a.like(1) / a,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sigmoid": exponential.sigmoid,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "erf": exponential.erf,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log1p": logarithm.log1p,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
}

# Which of a quotient and a remainder each division gives.
_DIVISIONS = {"div": 0, "floor_divide": 0, "fmod": 1, "remainder": 1}


def elementwise(op: Op, operands: Sequence[GpuVal]) -> GpuVal:
    if op.name in MOVING_RULES:
        return MOVING_RULES[op.name](op, *operands)
    if operands[0].dtype.is_float:
        return FLOAT_RULES[op.name](*map(widened, operands)).to(op.result.dtype)
    if op.name in _DIVISIONS and op.operands[0].bounds[0] >= 0 and op.operands[1].bounds[0] > 0:
        return integers.divide_naturals(*operands)[_DIVISIONS[op.name]]
    return INTEGER_RULES[op.name](*operands)

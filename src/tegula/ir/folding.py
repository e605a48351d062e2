"""Algebraic shortcuts for elementwise operations, for tile values and index expressions alike."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from tegula.ir import semantics
from tegula.ir.bounds import Bounds, result_bounds
from tegula.ir.ops import OPS
from tegula.ir.types import DType, Number, int64


class Operand(Protocol):
    dtype: DType
    bounds: Bounds

    @property
    def constant(self) -> Number | None: ...


T = TypeVar("T", bound=Operand)

_RIGHT_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "floor_divide": 1, "bitwise_or": 0, "bitwise_xor": 0}
# Python folds these many times faster than NumPy does.
_ON_WHOLE_NUMBERS: dict[str, Callable[..., Number]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "minimum": min,
    "maximum": max,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
_IDEMPOTENT = ("minimum", "maximum", "bitwise_and", "bitwise_or")
_OF_EQUALS = {"sub": 0, "less": False, "not_equal": False, "less_equal": True, "equal": True}


def identity(combine: str, dtype: DType) -> Number:
    """What a reduction of nothing gives."""
    return {"add": 0, "mul": 1, "maximum": dtype.limits[0], "minimum": dtype.limits[1]}[combine]


def exact_number(value: Number, dtype: DType) -> Number:
    """`value` as `dtype` holds it."""
    if dtype is int64 and type(value) is int and -(2**63) <= value < 2**63:
        return value
    dtype = dtype.part
    if not dtype.is_float and dtype.limits[0] <= value <= dtype.limits[1]:
        return bool(value) if dtype.is_bool else int(value)
    return _as_number(semantics.as_array(value, dtype), dtype)


def _as_number(array: Any, dtype: DType) -> Number:
    return float(array) if dtype.is_float else array.item()


def fold_constants(name: str, operands: Sequence[Operand], dtype: DType, **attributes: Any) -> Number | None:
    """The result, if every operand is a constant and every back end would compute the same one."""
    numbers = []
    for operand in operands:
        if (number := operand.constant) is None or operand.dtype.is_complex:
            return None
        numbers.append(number)
    if OPS[name].approximate or dtype.is_complex:
        return None
    if name in _ON_WHOLE_NUMBERS and not operands[0].dtype.is_float:
        return exact_number(_ON_WHOLE_NUMBERS[name](*numbers), dtype)
    arrays = [semantics.as_array(number, operand.dtype) for number, operand in zip(numbers, operands)]
    return _as_number(semantics.evaluate(name, arrays, dtype, **attributes), dtype)


def known_bounds(name: str, operands: Sequence[Operand], dtype: DType) -> Bounds:
    bounds = []
    for operand in operands:
        if operand.dtype.is_inexact:
            return dtype.limits
        bounds.append(operand.bounds)
    return dtype.limits if dtype.is_inexact else result_bounds(name, bounds, dtype)


def shortcut(name: str, operands: Sequence[T], dtype: DType) -> T | Number | None:
    """An operand or a number that always equals the result, if there is one."""
    a, b = operands[0], operands[-1]
    if name == "where":
        if a.constant is not None or operands[1] is b:
            return operands[1] if a.constant else b
        return None
    if a.dtype.is_inexact:
        return None
    low, high = known_bounds(name, operands, dtype)
    if low == high:
        return low
    if len(operands) != 2:
        return None
    if a is b:
        return a if name in _IDEMPOTENT else _OF_EQUALS.get(name)
    for x, y in ((a, b), (b, a)) if OPS[name].commutative else ((a, b),):
        if y.constant is not None and y.constant == _RIGHT_IDENTITIES.get(name):
            return x
        if dtype.is_bool and y.constant and name in ("bitwise_and", "bitwise_or"):
            return x if name == "bitwise_and" else True
        if name in ("minimum", "maximum") and x.bounds[1] <= y.bounds[0]:
            return x if name == "minimum" else y
    if name == "remainder" and a.bounds[0] >= 0 and a.bounds[1] < b.bounds[0]:
        return a
    return None

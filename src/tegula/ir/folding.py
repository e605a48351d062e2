"""Algebraic shortcuts for elementwise operations, for tile values and index expressions alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from tegula.ir import semantics
from tegula.ir.bounds import Bounds, result_bounds
from tegula.ir.ops import OPS
from tegula.ir.types import DType, Number


class Operand(Protocol):
    dtype: DType
    bounds: Bounds

    @property
    def constant(self) -> Number | None: ...


T = TypeVar("T", bound=Operand)

_RIGHT_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "floor_divide": 1, "bitwise_or": 0, "bitwise_xor": 0}
_IDEMPOTENT = ("minimum", "maximum", "bitwise_and", "bitwise_or")
_OF_EQUALS = {"sub": 0, "less": False, "not_equal": False, "less_equal": True, "equal": True}


def identity(combine: str, dtype: DType) -> Number:
    """What a reduction of nothing gives."""
    return {"add": 0, "mul": 1, "maximum": dtype.limits[0], "minimum": dtype.limits[1]}[combine]


def exact_number(value: Number, dtype: DType) -> Number:
    """`value` as `dtype` holds it."""
    dtype = dtype.part
    if not dtype.is_float and dtype.limits[0] <= value <= dtype.limits[1]:
        return bool(value) if dtype.is_bool else int(value)
    return _as_number(semantics.as_array(value, dtype), dtype)


def _as_number(array: Any, dtype: DType) -> Number:
    return float(array) if dtype.is_float else array.item()


def fold_constants(name: str, operands: Sequence[Operand], dtype: DType, **attributes: Any) -> Number | None:
    """The result, if every operand is a constant and every back end would compute the same one."""
    arrays = []
    for operand in operands:
        if operand.constant is None or OPS[name].approximate or operand.dtype.is_complex or dtype.is_complex:
            return None
        arrays.append(semantics.as_array(operand.constant, operand.dtype))
    return _as_number(semantics.evaluate(name, arrays, dtype, **attributes), dtype)


def known_bounds(name: str, operands: Sequence[Operand], dtype: DType) -> Bounds:
    if dtype.is_inexact or any(operand.dtype.is_inexact for operand in operands):
        return dtype.limits
    return result_bounds(name, [operand.bounds for operand in operands], dtype)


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

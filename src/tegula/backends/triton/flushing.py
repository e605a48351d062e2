"""Finds the uses of `exp2` that hide its subnormal results, which cost three instructions of its four."""

from __future__ import annotations

from tegula.ir.nodes import Function, Op, Value
from tegula.ir.types import float16, float32

_LEAST_NORMAL_EXPONENT = -126
# A subnormal is less than half of this number's last place.
_ABSORBING = 2.0**-100


def flushed_powers(function: Function) -> dict[Op, Value]:
    """The operations that an `exp2` which flushes can stand in for, each with the exponent."""
    found: dict[Op, Value] = {}
    seen_whole: set[Value] = set()
    for op in function.body.walk():
        if op.name == "exp2" and op.result.dtype is float32:
            found[op] = op["a"]
        elif op.name == "where" and (exponent := _exponent_flushed_by(*op.operands)):
            found[op] = exponent
        if not _hides_subnormals(op):
            seen_whole.update(op.inputs())
    return {op: each for op, each in found.items() if op.name == "where" or op.result not in seen_whole}


def _exponent_flushed_by(mask: Value, chosen: Value, otherwise: Value) -> Value | None:
    """`x` in `where(x < -126, 0, exp2(x))`."""
    test, power = mask.made_by("less"), otherwise.made_by("exp2")
    if not (test and power and otherwise.dtype is float32 and repr(chosen.constant) == "0.0"):
        return None
    return power["a"] if test["a"] is power["a"] and test["b"].constant == _LEAST_NORMAL_EXPONENT else None


def _hides_subnormals(op: Op) -> bool:
    if op.name == "convert":
        return op.result.dtype is float16 and op.attributes["round_mode"] is None
    return op.name in ("add", "sub") and any(abs(each.constant or 0) >= _ABSORBING for each in op.operands)

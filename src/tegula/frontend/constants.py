"""Refuses computations on constants that would take Python minutes or gigabytes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from tegula.errors import CompileError
from tegula.language.limits import MAX_CONSTANT_BITS, MAX_CONSTANT_ITEMS

_SEQUENCES = list, tuple, str, bytes
_CONSUMERS = all, any, frozenset, list, max, min, set, sorted, sum, tuple, math.fsum, math.prod
# Python's own functions get through a range this long in a moment.
_LONGEST_RANGE = 2**22


def _log2(number: int) -> float:
    return math.log2(abs(number)) if abs(number) > 1 else 0


# About how many bits the result has, given integers.
_BITS: dict[object, Callable[..., float]] = {
    operator.mul: lambda a, b: _log2(a) + _log2(b),
    operator.lshift: lambda a, b: b if a else 0,
    **dict.fromkeys((pow, operator.pow), lambda a, b, *modulus: 0 if modulus else _times_log2(b, a)),
    math.factorial: lambda n: _times_log2(n, n // 3),
    math.perm: lambda n, k=None: _times_log2(n if k is None else k * (k <= n), n // 3),
    math.comb: lambda n, k: _times_log2(min(k, n - k), n // max(1, min(k, n - k))),
}


def _times_log2(count: int, number: int) -> float:
    return max(0, min(count, 2**62)) * _log2(number)


def require_cheap(function: Callable[..., Any], operands: Sequence[Any]) -> None:
    """Refuses a call before it is made."""
    bits = _BITS.get(function) if isinstance(function, BuiltinFunctionType) else None
    if bits and all(type(operand) is int for operand in operands):
        if bits(*operands) > MAX_CONSTANT_BITS:
            raise CompileError(
                f"this integer would have over {MAX_CONSTANT_BITS:,} bits; use a float or a smaller number"
            )
    elif function is operator.mul:
        for items, count in (operands, operands[::-1]):
            if isinstance(items, _SEQUENCES) and isinstance(count, int | np.integer):
                _require_items(_count_items(items) * operator.index(count))
    elif range in map(type, operands) and any(function is each for each in _CONSUMERS):
        for operand in operands:
            require_short(operand)


def require_short(items: object) -> None:
    """Refuses a range that Python is about to go through."""
    if isinstance(items, range) and items[_LONGEST_RANGE:]:
        raise CompileError(
            f"this goes through over {_LONGEST_RANGE:,} numbers at compile time; loop with `for` instead"
        )


def small(value: Any) -> Any:
    """The value, unless it is a container that has grown too large."""
    if isinstance(value, (*_SEQUENCES, dict)):
        _require_items(_count_items(value))
    return value


def _count_items(container: Any) -> int:
    """The items at all depths. Counting stops past the limit."""
    count, pending = 0, [container]
    while pending and count <= MAX_CONSTANT_ITEMS:
        items = pending.pop()
        count += len(items)
        if count <= MAX_CONSTANT_ITEMS and not isinstance(items, str | bytes):
            inner = items.values() if isinstance(items, dict) else items
            pending += [item for item in inner if isinstance(item, list | tuple | dict)]
    return count


def _require_items(count: int) -> None:
    if count > MAX_CONSTANT_ITEMS:
        raise CompileError(
            f"a list, tuple or string made in a kernel can have {MAX_CONSTANT_ITEMS:,} items in all; "
            "use a tile, or pass an array"
        )

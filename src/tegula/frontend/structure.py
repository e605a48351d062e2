"""Python values with run-time parts: tiles, tensors, and tuples and lists of them."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

from tegula.frontend.guards import fingerprint, is_ours
from tegula.ir.nodes import Value
from tegula.ir.types import Shape, broadcast_shapes
from tegula.language.operands import (
    OperandKind,
    Traced,
    is_numeric,
    kind_of,
    promote,
    shape_of,
    to_value,
    wrap,
)
from tegula.language.tracing import ir


class MismatchError(Exception):
    """Two values cannot be one variable."""


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type) and is_ours(value)


def has_run_time_part(value: Any) -> bool:
    if isinstance(value, (int, float, str)):
        return False
    if isinstance(value, Traced):
        return True
    if isinstance(value, list | tuple):
        return any(map(has_run_time_part, value))
    if isinstance(value, dict):
        return any(map(has_run_time_part, value.values()))
    if _is_record(value):
        return any(has_run_time_part(getattr(value, field.name)) for field in dataclasses.fields(value))
    return isinstance(value, Value)


def same(a: Any, b: Any) -> bool:
    if isinstance(a, Traced) and isinstance(b, Traced):
        return a.value is b.value and a.weak == b.weak
    return a is b or (not (has_run_time_part(a) or has_run_time_part(b)) and fingerprint(a) == fingerprint(b))


def zip_leaves(visit: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """A value of the form that `a` and `b` share, with `visit` of each pair of numbers, tiles or buffers."""
    if (is_numeric(a) and is_numeric(b)) or (
        isinstance(a, Value) and isinstance(b, Value) and a.type == b.type
    ):
        return visit(a, b)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple) and len(a) == len(b):
        items = [zip_leaves(visit, x, y) for x, y in zip(a, b)]
        return type(a)(*items) if hasattr(a, "_fields") else type(a)(items)
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        return {key: zip_leaves(visit, a[key], b[key]) for key in a}
    if _is_record(a) and type(a) is type(b):
        merged = copy.copy(a)
        for field in dataclasses.fields(a):
            x, y = getattr(a, field.name), getattr(b, field.name)
            # A field that is not compared is a name or a promise; a promise holds only if both make it.
            value = zip_leaves(_keeping_constants(visit), x, y) if field.compare else min(x, y)
            object.__setattr__(merged, field.name, value)
        return merged
    if same(a, b):
        return a
    raise MismatchError


def _keeping_constants(visit: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """A stride of 1 must stay a constant for as long as it can."""
    return lambda a, b: a if isinstance(a, int) and same(a, b) else visit(a, b)


def joint_type(a: Any, b: Any) -> tuple[OperandKind, Shape]:
    """The one type of a variable that holds `a` or `b`. What began as a literal gives way."""
    kinds, shapes = (kind_of(a), kind_of(b)), (shape_of(a), shape_of(b))
    kind, shape = promote(a, b), broadcast_shapes(*shapes)
    if shape is None or any(
        not k.weak and (k.dtype is not kind.dtype or s != shape) for k, s in zip(kinds, shapes)
    ):
        raise MismatchError
    return kind, shape


def as_type(leaf: Any, kind: OperandKind, shape: Shape) -> Value:
    return ir().broadcast(to_value(leaf, kind.dtype), shape)


def map_leaves(visit: Callable[[Any], Any], value: Any) -> Any:
    return zip_leaves(lambda leaf, _: visit(leaf), value, value)


def blank(leaf: Any, own: Any = None) -> Any:
    """A stand-in of the same type, for a path on which the leaf is never read.

    That path's `own` value serves where it can, which keeps an accumulator recognisable.
    """
    if (
        isinstance(leaf, Traced)
        and isinstance(own, Traced)
        and (own.value.type, own.weak) == (leaf.value.type, leaf.weak)
    ):
        return own
    if isinstance(leaf, Traced):
        return wrap(ir().constant(0, leaf.value.dtype, leaf.value.shape), leaf.weak)
    return ir().op("no_buffer", (), [leaf.type]).result if isinstance(leaf, Value) else leaf

"""Writes a check so that it costs at most one light pass over its own index."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tegula.ir.builder import Builder
from tegula.ir.nodes import Op, Region, Value
from tegula.ir.types import DTYPES, Shape, broadcast_shapes, uint64
from tegula.passes.checks.claims import Claim


def emit_check(builder: Builder, op: Op, claim: Claim, shown: Sequence[Value]) -> None:
    shape = broadcast_shapes(*(each.shape for each in (*claim.required, *shown)))
    assert shape is not None
    given = [_seen_from(builder, condition, shape) for condition in claim.given]
    own = [condition for condition in given if _fits(condition, shape)]
    required = _merged(builder, claim.required)
    passes = builder.constant(False, required[0].dtype)
    if len(own) < len(given):
        passes = _everywhere(builder, Claim(required, own).condition(builder))
    with _unless(builder, passes):
        builder.copy(op, [Claim(required, given).condition(builder), *shown])


def _fits(value: Value, shape: Shape) -> bool:
    return all(own in (1, extent) for own, extent in zip(value.shape[::-1], (*shape[::-1], *[1] * 64)))


def _seen_from(builder: Builder, condition: Value, shape: Shape) -> Value:
    """Of an interval along an axis that the shape lacks, it matters only whether it is empty."""
    op = condition.made_by("interval")
    return builder.apply("less", *op.operands) if op and not _fits(condition, shape) else condition


def _everywhere(builder: Builder, condition: Value) -> Value:
    axes = tuple(range(len(condition.shape)))
    return builder.reshape(builder.reduce("minimum", condition, axes), ()) if axes else condition


@contextmanager
def _unless(builder: Builder, condition: Value) -> Iterator[None]:
    if condition.constant is False:
        yield
        return
    with builder.inside(Region()) as region:
        yield
    if not condition.constant:
        builder.op("if", [builder.invert(condition)], (), [region, Region()])


def _merged(builder: Builder, conditions: Sequence[Value]) -> list[Value]:
    """`0 <= i` and `i < n` become one comparison without signs, in the dtype that the index came in."""
    *signs, last = conditions
    upper = last.made_by("less")
    if not upper or not upper["a"].dtype.is_integer or upper["b"].shape or upper["b"].bounds[0] < 0:
        return list(conditions)
    index, extent = upper.operands
    lower = signs[0].made_by("less_equal") if len(signs) == 1 else None
    if not (
        lower["a"].constant == 0 and lower["b"] is index if lower else not signs and index.bounds[0] >= 0
    ):
        return list(conditions)
    if not index.shape:
        unsigned = [builder.convert(each, uint64) for each in (index, extent)]
        return [builder.apply("less", *unsigned)] if lower else [last]
    index = _as_it_came(index)
    dtype = DTYPES[f"uint{index.dtype.bits}"]
    greatest = builder.apply("sub", builder.apply("maximum", extent, 1), 1)
    greatest = builder.apply("minimum", greatest, min(index.dtype.limits[1], extent.dtype.limits[1]))
    return [
        builder.apply("less_equal", builder.convert(index, dtype), builder.convert(greatest, dtype)),
        builder.apply("less", 0, extent),
    ]


def _as_it_came(index: Value) -> Value:
    """The same numbers, before they were widened."""
    op = index.made_by("convert")
    if op and op["a"].dtype.is_integer and op["a"].dtype.bits < index.dtype.bits and index.dtype.kind == "i":
        return _as_it_came(op["a"])
    return index

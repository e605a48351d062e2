"""Writes a check so that it costs at most one light pass over its own index."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from tegula.ir.builder import Builder, DeferringBuilder
from tegula.ir.nodes import Op, Region, Value
from tegula.ir.types import DTYPES, Shape, broadcast_shapes, uint64
from tegula.passes.checks.claims import Claim
from tegula.passes.checks.facts import Knowledge
from tegula.passes.checks.linear import Linear, added, shifted
from tegula.passes.checks.ranges import RangeTests


def emit_check(builder: Builder, facts: Knowledge, op: Op, claim: Claim, shown: Sequence[Value]) -> bool:
    """Gives whether the check runs only after a test of scalars has failed."""
    shape = broadcast_shapes(*(each.shape for each in (*claim.required, *shown)))
    assert shape is not None
    given = [_seen_from(builder, condition, shape) for condition in claim.given]
    own = [condition for condition in given if _fits(condition, shape)]
    required = _merged(builder, claim.required)
    passes = quick = _test_of_scalars(builder, facts, claim) if shape else None
    if not passes and len(own) < len(given):
        passes = _everywhere(builder, Claim(required, own).condition(builder))
    with _unless(builder, passes) if passes else nullcontext():
        builder.copy(op, [Claim(required, given).condition(builder), *shown])
    return quick is not None


def _test_of_scalars(builder: Builder, facts: Knowledge, claim: Claim) -> Value | None:
    later = DeferringBuilder()
    ranges = RangeTests(facts, later, lambda value: None if value.shape else value)
    margins, tests = facts.margins_of(claim.given), []
    for op in filter(None, (each.made_by("interval") for each in claim.given)):
        position: Linear = {builder.iota(op.result.shape, 0): 1}
        start, stop = map(facts.form, op.operands)
        margins += added(position, start, -1), added(shifted(stop, -1), position, -1)
    for condition in claim.required:
        if facts.holds(condition, claim.given):
            continue
        if (margin := facts.margin(condition)) is None or (
            found := ranges.sufficient(margin, margins)
        ) is None:
            return None
        tests += found
    return later.emit(later.all(tests), builder)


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
        sides = (builder.convert(each, uint64) for each in (index, extent))
        return [builder.apply("less", *sides)] if lower else [last]
    index = _as_it_came(index)
    dtype = DTYPES[f"uint{index.dtype.bits}"]
    unsigned, top = builder.convert(index, dtype), min(index.dtype.limits[1], extent.dtype.limits[1])
    if index.dtype is not dtype:
        limit = builder.apply("minimum", extent, min(top + 1, extent.dtype.limits[1]))
        return [builder.apply("less", unsigned, builder.convert(limit, dtype))]
    # The dtype may not hold the extent.
    greatest = builder.clamp(builder.apply("sub", builder.apply("maximum", extent, 1), 1), 0, top)
    return [
        builder.apply("less_equal", unsigned, builder.convert(greatest, dtype)),
        builder.apply("less", 0, extent),
    ]


def _as_it_came(index: Value) -> Value:
    """The same numbers, before they were widened."""
    op = index.made_by("convert")
    if op and op["a"].dtype.is_integer and op["a"].dtype.bits < index.dtype.bits and index.dtype.kind == "i":
        return _as_it_came(op["a"])
    return index

"""Valid regions through shape operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from tegula.ir.nodes import Op, Value
from tegula.ir.types import Shape, TileType, bool_
from tegula.language.padding.validity import Axis, Interval, Ragged, Regions, Validity, all_axes


def reshape_groups(source: Shape, result: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The runs of axes that hold the same elements before and after. Axes of extent 1 are in none."""
    pending = [[axis for axis in range(-len(shape), 0) if shape[axis] > 1] for shape in (source, result)]
    while pending[0]:
        before, after = [pending[0].pop(0)], [pending[1].pop(0)]
        while (excess := math.prod(source[a] for a in before) - math.prod(result[a] for a in after)) != 0:
            (after if excess > 0 else before).append(pending[excess > 0].pop(0))
        yield before, after


def may_leave_ragged(op: Op) -> bool:
    if op.name == "reshape":
        return any(len(a) + len(b) > 2 for a, b in reshape_groups(op.operands[0].shape, op.result.shape))
    return op.name == "concat"


def rearranged(regions: Regions, op: Op, parts: Sequence[Validity]) -> Validity:
    """The region of the result of a shape operation, from those of its operands."""
    builder = regions.builder
    box, flags = _RULES[op.name](regions, op, *parts)
    flag = builder.any([*flags, *(part.ragged.flag for part in parts if part.ragged)])
    if flag.constant is False:
        return Validity(box.intervals)
    # The exact mask takes the same path as the elements.
    shapes = [operand.shape for operand in op.operands]
    masks = [builder.broadcast(regions.mask(part, shape), shape) for part, shape in zip(parts, shapes)]
    mask = builder.pure(op.name, masks, TileType(bool_, op.result.shape), **op.attributes)
    return Validity(box.intervals, Ragged(flag, mask))


Outcome = tuple[Validity, list[Value]]
"""A box around the present elements, and conditions under which they do not fill it."""


def _broadcast(regions: Regions, op: Op, validity: Validity) -> Outcome:
    return regions.broadcast(validity, op.operands[0].shape, op.result.shape), []


def _transpose(regions: Regions, op: Op, validity: Validity) -> Outcome:
    order = op.attributes["axes"]
    places: dict[Axis, Axis] = {old - len(order): new - len(order) for new, old in enumerate(order)}
    return Validity({places.get(axis): span for axis, span in validity.intervals.items()}), []


def _slice(regions: Regions, op: Op, validity: Validity) -> Outcome:
    apply = regions.builder.apply

    def moved(axis: int, span: Interval) -> Interval:
        start, step, extent = (
            op.attributes["starts"][axis],
            op.attributes["steps"][axis],
            op.result.shape[axis],
        )
        if (start, step, extent) == (0, 1, op.operands[0].shape[axis]):
            return span
        if step > 0:
            reaches = [apply("add", bound, step - 1 - start) for bound in span]
        else:
            reaches = [apply("sub", start - step, span[place]) for place in (1, 0, 3, 2)]
        bounds = [regions.builder.clamp(apply("floor_divide", r, abs(step)), 0, extent) for r in reaches]
        picked = regions.exact(*bounds[:2]) if regions.is_exact(span) else regions.within(*bounds)
        return regions.limit_if(regions.sets_limit([span]), picked, extent)

    return Validity({a: span if a is None else moved(a, span) for a, span in validity.intervals.items()}), []


def _reshape(regions: Regions, op: Op, validity: Validity) -> Outcome:
    source, result = op.operands[0].shape, op.result.shape
    groups = list(reshape_groups(source, result))
    # An axis of extent 1 keeps its identity where the reshape only adds or drops other such axes.
    units: dict[int, int] = {}
    if len(source) == len(result) or source == result[-len(source) :] or result == source[-len(result) :]:
        units = {a: a for a in range(-min(len(source), len(result)), 0) if source[a] == result[a] == 1}
    elif source == result[: len(source)] or result == source[: len(result)]:
        shared = range(min(len(source), len(result)))
        units = {a - len(source): a - len(result) for a in shared if source[a] == 1}
    groups += [([before], [after]) for before, after in units.items()]
    validity = regions.drop(
        validity, [a for a in range(-len(source), 0) if source[a] == 1 and a not in units]
    )

    intervals = dict(validity.without(range(-len(source), 0)).intervals)
    flags: list[Value] = []
    for before, after in groups:
        if not any(axis in validity.intervals for axis in before):
            continue
        spans = [regions.interval(validity, source, axis) for axis in before]
        if len(before) == len(after) == 1:
            intervals[after[0]] = spans[0]
            continue
        builder = regions.builder
        start, stop, gapped = _flatten(regions, spans, [source[axis] for axis in before])
        pieces, broken = _split(regions, start, stop, [result[axis] for axis in after])
        ragged = builder.any([gapped, broken, *(regions.escapes(span, span) for span in spans)])
        flags.append(ragged)
        for axis, (low, high) in zip(after, pieces):
            span = regions.exact(builder.where(ragged, 0, low), builder.where(ragged, result[axis], high))
            intervals[axis] = regions.limit_if(regions.sets_limit(spans), span, result[axis])
    return Validity(intervals), flags


def _flatten(
    regions: Regions, spans: Sequence[Interval], extents: Sequence[int]
) -> tuple[Value, Value, Value]:
    """The row-major positions that a box lies between, and whether it leaves gaps there."""
    builder, apply = regions.builder, regions.builder.apply
    first, last, count = builder.constant(0), builder.constant(0), builder.constant(1)
    for span, extent in zip(spans, extents):
        first = apply("add", apply("mul", first, extent), span.start)
        last = apply("add", apply("mul", last, extent), apply("sub", span.stop, 1))
        count = apply("mul", count, regions.length(span))
    filled, stop = apply("less", 0, count), apply("add", first, count)
    gapped = builder.all([filled, apply("not_equal", apply("add", last, 1), stop)])
    return builder.where(filled, first, 0), builder.where(filled, stop, 0), gapped


def _split(
    regions: Regions, start: Value, stop: Value, extents: Sequence[int]
) -> tuple[list[tuple[Value, Value]], Value]:
    """The box whose corners are the row-major positions `start` and `stop - 1`, and whether it differs."""
    builder, apply = regions.builder, regions.builder.apply
    if len(extents) == 1:
        return [(builder.clamp(start, 0, extents[0]), builder.clamp(stop, 0, extents[0]))], builder.any([])
    filled, count = apply("less", start, stop), builder.constant(1)
    pieces = []
    for place, extent in enumerate(extents):
        inner = math.prod(extents[place + 1 :])
        low, high = (
            apply("remainder", apply("floor_divide", p, inner), extent)
            for p in (start, apply("sub", stop, 1))
        )
        high = builder.where(filled, apply("add", high, 1), 0)
        count = apply("mul", count, apply("maximum", apply("sub", high, low), 0))
        pieces.append((low, high))
    return pieces, apply("not_equal", count, apply("sub", stop, start))


def _concat(regions: Regions, op: Op, *parts: Validity) -> Outcome:
    """The box around all the parts' boxes is exact when it has as many elements as they have together."""
    builder, apply = regions.builder, regions.builder.apply
    shape = op.result.shape
    along = op.attributes["axis"] - len(shape)
    axes = [a for a in range(-len(shape), 0) if a == along or any(a in part.intervals for part in parts)]
    hull = {axis: (builder.constant(shape[axis]), builder.constant(0)) for axis in axes}
    total, shift, flags = builder.constant(0), 0, []
    for part, operand in zip(parts, op.operands):
        spans = {axis: regions.interval(part, operand.shape, axis) for axis in all_axes(shape)}
        count = reduce(
            lambda n, axis: apply("mul", n, regions.length(spans[axis])), axes, regions.length(spans[None])
        )
        filled = apply("less", 0, count)
        for axis, (low, high) in hull.items():
            start, stop = (apply("add", bound, shift * (axis == along)) for bound in spans[axis][:2])
            hull[axis] = (
                builder.where(filled, apply("minimum", low, start), low),
                builder.where(filled, apply("maximum", high, stop), high),
            )
        flags += [regions.escapes(span, span) for axis, span in part.intervals.items() if axis is not None]
        total, shift = apply("add", total, count), shift + operand.shape[along]
    limited = regions.sets_limit(span for part in parts for span in part.intervals.values())
    box = Validity(
        {
            axis: regions.limit_if(limited, regions.exact(apply("minimum", low, high), high), shape[axis])
            for axis, (low, high) in hull.items()
        }
    )
    volume = reduce(
        lambda n, span: apply("mul", n, regions.length(span)), box.intervals.values(), builder.constant(1)
    )
    return box, [*flags, apply("not_equal", volume, total)]


_RULES: dict[str, Callable[..., Outcome]] = {
    "broadcast": _broadcast,
    "transpose": _transpose,
    "slice": _slice,
    "reshape": _reshape,
    "concat": _concat,
}
REARRANGING = frozenset(_RULES)

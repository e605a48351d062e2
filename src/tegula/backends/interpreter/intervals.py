"""Interval arithmetic that bounds what any correct back end may give for an operation.

The ends of an interval have the value's own dtype. Rounding is monotonic, so an exact operation on the ends
bounds its result with nothing added, and a value that no inexact operation has touched stays a point.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tegula.backends.interpreter.memory import Array
from tegula.backends.interpreter.rules import REARRANGING, RULES, accumulated, product_slices, whole_order
from tegula.ir import semantics
from tegula.ir.nodes import Op
from tegula.ir.types import DType, as_dtype, float64

_TWO_ULP = "exp", "exp2", "log", "log2"
_SCRAMBLING = "bitcast", "bitwise_and", "bitwise_or", "bitwise_xor"
_TF32_EPSILON = 2.0**-10


class Enclosure(NamedTuple):
    """The ends are NaN where the value must be NaN. From -inf to inf means anything, NaN included."""

    low: Array
    high: Array

    @property
    def is_open(self) -> Any:
        """Where back ends may differ."""
        return self.low < self.high

    @property
    def is_anything(self) -> Any:
        if self.low.dtype.kind == "b":
            return np.zeros_like(self.low)
        least, greatest = _whole_range(as_dtype(self.low.dtype) or float64)
        return (self.low == least) & (self.high == greatest)

    def radius(self, centre: Array) -> Array:
        """How far from `centre` a value may be, in float64."""
        low, high, centre = (each.astype(np.float64) for each in (*self, centre))
        return np.where(self.is_open, np.fmax(np.fmax(high - centre, centre - low), 0), 0)

    def or_anything(self, where: Any, dtype: DType) -> Enclosure:
        ends = _whole_range(dtype)
        return Enclosure(*(np.where(where, np.array(end, dtype.numpy), own) for end, own in zip(ends, self)))


def _whole_range(dtype: DType) -> tuple[Any, Any]:
    return (-dtype.largest, dtype.largest) if dtype.is_float and not dtype.has_infinity else dtype.limits


def magnitude(values: Array) -> Array:
    """Absolute values in float64. Infinities and NaN do not round, so they count as 0."""
    return np.nan_to_num(np.abs(values.astype(np.float64)), nan=0, posinf=0)


def rounding_error(size: Any, ulps: Any, dtype: DType) -> Any:
    """So many ulps of numbers of this size. bfloat16 products and softmax may lose float32's subnormals."""
    precision, max_exponent = dtype.format
    epsilon, least_normal = 2.0 ** (1 - precision), 2.0 ** (1 - max_exponent)
    return ulps * (size * epsilon + least_normal * (epsilon if dtype.name == "float16" else 1))


def widened(interval: Enclosure, radius: Any, dtype: DType) -> Enclosure:
    low, high = (end.astype(np.float64) for end in interval)
    ends = (semantics.evaluate("convert", [end], dtype) for end in (low - radius, high + radius))
    return Enclosure(*ends).or_anything(~np.isfinite(radius), dtype)


def within_ulps(interval: Enclosure, ulps: Any, dtype: DType) -> Enclosure:
    return widened(interval, rounding_error(np.maximum(*map(magnitude, interval)), ulps, dtype), dtype)


def is_inexact(op: Op) -> bool:
    """Whether back ends may differ, given the same operands."""
    sums = op.name == "matmul" or op.attributes.get("combine") in ("add", "mul")
    return op.result.dtype.is_float and (op.definition.approximate or sums)


def bound(op: Op, operands: Sequence[Array], intervals: Sequence[Enclosure], result: Array) -> Enclosure:
    """The interval of the result of an operation without effects."""
    if op.definition.elementwise:
        return _elementwise(op, operands, intervals, result)
    if op.name in REARRANGING:
        return Enclosure(*(RULES[op.name](op, *ends) for ends in zip(*intervals)))
    if op.name in _RULES:
        return _RULES[op.name](op, operands, intervals, result)
    return Enclosure(result, result).or_anything(
        any(each.is_open.any() for each in intervals), op.result.dtype
    )


def _elementwise(
    op: Op, operands: Sequence[Array], intervals: Sequence[Enclosure], result: Array
) -> Enclosure:
    dtype = op.result.dtype
    choices = (each if each.low is not each.high else each[:1] for each in intervals)
    corners = [
        semantics.evaluate(op.name, ends, dtype, **op.attributes) for ends in itertools.product(*choices)
    ]
    hull = Enclosure(*(np.asarray(reduce(pick, corners, result)) for pick in (np.minimum, np.maximum)))
    jumps = _may_jump(op, operands, intervals)
    if dtype.is_float:
        jumps = jumps | reduce(np.logical_or, (np.isnan(each) != np.isnan(result) for each in corners))
        if op.name in ("abs", "cosh", "pow"):
            # The least value is not at an end, if 0 is between them.
            least = semantics.evaluate(op.name, [np.zeros_like(operands[0]), *operands[1:]], dtype)
            hull = hull._replace(low=np.where(_spans_zero(intervals[0]), np.fmin(least, hull.low), hull.low))
        if op.name == "multiply_add":
            product = magnitude(operands[0]) * magnitude(operands[1])
            hull = widened(hull, rounding_error(product + magnitude(result), 1, dtype), dtype)
        elif op.definition.approximate:
            # The interpreter's own result is up to an ulp from the true one. Limits at infinity are exact.
            is_limit = np.isinf(operands[0]) & ~intervals[0].is_open
            hull = within_ulps(hull, ~is_limit * (1 + (2 if op.name in _TWO_ULP else 4)), dtype)
    return hull.or_anything(jumps, dtype)


def _spans_zero(interval: Enclosure) -> Any:
    return interval.is_open & (interval.low <= 0) & (interval.high >= 0)


def _may_jump(op: Op, operands: Sequence[Array], intervals: Sequence[Enclosure]) -> Any:
    """Where the ends of the operands say nothing of what lies between them."""
    a, b = intervals[0], intervals[-1]
    match op.name:
        case "equal" | "not_equal" if op["a"] is not op["b"]:
            return (a.is_open | b.is_open) & (a.low <= b.high) & (b.low <= a.high)
        case "div" | "floor_divide" | "reciprocal":
            return _spans_zero(b)
        case "remainder" | "fmod":
            turns = [np.floor(x.astype(np.float64) / y.astype(np.float64)) for x in a for y in b]
            return reduce(np.minimum, turns) < reduce(np.maximum, turns)
        case "sin" | "cos":
            return a.radius(operands[0]) > 2**-6
        case "tan":
            return a.is_open & (a.radius(operands[0]) >= np.abs(np.cos(operands[0].astype(np.float64))))
        case "convert" if op.result.dtype.is_bool:
            return _spans_zero(a)
    return op.name in _SCRAMBLING and not op.result.dtype.is_bool and (a.is_open | b.is_open)


def _reduction(op: Op, operands: Sequence[Array], intervals: Sequence[Enclosure], result: Array) -> Enclosure:
    dtype, combine, (tile, *mask) = op.result.dtype, op.attributes["combine"], operands
    if not is_inexact(op):
        ends = Enclosure(*(np.asarray(RULES[op.name](op, end, *mask)) for end in intervals[0]))
        return ends.or_anything(combine == "mul" and ends.low != ends.high, dtype)

    def total(values: Array) -> Any:
        return RULES[op.name](op, values, *mask)

    size, radius = magnitude(tile), intervals[0].radius(tile)
    if combine == "mul":
        count = (
            np.broadcast_to(mask[0], tile.shape).sum(op.attributes["axes"], keepdims=True)
            if mask
            else accumulated(op, np.add, np.ones(tile.shape))
        )
        inherited = total(size + radius) - total(size)
    else:
        count, inherited = total(np.ones(tile.shape)), total(radius)
    # In any order, each of the count - 1 steps is off by half an ulp of the total size, on both sides.
    return widened(Enclosure(result, result), inherited + rounding_error(total(size), count, dtype), dtype)


def _matmul(op: Op, operands: Sequence[Array], intervals: Sequence[Enclosure], result: Array) -> Enclosure:
    dtype, (m, k, n) = op.result.dtype, product_slices(operands[3:])
    a, b, acc = map(magnitude, operands[:3])
    ra, rb, racc = (interval.radius(value) for interval, value in zip(intervals, operands[:3]))
    a, ra, b, rb = a[..., m, k], ra[..., m, k], b[..., k, n], rb[..., k, n]
    radius = np.broadcast_to(racc, result.shape).copy()
    if ra.any() or rb.any():
        radius[..., m, n] += ra @ (b + rb) + a @ rb
    if not dtype.is_float:
        return Enclosure(result, result).or_anything(radius != 0, dtype)
    size, start = a @ b, np.broadcast_to(acc, result.shape)[..., m, n]
    radius[..., m, n] += rounding_error(size + start, a.shape[-1] + 1, dtype)
    if op.attributes["precision"] == "tf32":
        radius[..., m, n] += 2 * _TF32_EPSILON * size
    if op["a"].dtype.name == "bfloat16":
        partners = a.sum(-1, keepdims=True) + b.sum(-2, keepdims=True)
        radius[..., m, n] += rounding_error(0, partners, dtype)
    return widened(Enclosure(result, result), radius, dtype)


def _argsort(op: Op, operands: Sequence[Array], intervals: Sequence[Enclosure], result: Array) -> Enclosure:
    """A place in the order is open if its element's interval meets that of another."""
    order, mask = whole_order(op, *operands), np.broadcast_to(operands[1], operands[0].shape)
    low, high = (np.where(mask, end.astype(np.float64), np.nan) for end in intervals[0])
    low, high = (-high, -low) if op.attributes["descending"] else (low, high)
    low, high = (np.take_along_axis(end, order, -1) for end in (low, high))
    # Whether any element up to a place can pass any after it.
    crossing = np.fmax.accumulate(high, -1)[..., :-1] >= np.fmin.accumulate(low[..., :0:-1], -1)[..., ::-1]
    tied = np.zeros(order.shape, bool)
    tied[..., 1:] = crossing
    tied[..., :-1] |= crossing
    return Enclosure(result, result).or_anything(tied[..., : result.shape[-1]], op.result.dtype)


def _take(op: Op, operands: Sequence[Array], intervals: Sequence[Enclosure], result: Array) -> Enclosure:
    tile, unsure = intervals[0], intervals[1].is_open
    hull = (pick.reduce(end, -1, keepdims=True) for pick, end in zip((np.fmin, np.fmax), tile))
    taken = (RULES["take"](op, end, operands[1]) for end in tile)
    return Enclosure(*(np.where(unsure, widest, own) for widest, own in zip(hull, taken)))


def _put(op: Op, operands: Sequence[Array], intervals: Sequence[Enclosure], result: Array) -> Enclosure:
    ends = (RULES["put"](op, *pair, *operands[2:]) for pair in zip(*intervals[:2]))
    return Enclosure(*ends).or_anything(any(first.is_open for first in intervals[2:]), op.result.dtype)


_RULES = {
    "put": _put,
    "reduce": _reduction,
    "scan": _reduction,
    "matmul": _matmul,
    "argsort": _argsort,
    "take": _take,
}

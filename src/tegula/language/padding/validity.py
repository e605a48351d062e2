"""The valid region of a tile, and its arithmetic at run time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tegula.ir.builder import Builder
from tegula.ir.nodes import Value
from tegula.ir.types import Shape, bool_

Axis = int | None
"""A negative axis, so that broadcasting lines axes up. None stands for every dropped axis, of extent 1."""


class Interval(NamedTuple):
    """The present positions [start, stop) of one axis.

    [outer_start, outer_stop) spans the intervals of all the tiles that were combined into this one.
    Where it reaches further than the interval, those tiles disagreed.
    """

    start: Value
    stop: Value
    outer_start: Value
    outer_stop: Value


class Ragged(NamedTuple):
    """The present elements after a `reshape` or `concat`. While `flag` holds, intervals only enclose them."""

    flag: Value
    mask: Value


class Validity(NamedTuple):
    """An axis without an interval has no limit."""

    intervals: Mapping[Axis, Interval] = {}
    ragged: Ragged | None = None

    @property
    def limited(self) -> bool:
        return bool(self.intervals or self.ragged)

    def without(self, axes: Iterable[Axis]) -> Validity:
        dropped = set(axes)
        return Validity({axis: span for axis, span in self.intervals.items() if axis not in dropped})


def all_axes(shape: Shape) -> list[Axis]:
    return [None, *range(-len(shape), 0)]


def extent_of(shape: Shape, axis: Axis) -> int:
    return 1 if axis is None else shape[axis]


class Regions:
    """Emits the scalar arithmetic of valid regions."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def exact(self, start: Value, stop: Value) -> Interval:
        """The interval of one tile alone."""
        if start.constant == 0:
            return Interval(start, stop, start, stop)
        # Every empty interval is the same one, wherever it lies.
        filled = self.builder.apply("less", start, stop)
        return Interval(
            start, stop, self.builder.where(filled, start, 0), self.builder.where(filled, stop, 0)
        )

    def interval(self, validity: Validity, shape: Shape, axis: Axis) -> Interval:
        if axis in validity.intervals:
            return validity.intervals[axis]
        zero, extent = self.builder.constant(0), self.builder.constant(extent_of(shape, axis))
        return Interval(zero, extent, extent, zero)

    def length(self, interval: Interval) -> Value:
        return self.builder.apply("maximum", self.builder.apply("sub", interval.stop, interval.start), 0)

    def any_present(self, validity: Validity) -> Value:
        return self.builder.all(self.builder.apply("less", *span[:2]) for span in validity.intervals.values())

    def escapes(self, outer: Interval, inner: Interval) -> Value:
        """Whether some tile behind `outer` had a present position that `inner` lacks."""
        apply = self.builder.apply
        beyond = [apply("less", outer.outer_start, inner.start), apply("less", inner.stop, outer.outer_stop)]
        if outer is inner and inner.outer_start.made_by("where") and self.exact(*inner[:2]) == inner:
            return self.builder.constant(False, bool_)
        return self.builder.all(
            [self.builder.any(beyond), apply("less", outer.outer_start, outer.outer_stop)]
        )

    def box_mask(self, validity: Validity, shape: Shape) -> Value:
        builder = self.builder
        return builder.all(
            builder.apply("less", span.start, span.stop)
            if axis is None
            else builder.interval(span.start, span.stop, shape, axis)
            for axis, span in validity.intervals.items()
        )

    def mask(self, validity: Validity, shape: Shape) -> Value:
        """Whether each element is present; it broadcasts to `shape`."""
        box = self.box_mask(validity, shape)
        return self.builder.all([box, validity.ragged.mask]) if validity.ragged else box

    def intersect(self, *parts: Validity) -> Validity:
        intervals: dict[Axis, Interval] = {}
        builder = self.builder
        for part in parts:
            for axis, span in part.intervals.items():
                other = intervals.get(axis, span)
                names = ("maximum", "minimum", "minimum", "maximum")
                intervals[axis] = span if other == span else Interval(*map(builder.apply, names, other, span))
        ragged = [part.ragged for part in parts if part.ragged]
        flags, masks = [item.flag for item in ragged], [item.mask for item in ragged]
        return Validity(intervals, Ragged(builder.any(flags), builder.all(masks)) if ragged else None)

    def drop(self, validity: Validity, axes: Iterable[Axis]) -> Validity:
        """Removes axes. If one of them has nothing present, then nothing is."""
        gone = {axis: validity.intervals[axis] for axis in axes if axis in validity.intervals}
        if not gone:
            return validity
        kept = validity.without(gone)._replace(ragged=validity.ragged)
        return self.intersect(kept, self.only_if(self.any_present(Validity(gone))))

    def only_if(self, condition: Value) -> Validity:
        zero = self.builder.constant(0)
        return Validity({None: self.exact(zero, self.builder.where(condition, 1, 0))})

    def broadcast(self, validity: Validity, shape: Shape, result: Shape) -> Validity:
        stretched = [axis for axis in validity.intervals if axis is not None and shape[axis] != result[axis]]
        return self.drop(validity, stretched)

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
    Where it reaches further than the interval, those tiles disagreed. It is [0, 0) if they were all empty,
    and runs backwards if a branch or a loop gave a tile that sets no limit.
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
        self._certain: set[Interval] = set()
        """Intervals that set a limit on every path."""

    def exact(self, start: Value, stop: Value) -> Interval:
        """The interval of one tile alone."""
        return self.within(start, stop, start, stop)

    def within(self, start: Value, stop: Value, outer_start: Value, outer_stop: Value) -> Interval:
        """An interval that sets a limit. Every empty outer interval is the same one, wherever it lies."""
        outer = outer_start, outer_stop
        if outer_start.constant != 0:
            filled = self.builder.apply("less", *outer)
            outer = self.builder.where(filled, outer_start, 0), self.builder.where(filled, outer_stop, 0)
        span = Interval(start, stop, *outer)
        self._certain.add(span)
        return span

    def is_exact(self, span: Interval) -> bool:
        return span in self._certain and self.exact(span.start, span.stop) == span

    def sets_limit(self, spans: Iterable[Interval]) -> Value:
        """Whether one of the intervals does, on the path that the block took."""
        builder = self.builder
        return builder.any(
            builder.constant(True, bool_) if span in self._certain else builder.apply("less_equal", *span[2:])
            for span in spans
        )

    def limit_if(self, condition: Value, span: Interval, extent: int) -> Interval:
        """Unless `condition` holds, `span` must cover its axis, and the result sets no limit."""
        where = self.builder.where
        return Interval(*span[:2], where(condition, span.outer_start, extent), where(condition, span[3], 0))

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
        if outer is inner and self.is_exact(inner):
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
                if other in self._certain or span in self._certain:
                    self._certain.add(intervals[axis])
        ragged = [part.ragged for part in parts if part.ragged]
        flags, masks = [item.flag for item in ragged], [item.mask for item in ragged]
        return Validity(intervals, Ragged(builder.any(flags), builder.all(masks)) if ragged else None)

    def drop(self, validity: Validity, axes: Iterable[Axis]) -> Validity:
        """Removes axes. If one of them has nothing present, then nothing is."""
        gone = {axis: validity.intervals[axis] for axis in axes if axis in validity.intervals}
        if not gone:
            return validity
        kept = validity.without(gone)._replace(ragged=validity.ragged)
        count = self.builder.where(self.any_present(Validity(gone)), 1, 0)
        span = self.limit_if(self.sets_limit(gone.values()), self.exact(self.builder.constant(0), count), 1)
        return self.intersect(kept, Validity({None: span}))

    def broadcast(self, validity: Validity, shape: Shape, result: Shape) -> Validity:
        stretched = [axis for axis in validity.intervals if axis is not None and shape[axis] != result[axis]]
        return self.drop(validity, stretched)

"""Sets of positions in a tile, and their arithmetic at run time.

A set is a box, which costs a few scalars. Only `reshape` and `concat` can leave gaps in one.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from tegula.ir.builder import Builder, DeferringBuilder
from tegula.ir.nodes import Value
from tegula.ir.types import Shape, bool_

Axis = int | None
"""A negative axis, so that broadcasting lines axes up. None stands for every dropped axis, of extent 1."""
GapAxes = frozenset[int]
_MOST_SORTED_ENDS = 6


class Interval(NamedTuple):
    """The positions [start, stop) of one axis. Along the axis None, it starts at 0."""

    start: Value
    stop: Value
    binding: Value
    """False on a path where the tile sets no limit. The interval is then the whole axis."""


class Gaps(NamedTuple):
    mask: Value
    """False at the gaps. It is deferred, so that it is computed only where it is needed."""
    flag: Value
    """Whether there may be any. It never holds for an interior tile."""
    cheap: bool = False
    """The mask is arithmetic on positions, which costs less than a branch around it."""
    rows: int | None = None
    """An axis along which no position of the box is all gaps."""


class Cover(NamedTuple):
    """The positions that lie in every interval and in no gap."""

    intervals: Mapping[Axis, Interval] = {}
    gaps: Mapping[GapAxes, Gaps] = {}
    """Keyed by the axes that each mask varies along."""

    def __bool__(self) -> bool:
        return bool(self.intervals or self.gaps)

    def along(self, axes: Collection[Axis]) -> Cover:
        """The limits that involve one of these axes. A gap that takes up the whole tile lies along None."""
        return Cover(
            {axis: each for axis, each in self.intervals.items() if axis in axes},
            {key: each for key, each in self.gaps.items() if not (key or {None}).isdisjoint(axes)},
        )

    def without(self, axes: Collection[Axis]) -> Cover:
        """The limits that involve none of these axes."""
        return self.besides(self.along(axes))

    def besides(self, other: Cover) -> Cover:
        """The limits that `other` does not have too."""
        return Cover(
            {axis: each for axis, each in self.intervals.items() if other.intervals.get(axis) != each},
            {key: each for key, each in self.gaps.items() if other.gaps.get(key) != each},
        )

    def with_interval(self, axis: Axis, interval: Interval) -> Cover:
        return Cover({**self.intervals, axis: interval}, self.gaps)


def extent_of(shape: Shape, axis: Axis) -> int:
    return 1 if axis is None else shape[axis]


def shape_along(shape: Shape, axes: Collection[Axis]) -> Shape:
    """The shape, with extent 1 along all other axes."""
    return tuple(shape[axis] if axis in axes else 1 for axis in range(-len(shape), 0))


def is_same(a: Value, b: Value) -> bool:
    return a is b or (a.constant is not None and a.constant == b.constant)


class Covers:
    """Emits the arithmetic of covers: scalars through `builder`, and masks of gaps through `later`."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.later = DeferringBuilder()
        self._ranks: dict[Value, int] = {}
        self._extremes: set[Value] = set()

    def extreme(self, name: str, *ends: Value) -> Value:
        """The minimum or maximum, in one order however the ends met, so that equal limits are one value."""
        terms = list(dict.fromkeys(term for end in ends for term in self._terms(name, end)))
        if len(terms) > _MOST_SORTED_ENDS:
            return self.builder.chain(name, ends)
        for term in terms:
            self._ranks.setdefault(term, len(self._ranks))
        result, *rest = sorted(terms, key=self._ranks.__getitem__)
        for term in rest:
            pair, result = (result, term), self.builder.apply(name, result, term)
            if result not in pair:
                self._extremes.add(result)
        return result

    def _terms(self, name: str, end: Value) -> list[Value]:
        op = end.made_by(name) if end in self._extremes else None
        return [term for operand in op.operands for term in self._terms(name, operand)] if op else [end]

    def truth(self, holds: bool) -> Value:
        return self.builder.constant(holds, bool_)

    def limit(self, start: Value | int, stop: Value | int, binding: Value | bool = True) -> Interval:
        start, stop = (end if isinstance(end, Value) else self.builder.constant(end) for end in (start, stop))
        return Interval(start, stop, binding if isinstance(binding, Value) else self.truth(binding))

    def limit_if(self, binding: Value, start: Value, stop: Value, extent: int) -> Interval:
        where = self.builder.where
        return Interval(where(binding, start, 0), where(binding, stop, extent), binding)

    def interval(self, cover: Cover, shape: Shape, axis: Axis) -> Interval:
        return cover.intervals.get(axis) or self.limit(0, extent_of(shape, axis), False)

    def length(self, interval: Interval) -> Value:
        return self.builder.apply("maximum", self.builder.apply("sub", interval.stop, interval.start), 0)

    def is_filled(self, cover: Cover) -> Value:
        """Whether the box has any position."""
        return self.builder.all(self.builder.apply("less", *each[:2]) for each in cover.intervals.values())

    def is_binding(self, cover: Cover) -> Value:
        return self.builder.any(each.binding for each in cover.intervals.values())

    def has_gaps(self, cover: Cover) -> Value:
        return self.builder.any(each.flag for each in cover.gaps.values())

    def box_mask(self, cover: Cover, shape: Shape, builder: Builder) -> Value:
        return builder.all(
            builder.apply("less", start, stop) if axis is None else builder.interval(start, stop, shape, axis)
            for axis, (start, stop, _) in cover.intervals.items()
        )

    def deferred_mask(self, cover: Cover, shape: Shape) -> Value:
        gaps = (each.mask for each in cover.gaps.values())
        return self.later.all([self.box_mask(cover, shape, self.later), *gaps])

    def mask(self, cover: Cover, shape: Shape) -> Value:
        """Whether each position is covered. It broadcasts to `shape`."""
        gaps = (self.later.emit(each.mask, self.builder) for each in cover.gaps.values())
        return self.builder.all([self.box_mask(cover, shape, self.builder), *gaps])

    def gapped(self, mask: Value, flag: Value, cheap: bool = False, rows: int | None = None) -> Cover:
        axes = frozenset(axis for axis in range(-len(mask.shape), 0) if mask.shape[axis] > 1)
        return Cover() if flag.constant is False else Cover({}, {axes: Gaps(mask, flag, cheap, rows)})

    def with_masks(
        self, cover: Cover, change: Callable[[GapAxes, Value], Value], cheap: bool = True
    ) -> Cover:
        """The gaps of a cover alone, each with a changed mask."""
        return self.meet(
            *(
                self.gapped(change(key, each.mask), each.flag, cheap and each.cheap)
                for key, each in cover.gaps.items()
            )
        )

    def meet(self, *covers: Cover) -> Cover:
        """The positions that are in all."""
        if len(limiting := [cover for cover in covers if cover]) < 2:
            return limiting[0] if limiting else Cover()
        intervals: dict[Axis, Interval] = {}
        gaps: dict[GapAxes, Gaps] = {}
        for cover in limiting:
            for axis, new in cover.intervals.items():
                if (old := intervals.setdefault(axis, new)) != new:
                    intervals[axis] = Interval(
                        self.extreme("maximum", old.start, new.start),
                        self.extreme("minimum", old.stop, new.stop),
                        self.builder.apply("bitwise_or", old.binding, new.binding),
                    )
            for key, more in cover.gaps.items():
                if (some := gaps.setdefault(key, more)) != more:
                    mask, flag = self.later.all([some.mask, more.mask]), self.builder.any([some[1], more[1]])
                    gaps[key] = Gaps(mask, flag, some.cheap and more.cheap)
        return Cover(intervals, gaps)

    def join(self, a: Cover, b: Cover, shape: Shape) -> Cover:
        """The box around both. Along an axis where one sets no limit, it takes the size of the other."""
        if not (a and b) or a == b:
            return a or b
        intervals = {**a.intervals, **b.intervals}
        for axis in a.intervals:
            intervals[axis] = self.hull([a.intervals[axis], intervals[axis]], extent_of(shape, axis))
        return self.meet(Cover(intervals), self._unfilled(a, b, shape), self._unfilled(b, a, shape))

    def hull(self, intervals: Iterable[Interval], extent: int) -> Interval:
        """From the first position of those that are binding to the last."""
        builder, apply = self.builder, self.builder.apply
        first, *rest = distinct = list(dict.fromkeys(intervals))
        if not rest:
            return first
        starts = [each.start for each in distinct]
        stops = [builder.where(each.binding, each.stop, 0) for each in distinct]
        if not all(is_same(start, first.start) for start in starts):
            filled = [apply("less", start, stop) for start, stop in zip(starts, stops)]
            starts = [builder.where(counts, start, extent) for counts, start in zip(filled, starts)]
            stops = [builder.where(counts, stop, 0) for counts, stop in zip(filled, stops)]
        binding = builder.any(each.binding for each in distinct)
        return self.limit_if(
            binding, self.extreme("minimum", *starts), self.extreme("maximum", *stops), extent
        )

    def _unfilled(self, own: Cover, other: Cover, shape: Shape) -> Cover:
        """The gaps of one cover that another, if it is binding along all of their axes, does not fill."""
        later = self.later

        def remaining(key: GapAxes, mask: Value) -> Value:
            beyond = later.invert(self.box_mask(own.along(key), shape, later))
            if not key or not key <= other.intervals.keys():
                return later.any([mask, beyond])
            inner = Cover(other.along(key).intervals, {k: each for k, each in other.gaps.items() if k <= key})
            binding = [other.intervals[axis].binding for axis in sorted(key)]
            return later.any([mask, beyond, later.all([*binding, self.deferred_mask(inner, shape)])])

        return self.with_masks(own, remaining, cheap=False)

    def folded(self, cover: Cover, axes: Collection[Axis]) -> Cover:
        """Drops axes of extent 1. If one of them has no position, then nothing is left."""
        gone = [
            self.limit(0, self.length(each), each.binding) for each in cover.along(axes).intervals.values()
        ]
        return self.meet(cover.without(axes), *(Cover({None: each}) for each in gone)) if gone else cover

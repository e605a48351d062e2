"""Covers through shape operations and reductions."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import starmap

from tegula.ir.nodes import Value
from tegula.ir.types import Shape, TileType, bool_, int64
from tegula.passes.edges.covers import Axis, Cover, Covers, GapAxes, Interval, shape_along

Group = tuple[list[int], list[int]]
"""Axes that hold the same elements before and after a reshape."""


def _spread(covers: Covers, mask: Value, shape: Shape, axes: Collection[Axis]) -> Value:
    """A deferred mask with the tile's rank, and its extents along `axes`."""
    return covers.later.broadcast(mask, shape_along(shape, axes))


def moved(covers: Covers, cover: Cover, source: Shape, places: Mapping[int, int]) -> Cover:
    """Each axis goes to its place. One that has none must be free of limits."""

    def move(key: GapAxes, mask: Value) -> Value:
        axes = sorted(key)
        order = tuple(sorted(range(len(axes)), key=lambda each: places[axes[each]]))
        mask = covers.later.transpose(covers.later.reshape(mask, tuple(source[a] for a in axes)), order)
        extents = {places[axis]: source[axis] for axis in axes}
        return covers.later.reshape(mask, tuple(extents.get(a, 1) for a in range(min(extents, default=0), 0)))

    intervals = {axis and places[axis]: each for axis, each in cover.intervals.items()}
    return Cover(intervals, covers.with_masks(cover, move).gaps)


def steps_within(covers: Covers, interval: Interval, first: Value, step: int) -> list[Value]:
    """The bounds on `i` between which `first + i * step` is in the interval."""
    apply = covers.builder.apply
    if step > 0:
        reaches = [apply("add", apply("sub", end, first), step - 1) for end in interval[:2]]
    else:
        reaches = [apply("sub", apply("sub", first, step), end) for end in interval[1::-1]]
    return [apply("floor_divide", reach, abs(step)) for reach in reaches]


def sliced(covers: Covers, cover: Cover, source: Shape, axis: int, first: Value, step: int, n: int) -> Cover:
    """The `n` positions `first + i * step` of one axis."""
    intervals = dict(cover.intervals)
    if old := intervals.get(axis):
        start, stop = (covers.builder.clamp(end, 0, n) for end in steps_within(covers, old, first, step))
        intervals[axis] = covers.limit_if(old.binding, start, stop, n)

    def pick(key: GapAxes, mask: Value) -> Value:
        return covers.later.slice(mask, axis, first, step, n) if axis in key else mask

    return Cover(intervals, covers.with_masks(cover, pick, first.constant is not None).gaps)


def _reshape_groups(source: Shape, result: Shape) -> Iterator[Group]:
    """Axes of extent 1 are in none."""
    pending = [[axis for axis in range(-len(shape), 0) if shape[axis] > 1] for shape in (source, result)]
    while pending[0]:
        before, after = [pending[0].pop(0)], [pending[1].pop(0)]
        while (excess := math.prod(source[a] for a in before) - math.prod(result[a] for a in after)) != 0:
            (after if excess > 0 else before).append(pending[excess > 0].pop(0))
        yield before, after


def reshaped(covers: Covers, cover: Cover, source: Shape, result: Shape) -> Cover:
    # An axis of extent 1 lasts only where it stays first or last.
    ends = [(-1, -1), (-len(source), -len(result))] if math.prod(source) > 1 else []
    units = [(old, new) for old, new in ends if source[old] == result[new] == 1]
    groups = [*_reshape_groups(source, result), *(([old], [new]) for old, new in units)]
    cover = covers.folded(
        cover, [a for a in range(-len(source), 0) if source[a] == 1 and a not in dict(units)]
    )

    def regroup(key: Collection[int], mask: Value) -> Value:
        touched = [group for group in groups if not set(group[0]).isdisjoint(key)]
        before, after = ([axis for group in touched for axis in group[side]] for side in (0, 1))
        return covers.later.reshape(_spread(covers, mask, source, before), shape_along(result, after))

    parts = [Cover(cover.along([None]).intervals), covers.with_masks(cover, regroup)]
    for before, after in groups:
        if not (box := Cover(cover.along(before).intervals)):
            continue
        if len(before) == len(after) == 1:
            parts.append(Cover({after[0]: box.intervals[before[0]]}))
            continue
        spans = [(covers.interval(box, source, axis), source[axis]) for axis in before]
        rows, has_gaps = _enclosing_rows(covers, spans, math.prod(result[axis] for axis in after[1:]))
        binding, lead = covers.is_binding(box), after[0]
        start, stop = (covers.builder.clamp(end, 0, result[lead]) for end in rows)
        intervals: dict[Axis, Interval] = {axis: covers.limit(0, result[axis], binding) for axis in after}
        mask, is_split = regroup(before, covers.deferred_mask(box, source)), len(before) == 1
        parts.append(Cover(intervals | {lead: Interval(start, stop, binding)}))
        parts.append(covers.gapped(mask, has_gaps, is_split, lead if is_split else None))
    return covers.meet(*parts)


def _enclosing_rows(
    covers: Covers, spans: Sequence[tuple[Interval, int]], width: int
) -> tuple[tuple[Value, Value], Value]:
    """The rows of `width` that hold a box's elements in row-major order, and whether they hold more."""
    builder, apply = covers.builder, covers.builder.apply
    first, last, count = builder.constant(0), builder.constant(0), builder.constant(1)
    for interval, extent in spans:
        first = apply("add", apply("mul", first, extent), interval.start)
        last = apply("add", apply("mul", last, extent), apply("sub", interval.stop, 1))
        count = apply("mul", count, covers.length(interval))
    start = apply("floor_divide", first, width)
    stop = builder.where(apply("less", 0, count), apply("add", apply("floor_divide", last, width), 1), start)
    if math.prod(extent for _, extent in spans[1:]) % width == 0 and all(starmap(_is_all_or_none, spans[1:])):
        return (start, stop), covers.truth(False)
    return (start, stop), apply("not_equal", apply("mul", apply("sub", stop, start), width), count)


def _is_all_or_none(interval: Interval, extent: int) -> bool:
    choice = interval.stop.made_by("where")
    stops = choice.operands[1:] if choice else [interval.stop]
    return extent == 1 or (interval.start.constant == 0 and all(s.constant in (0, extent) for s in stops))


def concatenated(covers: Covers, parts: Sequence[Cover], shapes: Sequence[Shape], along: int) -> Cover:
    """A part that sets no limit has all its positions along the axis, and fits the rest along the others."""
    builder, later, apply = covers.builder, covers.later, covers.builder.apply
    extent, rank = sum(shape[along] for shape in shapes), len(shapes[0])

    def joined(masks: Sequence[Value], axes: Collection[Axis]) -> Value:
        pieces = [_spread(covers, mask, shape, [*axes, along]) for mask, shape in zip(masks, shapes)]
        shape = tuple(extent if axis == along else pieces[0].shape[axis] for axis in range(-rank, 0))
        return later.pure("concat", pieces, TileType(bool_, shape), axis=along + rank)

    found = []
    for key in dict.fromkeys(key for part in parts for key in part.gaps):
        masks = [part.gaps[key].mask if key in part.gaps else later.constant(True, bool_) for part in parts]
        flag = builder.any(part.gaps[key].flag for part in parts if key in part.gaps)
        found.append(covers.gapped(joined(masks, key), flag))

    for axis in dict.fromkeys(a for part in parts for a in part.intervals if a not in (None, along)):
        own = [covers.interval(part, shape, axis) for part, shape in zip(parts, shapes)]
        hull = covers.hull(
            (part.intervals[axis] for part in parts if axis in part.intervals), shapes[0][axis or 0]
        )
        short = [
            builder.all([each.binding, apply("less", *map(covers.length, (each, hull)))]) for each in own
        ]
        masks = [covers.deferred_mask(Cover({axis: each}), shape) for each, shape in zip(own, shapes)]
        found += [Cover({axis: hull}), covers.gapped(joined(masks, [axis]), builder.any(short))]

    if any(runs := [Cover(part.along([None, along]).intervals) for part in parts]):
        placed, shift = [], 0
        own = [covers.interval(run, shape, along) for run, shape in zip(runs, shapes)]
        are_solid = all(_is_all_or_none(each, shape[along]) for each, shape in zip(own, shapes))
        if are_solid and len(filled := set(map(covers.is_filled, runs))) == 1:
            # The parts are all there, or none is.
            stop = builder.where(filled.pop(), builder.constant(extent), 0)
            binding = builder.any([*map(covers.is_binding, runs), apply("less", stop, extent)])
            return covers.meet(*found, Cover({along: covers.limit(0, stop, binding)}))
        for run, shape, (start, stop, _) in zip(runs, shapes, own):
            stop = builder.where(covers.is_filled(run.along([None])), stop, 0)
            placed.append(covers.limit(apply("add", start, shift), apply("add", stop, shift)))
            shift += shape[along]
        hull, total = covers.hull(placed, extent), builder.chain("add", list(map(covers.length, placed)))
        binding = builder.any([*map(covers.is_binding, runs), apply("less", total, extent)])
        mask = joined([covers.deferred_mask(run, shape) for run, shape in zip(runs, shapes)], [])
        found.append(Cover({along: hull._replace(binding=binding)}))
        if not (are_solid and len(parts) == 2):
            found.append(covers.gapped(mask, apply("less", total, covers.length(hull))))
    return covers.meet(*found)


def _count(covers: Covers, cover: Cover, shape: Shape, axes: Collection[int]) -> Value:
    """How many positions along the axes each row has, as a deferred tile."""
    later = covers.later
    mask = covers.deferred_mask(cover, shape)
    mask = later.broadcast(mask, shape_along(shape, [*axes, *(axis for key in cover.gaps for axis in key)]))
    return later.reduce("add", later.convert(mask, int64), tuple(sorted(axis + len(shape) for axis in axes)))


def collapsed(covers: Covers, cover: Cover, source: Shape, axes: Collection[int]) -> Cover:
    """What is left when axes are reduced. A row that is all gaps is a gap, but one of no columns is not."""
    later, parts = covers.later, [cover.without(axes)]
    for key, gaps in cover.along(axes).gaps.items():
        if not key <= {*axes, gaps.rows}:
            reduced = key.intersection(axes)
            box = Cover(cover.along(reduced).intervals)
            count = _count(covers, Cover(box.intervals, {key: gaps}), source, reduced)
            mask = later.any([later.apply("less", 0, count), later.invert(covers.is_filled(box))])
            parts.append(covers.gapped(mask, gaps.flag))
    return covers.meet(*parts)


def compacted(covers: Covers, cover: Cover, movers: Cover, source: Shape, n: int) -> Cover:
    """The first `n` positions of the last axis, after a sort has moved those of `movers` to the front."""
    if not (own := cover.along([-1])):
        return cover
    later, movers = covers.later, movers.along([-1])
    stop = covers.builder.apply("minimum", covers.length(covers.interval(movers, source, -1)), n)
    parts = [cover.without([-1]), Cover({-1: covers.limit(0, stop, covers.is_binding(own))})]
    if movers.gaps:
        mask = later.apply("less", later.iota((n,), 0), _count(covers, movers, source, [-1]))
        parts.append(covers.gapped(mask, covers.has_gaps(movers)))
    return covers.meet(*parts)

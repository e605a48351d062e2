"""The rules of operations that pick or replace parts of a tile."""

from __future__ import annotations

from collections.abc import Sequence

from tegula.ir.nodes import Op, Value
from tegula.ir.types import Shape, TileType, bool_
from tegula.passes.edges.accumulators import updated
from tegula.passes.edges.covers import Axis, Cover, Interval, shape_along
from tegula.passes.edges.extents import REVERSAL, Edges, Origin, origins_of
from tegula.passes.edges.rearranging import sliced, steps_within
from tegula.passes.edges.reductions import Rebuilt
from tegula.passes.edges.state import Complaint, State


def _sliced(state: State, edges: Edges, shape: Shape, axis: int, first: Value, step: int, n: int) -> Edges:
    if step < 0 and axis in edges.present.intervals:
        edges = edges._replace(origins=(Origin(REVERSAL, (), state.builder.region), *edges.origins))
    return edges.mapped(lambda cover: sliced(state.covers, cover, shape, axis, first, step, n))


def slice_from_start(state: State, op: Op, value: Value) -> Rebuilt:
    edges, shape = state.edges(op["a"]), value.shape
    picks = zip(range(-len(shape), 0), op.attributes["starts"], op.attributes["steps"], op.result.shape)
    for axis, start, step, n in picks:
        if (start, step, n) != (0, 1, shape[axis]):
            edges = _sliced(state, edges, shape, axis, state.builder.constant(start), step, n)
    return state.copy(op, [value]), edges


def _counting_back(state: State, edges: Edges, shape: Shape, axis: int, offset: Value) -> Interval:
    """The positions whose end a negative offset counts from. It must not pass a gap."""
    builder, counted = state.builder, state.extents.counted(edges, shape)
    interval = state.covers.interval(counted, shape, axis)
    # The rows of a split tile end where its box does.
    if gaps := {key: each for key, each in counted.along([axis]).gaps.items() if each.rows != axis}:
        start = builder.clamp(builder.apply("add", interval.stop, offset), interval.start, shape[axis])
        problem = "cannot count from the end of a tile in which a reshape or a concat left gaps"
        remedy = 'fill them by loading with a pad_value=, or with pad_mode="edge" to repeat the last element'
        wanted = counted.without([axis]).with_interval(axis, interval._replace(start=start))
        state.require(Cover({}, gaps), wanted, shape, Complaint(problem, edges, remedy))
    return interval


def undefined_unless(state: State, edges: Edges, holds: Value) -> Edges:
    if holds.constant:
        return edges
    present, reached = (state.covers.interval(cover, (), None) for cover in edges.layers[:2])
    present = present._replace(stop=state.builder.where(holds, present.stop, 0))
    return edges._replace(
        present=edges.present.with_interval(None, present), reached=edges.reached.with_interval(None, reached)
    )


def position(state: State, op: Op, value: Value, index: Value) -> Rebuilt:
    return _position(state, op, index, clips=op.attributes["clips"]), state.edges(op["index"])


def _position(state: State, op: Op, index: Value, *, clips: bool = False) -> Value:
    """It is -1, where nothing is, if the index counts back past the first element."""
    builder, covers, shape = state.builder, state.covers, op["a"].shape
    if index.bounds[0] >= 0:
        return index
    axis, edges = op.attributes["axis"] - len(shape), state.edges(op["a"])
    least = builder.reduce("minimum", index, tuple(range(len(index.shape)))) if index.shape else index
    least = builder.reshape(least, ())
    start, stop, _ = _counting_back(state, edges, shape, axis, least)
    if axis in edges.disputed.intervals:
        # Tiles of different lengths have met, so nothing says which end is meant.
        is_back = builder.apply("less", least, 0)
        beyond = Cover({axis: covers.limit(stop, builder.where(is_back, shape[axis], 0))})
        state.require_defined(edges, shape, "count back from", beyond)
    place = builder.apply("add", stop, index)
    place = builder.where(builder.apply("less", place, start), start if clips else -1, place)
    return builder.where(builder.apply("less", index, 0), place, index)


def window(state: State, op: Op, value: Value, first: Value) -> Rebuilt:
    builder, apply, shape = state.builder, state.builder.apply, value.shape
    axis, (start, stop, step) = op.attributes["axis"] - len(shape), op.attributes["key"]
    edges, n = state.extents.settled(state.edges(op["a"]), shape), op.result.shape[axis]
    state.require_value(op["first"], "index with")
    if start is stop is None:
        return builder.slice(value, axis, first, step, n), _sliced(state, edges, shape, axis, first, step, n)

    def shortened(own: Interval) -> Interval:
        clipped = max(min(stop, shape[axis]), -shape[axis] - 1)
        end = apply("add", own.stop, clipped) if stop < 0 else builder.constant(clipped)
        if step > 0:
            return own._replace(stop=builder.clamp(end, 0, own.stop))
        return own._replace(start=builder.clamp(apply("add", end, 1), own.start, shape[axis]))

    if stop is not None:
        counted = _counting_back(state, edges, shape, axis, builder.constant(max(min(stop, 0), -shape[axis])))
        if start is not None and (start < 0) != (stop < 0) and (start < 0) == (step > 0):
            # A slice such as t[-3:4] grows as its tile shrinks.
            is_longer = apply("less", n, steps_within(state.covers, shortened(counted), first, step)[1])
            state.refuse(is_longer, Complaint("this slice is longer at an edge than on a whole tile", edges))
        edges = edges.mapped(
            lambda c: c.with_interval(axis, shortened(c.intervals[axis])) if axis in c.intervals else c
        )._replace(unpadded=edges.unpadded)
    # A run from a constant position is dense.
    usual = builder.constant(range(shape[axis])[start:stop:step].start)
    result = state.either(
        apply("equal", first, usual),
        lambda: builder.slice(value, axis, usual, step, n),
        lambda: builder.slice(value, axis, first, step, n),
    )
    return result, _sliced(state, edges, shape, axis, first, step, n)


def pick(state: State, op: Op, value: Value, index: Value) -> Rebuilt:
    """One position of an axis, which then fits what it meets. One that has no value is undefined."""
    covers, shape, edges = state.covers, value.shape, state.edges(op["a"])
    axis = op.attributes["axis"] - len(shape)
    state.require_value(op["index"], "index with")
    if index.constant == -1 and _is_split(edges, axis):
        return _last_of_each_row(state, value, edges, axis)
    first = _position(state, op, index)
    result = state.builder.slice(value, axis, first, 1, 1)
    if not edges:
        return result, edges
    row = _sliced(state, edges, shape, axis, first, 1, 1)
    is_inside = covers.is_filled(state.extents.valued(row).along([axis]))
    present, reached, kept = (cover.without([axis]) for cover in row.layers[:3])
    present = covers.meet(present, _lone_gap(kept))
    reached, kept = (cover.besides(_lone_gap(cover)) for cover in (reached, kept))

    def without_false_gaps(cover: Cover) -> Cover:
        """A row past the end is undefined throughout, whatever gaps the nearest one has."""
        later = covers.later
        gaps = covers.with_masks(cover, lambda _, mask: later.any([mask, later.invert(is_inside)])).gaps
        return _fitting(state, Cover(cover.intervals, gaps))

    present, reached = map(without_false_gaps, (present, reached))
    received, unpadded = (covers.folded(cover, [axis]) for cover in (row.received, row.unpadded))
    if row.received:
        is_inside = state.builder.all([is_inside, state.builder.apply("less_equal", 0, first)])
    return result, undefined_unless(
        state, Edges(present, reached, kept, received, unpadded, row.origins), is_inside
    )


def _is_split(edges: Edges, axis: int) -> bool:
    """Whether a reshape has made rows along this axis, of which only the first and last may be short."""
    gaps = edges.present.along([axis]).gaps
    is_plain = not (edges.disputed or edges.kept or edges.received.without([None]))
    return is_plain and bool(gaps) and all(key == {each.rows, axis} != {axis} for key, each in gaps.items())


def _last_of_each_row(state: State, value: Value, edges: Edges, axis: int) -> Rebuilt:
    builder, covers, shape = state.builder, state.covers, value.shape
    cover = edges.present.along([axis])

    def searched() -> Value:
        positions = builder.where(covers.mask(cover, shape), builder.iota(shape, axis), 0)
        lasts = builder.reduce("maximum", builder.broadcast(positions, shape), (axis + len(shape),))
        return builder.take(value, axis, lasts)

    last = builder.apply("sub", cover.intervals[axis].stop, 1)
    result = state.either(covers.has_gaps(cover), searched, lambda: builder.slice(value, axis, last, 1, 1))
    rows = edges.mapped(lambda each: _fitting(state, each.without([axis])))
    return result, undefined_unless(state, rows, covers.is_filled(cover))


def _lone_gap(cover: Cover) -> Cover:
    """A gap that takes up the whole tile."""
    return Cover({}, {key: each for key, each in cover.gaps.items() if not key})


def _fitting(state: State, cover: Cover) -> Cover:
    whole = cover.intervals.get(None)
    return cover.with_interval(None, whole._replace(binding=state.covers.truth(False))) if whole else cover


def look_up(state: State, op: Op, value: Value, indices: Value) -> Rebuilt:
    """The result is undefined where an index names an element that has no value."""
    builder, covers, later, shape = state.builder, state.covers, state.covers.later, indices.shape
    source, places = state.edges(op["a"]), state.edges(op["indices"])
    state.require_defined(places, shape, "index with")
    clamped = builder.clamp(indices, 0, value.shape[-1] - 1)
    result = builder.pure("take", [value, clamped], op.result.tile_type)
    edges = state.extents.combine([source.mapped(lambda cover: cover.without([-1])), places], shape)
    if valued := state.extents.valued(source).along([-1]):
        has = later.broadcast(covers.deferred_mask(valued, value.shape), value.shape)
        mask = later.all(
            [
                later.pure("take", [has, clamped], TileType(bool_, shape)),
                later.apply("less_equal", 0, indices),
            ]
        )
        gaps = covers.gapped(mask, state.falls_short(valued, Cover(), value.shape))
        edges = edges._replace(present=covers.meet(edges.present, gaps), origins=origins_of([source, places]))
    return result, edges


def assign(state: State, op: Op, tile: Value, old: Value, value: Value, *firsts: Value) -> Rebuilt:
    """`steps` has None for an axis that a scalar indexes."""
    builder, covers, shape, size = state.builder, state.covers, tile.shape, old.shape
    axes, given = range(-len(shape), 0), op.attributes["steps"]
    steps = [step or 1 for step in given]
    whole = [a for a in axes if size[a] == shape[a] and given[a] == 1 and firsts[a].constant == 0]
    parts = [axis for axis in axes if axis not in whole]
    before, part, update = (state.edges(each) for each in op.named("a", "old", "value"))
    for first in op.rest:
        state.require_value(first, "index with")

    # A slice stops at the tile's edge, or at a negative bound before it.
    touched = covers.meet(state.extents.counted(part, size).along(parts), update.kept)
    if op.attributes["adds"]:
        state.require_defined(update, size, "accumulate", touched)
        touched = covers.meet(touched, state.extents.counted(update, size))
        value = builder.apply("bitwise_or" if tile.dtype.is_bool else "add", old, value)
    result = builder.put(tile, state.selected(touched, size, value, old), firsts, steps)

    across = update.mapped(lambda cover: cover.without([None, *parts]))
    if op.attributes["adds"]:
        edges = updated(state, before, across, state.extents.counted(across, shape), shape)
    else:
        edges = state.extents.combine([before, across._replace(kept=Cover())], shape)
        if missing := update.present.along([None, *parts]):
            edges = _with_missing(state, edges, missing, touched, size, shape, firsts, steps)
    is_filled = covers.is_filled(state.extents.valued(update))
    spots: dict[Axis, Interval] = {}
    for axis in (axis for axis in axes if given[axis] is None):
        start = builder.clamp(firsts[axis], 0, shape[axis] - 1)
        spots[axis] = covers.limit(start, builder.where(is_filled, builder.apply("add", start, 1), 0))
    # A value for a position past the end of a loaded tile is undefined. An accumulator has received it.
    reached, received = (_extended(state, cover, spots, shape) for cover in (edges.reached, edges.received))
    return result, edges._replace(reached=reached, received=received, origins=origins_of([before, update]))


def _extended(state: State, cover: Cover, spots: dict[Axis, Interval], shape: Shape) -> Cover:
    for axis, spot in spots.items():
        if own := cover.intervals.get(axis):
            hull = state.covers.hull([own, spot._replace(binding=own.binding)], shape[axis or 0])
            cover = cover.with_interval(axis, hull)
    return cover


def _with_missing(
    state: State,
    edges: Edges,
    have: Cover,
    touched: Cover,
    size: Shape,
    shape: Shape,
    firsts: Sequence[Value],
    steps: Sequence[int],
) -> Edges:
    """The positions that were set to an element without a value are undefined."""
    covers, later = state.covers, state.covers.later
    axes = {a for a in range(-len(shape), 0) if size[a] != shape[a] or a in have.intervals}
    axes.update(*have.gaps)
    touched = Cover({axis: each for axis, each in touched.intervals.items() if axis in axes})
    spared = later.any([covers.deferred_mask(have, size), later.invert(covers.deferred_mask(touched, size))])
    starts = [first if axis in axes else later.constant(0) for axis, first in enumerate(firsts, -len(shape))]
    everywhere = later.constant(True, bool_, shape_along(shape, axes))
    mask = later.put(everywhere, later.broadcast(spared, shape_along(size, axes)), starts, steps)
    gaps = covers.gapped(mask, state.falls_short(have, touched, size))
    return edges._replace(present=covers.meet(edges.present, gaps))

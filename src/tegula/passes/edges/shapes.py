"""The rules of operations that rearrange or index a tile."""

from __future__ import annotations

from tegula.ir.nodes import Op, Value
from tegula.ir.types import Shape, TileType, bool_
from tegula.passes.edges.covers import Cover, Interval
from tegula.passes.edges.extents import Edges, origins_of
from tegula.passes.edges.rearranging import concatenated, moved, reshaped, sliced, steps_within
from tegula.passes.edges.reductions import Rebuilt
from tegula.passes.edges.state import Complaint, State


def transpose(state: State, op: Op, value: Value) -> Rebuilt:
    order = op.attributes["axes"]
    places = {old - len(order): new - len(order) for new, old in enumerate(order)}
    edges = state.edges(op["a"]).mapped(lambda cover: moved(state.covers, cover, value.shape, places))
    return state.copy(op, [value]), edges


def reshape(state: State, op: Op, value: Value) -> Rebuilt:
    edges = state.edges(op["a"])
    edges = edges.mapped(lambda cover: reshaped(state.covers, cover, value.shape, op.result.shape))
    return state.copy(op, [value]), edges


def rerank(state: State, op: Op, value: Value) -> Rebuilt:
    places = dict(op.attributes["places"])
    dropped = [axis for axis in range(-len(value.shape), 0) if axis not in places]
    edges = state.edges(op["a"])
    edges = edges.mapped(
        lambda cover: moved(state.covers, state.covers.folded(cover, dropped), value.shape, places)
    )
    return state.builder.reshape(value, op.result.shape), edges


def concat(state: State, op: Op, *values: Value) -> Rebuilt:
    shapes, parts = [value.shape for value in values], [state.edges(operand) for operand in op.operands]
    parts = [state.extents.settled(part, shape) for part, shape in zip(parts, shapes)]
    if any(part.present or part.kept for part in parts):
        # The joined axis has one kind of limit, so what an accumulator has not received becomes absent.
        parts = [state.extents.hardened(part, part.received.without([None])) for part in parts]
    along = op.attributes["axis"] - len(op.result.shape)
    layers = zip(*(part.layers for part in parts))
    present, reached, kept, received, _ = (concatenated(state.covers, each, shapes, along) for each in layers)
    return state.copy(op, values), Edges(present, reached, kept, received, origins=origins_of(parts))


def _sliced(state: State, edges: Edges, shape: Shape, axis: int, first: Value, step: int, n: int) -> Edges:
    return edges.mapped(lambda cover: sliced(state.covers, cover, shape, axis, first, step, n))


def slice_from_start(state: State, op: Op, value: Value) -> Rebuilt:
    edges, shape = state.edges(op["a"]), value.shape
    picks = zip(range(-len(shape), 0), op.attributes["starts"], op.attributes["steps"], op.result.shape)
    for axis, start, step, n in picks:
        if (start, step, n) != (0, 1, shape[axis]):
            edges = _sliced(state, edges, shape, axis, state.builder.constant(start), step, n)
    return state.copy(op, [value]), edges


def _counting_back(state: State, edges: Edges, shape: Shape, axis: int, distance: int) -> Interval:
    """The positions whose end a negative index counts from. It must not pass a gap."""
    counted = state.extents.counted(edges, shape)
    interval = state.covers.interval(counted, shape, axis)
    if gaps := counted.along([axis]).gaps:
        start = state.builder.apply("sub", interval.stop, distance)
        tail = interval._replace(start=state.builder.apply("maximum", interval.start, start))
        problem = "cannot count from the end of a tile in which a reshape or a concat left gaps"
        wanted = counted.without([axis]).with_interval(axis, tail)
        state.require(Cover({}, gaps), wanted, shape, Complaint(problem, edges))
    return interval


def _undefined_unless(state: State, edges: Edges, holds: Value) -> Edges:
    if holds.constant:
        return edges
    present, reached = (state.covers.interval(cover, (), None) for cover in edges.layers[:2])
    present = present._replace(stop=state.builder.where(holds, present.stop, 0))
    return edges._replace(
        present=edges.present.with_interval(None, present), reached=edges.reached.with_interval(None, reached)
    )


def _with_one_end(state: State, edges: Edges, shape: Shape, axis: int) -> Edges:
    """Where tiles of different lengths have met, nothing says which end is meant."""
    if axis not in edges.disputed.intervals:
        return edges
    ends = (
        state.covers.interval(state.covers.meet(cover, edges.kept), shape, axis).stop
        for cover in edges.layers[1::-1]
    )
    return _undefined_unless(state, edges, state.builder.apply("less_equal", *ends))


def slice_from_end(state: State, op: Op, value: Value) -> Rebuilt:
    builder, apply, shape = state.builder, state.builder.apply, value.shape
    axis, key = op.attributes["axis"] - len(shape), slice(*op.attributes["key"])
    edges, whole = state.extents.settled(state.edges(op["a"]), shape), range(shape[axis])[key]
    start, stop, step, n = key.start, key.stop, whole.step, len(whole)
    start = -1 if start is None and step < 0 else start or 0
    counted = _counting_back(state, edges, shape, axis, -min(start, stop or 0))

    first = builder.constant(whole.start)
    if start < 0:
        edges = _with_one_end(state, edges, shape, axis)
        first = apply("add", counted.stop, max(start, -shape[axis]))
        first = apply("maximum", first, counted.start) if step > 0 else first

    def shortened(own: Interval) -> Interval:
        if stop is None:
            return own
        clipped = max(min(stop, shape[axis]), -shape[axis] - 1)
        end = apply("add", own.stop, clipped) if stop < 0 else builder.constant(clipped)
        if step > 0:
            return own._replace(stop=builder.clamp(end, 0, own.stop))
        return own._replace(start=builder.clamp(apply("add", end, 1), own.start, shape[axis]))

    if stop is not None and (start < 0) != (stop < 0) and (start < 0) == (step > 0):
        # A slice such as t[-3:4] grows as its tile shrinks.
        is_longer = apply("less", n, steps_within(state.covers, shortened(counted), first, step)[1])
        state.refuse(is_longer, Complaint("this slice is longer at an edge than on a whole tile", edges))
    edges = edges.mapped(
        lambda c: c.with_interval(axis, shortened(c.intervals[axis])) if axis in c.intervals else c
    )
    # A run from a constant position is dense.
    usual = builder.constant(whole.start)
    result = state.either(
        apply("equal", first, usual),
        lambda: builder.slice(value, axis, usual, step, n),
        lambda: builder.slice(value, axis, first, step, n),
    )
    return result, _sliced(state, edges, shape, axis, first, step, n)


def pick(state: State, op: Op, value: Value) -> Rebuilt:
    """One position of an axis, which then fits what it meets. One that has no value is undefined."""
    builder, shape = state.builder, value.shape
    axis, index = op.attributes["axis"] - len(shape), op.attributes["index"]
    edges, position = state.edges(op["a"]), builder.constant(index)
    if index < 0:
        position = builder.apply("add", _counting_back(state, edges, shape, axis, -index).stop, index)
        edges = _with_one_end(state, edges, shape, axis)
    result = builder.slice(value, axis, position, 1, 1)
    if not edges:
        return result, edges

    row = _sliced(state, edges, shape, axis, position, 1, 1)
    is_inside = state.covers.is_filled(
        (state.extents.valued(row) if index >= 0 else state.extents.counted(row, result.shape)).along([axis])
    )
    present, reached, kept = (cover.without([axis]) for cover in row.layers[:3])
    present = state.covers.meet(present, _lone_gap(kept))
    reached, kept = (cover.besides(_lone_gap(cover)) for cover in (reached, kept))
    present, reached = (_fitting(state, cover) for cover in (present, reached))
    received, unpadded = (state.covers.folded(cover, [axis]) for cover in (row.received, row.unpadded))
    edges = Edges(present, reached, kept, received, unpadded, row.origins)
    return result, _undefined_unless(state, edges, is_inside)


def _lone_gap(cover: Cover) -> Cover:
    """A gap that takes up the whole tile."""
    return Cover({}, {key: each for key, each in cover.gaps.items() if not key})


def _fitting(state: State, cover: Cover) -> Cover:
    whole = cover.intervals.get(None)
    return cover.with_interval(None, whole._replace(binding=state.covers.truth(False))) if whole else cover


def has_rows(state: State, op: Op, value: Value) -> Rebuilt:
    """An undefined row counts, so that a loop which uses it is refused."""
    builder, shape, edges = state.builder, value.shape, state.edges(op["a"])
    axis, rows = -len(shape), op.attributes["rows"]
    cover = state.covers.meet(
        edges.reached, edges.kept, state.extents.receiving(edges, shape).without([None])
    )
    cover = cover.along([None, axis])
    is_inside = builder.invert(
        state.falls_short(Cover(cover.intervals), Cover({axis: state.covers.limit(*rows)}), shape)
    )
    if not cover.gaps:
        return is_inside, Edges()

    def searched() -> Value:
        mask = builder.broadcast(state.covers.mask(cover, shape), shape)
        mask = builder.slice(mask, axis, builder.constant(rows[0]), 1, rows[1] - rows[0])
        found = builder.reduce("maximum", mask, tuple(range(1, len(shape))))
        return builder.pure("reshape", [builder.reduce("minimum", found, (0,))], TileType(bool_))

    return state.either(state.covers.has_gaps(cover), searched, lambda: is_inside), Edges()

"""The rules of loads, stores and atomics, and of the operations that set and lift limits."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

from tegula.ir.nodes import Op, Value, conjuncts
from tegula.ir.types import Shape, broadcast_shapes
from tegula.passes.edges.covers import Cover, Interval, extent_of
from tegula.passes.edges.extents import Edges, origins_of
from tegula.passes.edges.reductions import Rebuilt, from_end
from tegula.passes.edges.state import Complaint, State, undefined

_ABSENT = "cannot store an absent element inside the tensor"
_ZEROS_OR_NOTHING = (
    "to write zeros there, load with pad_value=0; to write nothing, give mask= or a slice of the tensor"
)


def _inside(state: State, shape: Shape, ends: Sequence[Value]) -> Cover:
    """The part of a tile that lies in its tensor. The first `ends` are those of the axes that it lacks."""
    spans = [state.covers.limit(start, stop) for start, stop in zip(ends[::2], ends[1::2])]
    dropped = len(spans) - len(shape)
    rows = (Cover({None: state.covers.limit(0, state.covers.length(each))}) for each in spans[:dropped])
    return state.covers.meet(*rows, Cover(dict(zip(range(-len(shape), 0), spans[dropped:]))))


def bounded(state: State, op: Op, value: Value, *ends: Value) -> Rebuilt:
    inside, edges = _inside(state, value.shape, ends), state.edges(op["a"])
    edges = state.extents.hardened(edges, inside)
    return value, edges._replace(origins=(*edges.origins, state.origin(op, inside)))


def padded(state: State, op: Op, value: Value, *ends: Value) -> Rebuilt:
    edges = state.edges(op["a"])
    if not state.has_edges:
        return value, edges
    data = state.covers.meet(Cover({None: state.covers.limit(0, 1)}), _inside(state, value.shape, ends))
    return value, edges._replace(unpadded=data)


def valid(state: State, op: Op, value: Value, stop: Value) -> Rebuilt:
    state.require_value(op["stop"], "cut a tile at")
    edges, cut = (
        state.edges(op["a"]),
        Cover({from_end(op, [op.attributes["axis"]])[0]: state.covers.limit(0, stop)}),
    )
    origins = (*origins_of([edges]), state.origin(op, cut))
    return value, edges._replace(kept=state.covers.meet(edges.kept, cut), origins=origins)


def fill(state: State, op: Op, value: Value, filler: Value) -> Rebuilt:
    edges, shape = state.edges(op["a"]), value.shape
    received = state.extents.receiving(edges, shape)
    cover = state.covers.meet(
        state.extents.valued(edges), received.without([None]) if op.attributes["unreceived"] else Cover()
    )
    counted = state.extents.counted(edges, shape).intervals
    data = Cover({None: state.covers.limit(0, 1), **edges.unpadded.intervals, **counted})
    parts = [Edges(unpadded=data), state.edges(op["value"], shape)]
    return state.selected(cover, shape, value, filler), state.extents.combine(parts, shape)


def received(state: State, op: Op, value: Value) -> Rebuilt:
    cover = state.extents.receiving(state.edges(op["a"]), value.shape).without([None])
    return state.masked(cover, value.shape, lambda mask: state.builder.broadcast(mask, value.shape)), Edges()


def definite(state: State, op: Op, value: Value) -> Rebuilt:
    state.require_value(op["a"], "index a tensor or size a view by")
    return value, Edges()


def check(state: State, op: Op, condition: Value, *shown: Value) -> Rebuilt:
    """It passes over elements that have no value."""
    builder, cover = state.builder, state.extents.valued(state.edges(op["condition"]))

    def checking(mask: Value) -> Value | None:
        return state.copy(op, [builder.any([condition, builder.invert(mask)]), *shown])

    return state.masked(cover, condition.shape, checking), Edges()


def load(state: State, op: Op, buffer: Value, offsets: Value, mask: Value, other: Value) -> Rebuilt:
    builder, shape = state.builder, op.result.shape
    place = state.combined(op.named("offsets", "mask"), shape)
    state.require_defined(place, shape, "index with")
    result = state.masked(
        state.extents.valued(place),
        shape,
        lambda has: state.copy(op, [buffer, offsets, builder.all([mask, has]), other]),
    )
    return result, state.extents.combine([place, state.edges(op["other"], shape)], shape)


def enabled(state: State, op: Op, inside: Value, chosen: Value) -> Rebuilt:
    return state.builder.all([inside, chosen]), Edges()


def write(state: State, op: Op, buffer: Value, offsets: Value, mask: Value, *values: Value) -> Rebuilt:
    builder, shape = state.builder, broadcast_shapes(*(each.shape for each in op.operands))
    assert shape is not None
    masks = given.operands if (given := op["mask"].made_by("enabled")) else [op["mask"]]
    place, choice = state.combined([op["offsets"], masks[0]], shape), state.combined(masks[1:], shape)
    data, is_atomic = state.combined(op.operands[3:], shape), op.name == "atomic"
    kept = state.covers.meet(place.kept, choice.kept, data.kept)

    if place.disputed:
        wanted = state.covers.meet(
            place.reached, kept, choice.present, data.reached if is_atomic else Cover()
        )
        chosen = [state.values[each] for each in masks[1:]]
        state.require(place.disputed, wanted, shape, undefined("index with", place), chosen)
    if choice.present:
        both = state.extents.combine([choice, data], shape)
        box, gates = (Cover(), []) if place.disputed else _as_box(state, state.values[masks[0]], shape)
        wanted, complaint = (
            state.covers.meet(both.reached, place.reached, kept, box),
            undefined("mask with", both),
        )
        state.require(choice.present.besides(both.reached), wanted, shape, complaint, gates)

    indexed = _indexed(state, place, data, shape)
    touched = state.covers.meet(place.present, kept, choice.present, indexed)
    _require_values(state, op, data, touched, mask, shape)
    if is_atomic:
        touched = state.covers.meet(touched, data.present, state.extents.receiving(data, shape))
    elif not op.attributes["unique"]:
        # No absent element is left to store. Saying so lets the check of the indices stand for their mask.
        touched = state.covers.meet(touched, Cover(data.present.intervals))
    result = state.masked(
        touched, shape, lambda has: state.copy(op, [buffer, offsets, builder.all([mask, has]), *values])
    )
    had = touched.besides(kept)
    return result, Edges(had, had, kept, origins=origins_of([place, choice, data]))


def _indexed(state: State, place: Edges, data: Edges, shape: Shape) -> Cover:
    """A position that an accumulated index has not received is no index, unless a value is waiting for it."""
    covers, own = state.covers, state.extents.receiving(place, shape).without([None])
    if not own:
        return own
    waiting = covers.meet(data.reached, state.extents.receiving(data, shape))
    both = covers.join(own, waiting.along(own.intervals), shape)
    intervals = {
        axis: covers.limit_if(each.binding, *both.intervals[axis][:2], extent_of(shape, axis))
        for axis, each in own.intervals.items()
    }
    return Cover(intervals, {key: gaps for key, gaps in both.gaps.items() if key in own.gaps})


def _require_values(state: State, op: Op, data: Edges, touched: Cover, mask: Value, shape: Shape) -> None:
    """No undefined element may be written. An atomic skips an absent one, and a store refuses it."""
    have = (data.present if op.name == "store" else data.disputed).besides(touched)
    if not have:
        return
    box, gates = _as_box(state, mask, shape)
    wanted = state.covers.meet(touched, box)
    # One test serves interior tiles, however many it takes to name the fault.
    with state.when(state.falls_short(have, wanted, shape)) if data.disputed else nullcontext():
        verb = "store" if op.name == "store" else "accumulate"
        state.require(
            data.disputed, state.covers.meet(wanted, data.reached), shape, undefined(verb, data), gates
        )
        if op.name == "store":
            state.require(have, wanted, shape, Complaint(_ABSENT, data, _ZEROS_OR_NOTHING), gates)


def _as_box(state: State, mask: Value, shape: Shape) -> tuple[Cover, list[Value]]:
    """The intervals among the factors of a mask, and its other factors."""
    boxes, gates = [], []
    for factor in conjuncts(mask):
        if interval := factor.made_by("interval"):
            start, stop = interval.operands
            boxes.append(Cover({-len(factor.shape): Interval(start, stop, state.covers.truth(True))}))
        elif not factor.constant:
            gates.append(factor)
    return state.covers.meet(*boxes), gates

"""The rules of operations that rearrange a tile."""

from __future__ import annotations

from tegula.ir.nodes import Op, Value
from tegula.ir.types import TileType, bool_
from tegula.passes.edges.covers import Cover
from tegula.passes.edges.extents import CONCAT, Edges, Origin, origins_of
from tegula.passes.edges.rearranging import concatenated, moved, reshaped
from tegula.passes.edges.reductions import Rebuilt, from_end, taken_in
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
    origins = Origin(CONCAT, (), state.builder.region), *origins_of(parts)
    along = op.attributes["axis"] - len(op.result.shape)
    layers = zip(*(part.layers for part in parts))
    present, reached, kept, received, unpadded = (
        concatenated(state.covers, c, shapes, along) for c in layers
    )
    # Beside an accumulator, the other parts already count in full.
    unpadded = unpadded.without(received.intervals)
    return state.copy(op, values), Edges(present, reached, kept, received, unpadded, origins)


def roll(state: State, op: Op, value: Value, shift: Value) -> Rebuilt:
    """The positions that count stay the same, and any others keep their elements."""
    builder, apply, shape = state.builder, state.builder.apply, value.shape
    [axis], edges = from_end(op, [op.attributes["axis"]]), state.extents.settled(state.edges(op["a"]), shape)
    state.require_value(op["shift"], "roll by")
    counted, extent = taken_in(state, edges, shape, [axis], "roll"), shape[axis]
    if gaps := counted.along([axis]).gaps:
        problem = "cannot roll across the gaps that a reshape or a concat left in a tile"
        remedy = (
            "roll each part, or along one axis of the tile as it was loaded; or give the load a pad_value="
        )
        state.require(
            Cover({}, gaps),
            counted.besides(Cover({}, gaps)),
            shape,
            Complaint(
                problem,
                edges._replace(origins=tuple(each for each in edges.origins if each.label != CONCAT)),
                remedy,
            ),
        )
    interval = state.covers.interval(counted, shape, axis)
    length = state.covers.length(interval)

    def gathered() -> Value:
        positions = builder.iota((extent,), 0)
        sources = apply("sub", positions, apply("remainder", shift, length))
        sources = builder.where(
            apply("less", sources, interval.start), apply("add", sources, length), sources
        )
        moves = builder.interval(interval.start, interval.stop, (extent,), 0)
        return builder.take(value, axis, builder.where(moves, sources, positions))

    def swapped() -> Value:
        if not (tail := int(shift.constant or 0) % extent):
            return value
        runs = (extent - tail, tail), (0, extent - tail)
        parts = [builder.slice(value, axis, builder.constant(first), 1, n) for first, n in runs]
        return builder.pure("concat", parts, value.tile_type, axis=op.attributes["axis"])

    if shift.constant is None:
        return gathered(), edges
    return state.either(apply("equal", length, extent), swapped, gathered), edges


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

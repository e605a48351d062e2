"""The rules of operations that combine elements along axes."""

from __future__ import annotations

import math
from collections.abc import Collection

from tegula.ir.folding import identity
from tegula.ir.nodes import Op, Value
from tegula.ir.types import Shape
from tegula.passes.edges.covers import Cover
from tegula.passes.edges.extents import Edges
from tegula.passes.edges.rearranging import collapsed, compacted, moved
from tegula.passes.edges.state import State, undefined

Rebuilt = tuple[Value | None, Edges]


def from_end(op: Op, axes: Collection[int]) -> list[int]:
    return [axis - len(op["a"].shape) for axis in axes]


def taken_in(state: State, edges: Edges, shape: Shape, axes: Collection[int], verb: str) -> Cover:
    """The elements that take part. A row that is undefined as a whole takes none, and stays undefined."""
    if disputed := edges.disputed.along(axes):
        wanted = state.covers.meet(edges.reached.along(axes), edges.present.without(axes), edges.kept)
        state.require(disputed, wanted, shape, undefined(verb, edges))
    return state.covers.meet(state.extents.valued(edges), state.extents.receiving(edges, shape).along(axes))


def _reduced(state: State, edges: Edges, shape: Shape, axes: Collection[int]) -> Edges:
    if not state.has_edges:
        return edges
    builder, apply = state.builder, state.builder.apply
    had = state.covers.interval(state.extents.receiving(edges, shape), shape, None).stop
    edges = edges.mapped(lambda cover: collapsed(state.covers, cover, shape, axes))
    is_scalar = math.prod(shape) == math.prod(shape[axis] for axis in axes)
    if is_scalar and list(edges.reached.intervals) == [None]:
        # A row outside its tensor gives the identity, which has a value but has received nothing.
        present, reached = (cover.intervals[None].stop for cover in edges.layers[:2])
        had = apply("minimum", had, reached)
        if present is reached:
            edges = edges._replace(present=Cover(), reached=Cover())
        else:
            defined = builder.where(apply("less", present, reached), 0, 1)
            present_now, reached_now = (
                Cover({None: state.covers.limit(0, stop, False)}) for stop in (defined, 1)
            )
            edges = edges._replace(present=present_now, reached=reached_now)
    return state.extents.tidied(
        edges._replace(received=edges.received.with_interval(None, state.covers.limit(0, had)))
    )


def reduce(state: State, op: Op, value: Value, _: Value) -> Rebuilt:
    edges, axes = state.edges(op["a"]), from_end(op, op.attributes["axes"])
    cover = taken_in(state, edges, value.shape, axes, "reduce")
    result = state.masked(cover, value.shape, lambda mask: state.copy(op, [value, mask]))
    return result, _reduced(state, edges, value.shape, axes)


def average(state: State, op: Op, value: Value, total: Value) -> Rebuilt:
    builder, edges, axes = state.builder, state.edges(op["a"]), from_end(op, op.attributes["axes"])
    cover = state.extents.counted(edges, value.shape).along(axes)

    def divided(count: Value) -> Value:
        divisor = builder.convert(builder.apply("maximum", count, 1), total.dtype)
        if ddof := op.attributes["ddof"]:
            freedom = builder.apply("maximum", builder.apply("sub", divisor, ddof), 0)
            divisor = builder.where(builder.apply("less", 0, count), freedom, divisor)
        return builder.apply("div", total, divisor)

    lengths = [state.covers.length(state.covers.interval(cover, value.shape, axis)) for axis in axes]
    plain = builder.chain("mul", lengths or [builder.constant(1)])
    if not cover.gaps:
        return divided(plain), state.edges(op["total"])

    def counting() -> Value:
        ones = builder.broadcast(
            builder.convert(state.covers.mask(cover, value.shape), plain.dtype), value.shape
        )
        return divided(builder.reduce("add", ones, op.attributes["axes"]))

    return state.either(state.covers.has_gaps(cover), counting, lambda: divided(plain)), state.edges(
        op["total"]
    )


def scan(state: State, op: Op, value: Value) -> Rebuilt:
    edges = state.edges(op["a"])
    cover = taken_in(state, edges, value.shape, from_end(op, [op.attributes["axis"]]), "scan")
    nothing = state.builder.constant(identity(op.attributes["combine"], value.dtype), value.dtype)
    return state.copy(op, [state.selected(cover, value.shape, value, nothing)]), edges


def softmax(state: State, op: Op, value: Value, _: Value) -> Rebuilt:
    edges, shape, axes = state.edges(op["a"]), value.shape, from_end(op, [op.attributes["axis"]])
    cover = taken_in(state, edges, shape, axes, "take the softmax of")
    result = state.masked(cover, shape, lambda mask: state.copy(op, [value, mask]))
    assert result is not None
    return state.selected(state.extents.receiving(edges, shape).along(axes), shape, result, 0), edges


def argsort(state: State, op: Op, value: Value, _: Value) -> Rebuilt:
    shape, n = value.shape, op.result.shape[-1]
    edges = state.extents.settled(state.edges(op["a"]), shape)
    cover = taken_in(state, edges, shape, [-1], "sort")
    result = state.masked(cover, shape, lambda mask: state.copy(op, [value, mask]))
    present, reached = (
        compacted(state.covers, each, state.extents.valued(edges), shape, n) for each in edges.layers[:2]
    )
    kept, received, unpadded = (compacted(state.covers, each, each, shape, n) for each in edges.layers[2:])
    return result, Edges(present, reached, kept, received, unpadded, edges.origins)


def take(state: State, op: Op, value: Value, indices: Value) -> Rebuilt:
    return state.copy(op, [value, indices]), state.edges(op["indices"])


def matmul(state: State, op: Op, a: Value, b: Value, acc: Value, *_: Value) -> Rebuilt:
    """The product is a sum along the middle axis of a[..., m, k, None] * b[..., None, k, n]."""
    builder, batch = state.builder, op.result.shape[:-2]
    shape = (*batch, *a.shape[-2:], b.shape[-1])
    lifts = [{axis: axis - 1 for axis in range(-len(shape) + 1, -2)} | last for last in _LAST_AXES]
    sources = [(*batch, *operand.shape[-2:]) for operand in (a, b)]
    parts = [
        state.edges(operand, source).mapped(lambda cover: moved(state.covers, cover, source, lift))  # noqa: B023
        for operand, source, lift in zip(op.operands, sources, lifts)
    ]
    terms = state.extents.combine(parts, shape)
    cover = taken_in(state, terms, shape, [-2], "multiply by")

    # The bounds of the product leave out all but gaps and batches, which are made 0 instead.
    operands = []
    for operand, source, lift in zip((a, b), sources, lifts):
        places = {new: old for old, new in lift.items()}
        gaps = {key: each for key, each in cover.gaps.items() if key <= places.keys()}
        zeroed = moved(state.covers, Cover(cover.without([None, -3, -2, -1]).intervals, gaps), shape, places)
        operands.append(state.selected(zeroed, source, operand, 0) if zeroed else operand)
    m, k, n = (state.covers.interval(cover, shape, axis) for axis in (-3, -2, -1))
    depth = builder.where(state.covers.is_filled(cover.along([None])), k.stop, 0)
    result = state.copy(op, [*operands, acc, *m[:2], k.start, depth, *n[:2]])
    places = {axis: min(axis + 1, -1) for axis in range(-len(shape), 0)}
    return result, _reduced(state, terms, shape, [-2]).mapped(
        lambda each: moved(state.covers, each, shape, places)
    )


_LAST_AXES = {-2: -3, -1: -2}, {-2: -2, -1: -1}

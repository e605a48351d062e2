"""The rule of scans and reductions by a function of the user's, which has no identity to fill edges with."""

from __future__ import annotations

from collections.abc import Sequence

from tegula.ir.combining import dependent_ops, is_elementwise
from tegula.ir.copying import Copier
from tegula.ir.nodes import Op, Region, Value
from tegula.ir.types import TileType, with_extent
from tegula.passes.edges.covers import Cover, shape_along
from tegula.passes.edges.extents import Edges, origins_of
from tegula.passes.edges.indexing import undefined_unless
from tegula.passes.edges.rearranging import collapsed
from tegula.passes.edges.reductions import taken_in
from tegula.passes.edges.state import Complaint, State


def combine_rows(
    state: State, copier: Copier, op: Op, _start: Value, _stop: Value, *tiles: Value
) -> list[Value]:
    builder, covers, region, running = state.builder, state.covers, op.regions[0], op.attributes["running"]
    shape = tiles[0].shape
    axis, own = op.attributes["axis"] - len(shape), [state.edges(each) for each in op.rest]
    if is_elementwise(dependent_ops(region)) and all(tile.shape == shape for tile in tiles):
        joint = state.extents.combine(own, shape)
        own = [joint] * len(tiles)
    else:
        shape = shape_along(shape, [axis])
        joint = state.extents.combine([_of_whole_rows(state, edges, axis) for edges in own], shape)
    counted = taken_in(state, joint, shape, [axis], "scan" if running else "reduce").along([axis])
    start, stop, _ = covers.interval(counted, shape, axis)

    # A trial, of which only the edges and the checks are kept, finds the limits of the other axes.
    rows = [edges.mapped(lambda cover: cover.without([axis])) for edges in own]
    state.known.update(zip(region.arguments, rows * 2))
    if state.has_edges:
        _inlined(copier, op, [builder.slice(tile, axis, start, 1, 1) for tile in tiles] * 2)
    across = [
        state.extents.combine([row, state.edges(value, tile.shape)], tile.shape)
        for row, value, tile in zip(rows, region.yields, tiles)
    ]

    def scanned(*present: Value) -> list[Value]:
        operands = [*tiles, *present]
        types = [TileType(each.dtype, with_extent(each.shape, axis, 1)) for each in operands]
        left, right = ([Value(type) for type in types] for _ in range(2))
        with state.inside(Region(left + right)) as copy:
            copy.yields = _inlined(copier, op, left[: len(tiles)] + right[: len(tiles)])
            if present:
                has_left, has_right = left[-1], right[-1]
                copy.yields = [
                    builder.where(has_left, builder.where(has_right, both, a), b)
                    for both, a, b in zip(copy.yields, left, right)
                ] + [builder.any([has_left, has_right])]
        types = [each.tile_type for each in operands] if running else types
        return builder.op(op.name, [start, stop, *operands], types, [copy], **op.attributes).results[
            : len(tiles)
        ]

    results = state.several_of_either(
        covers.has_gaps(counted),
        lambda: scanned(builder.broadcast(covers.mask(counted, shape), shape)),
        scanned,
    )
    along = joint.mapped(lambda cover: cover.along([axis]))
    if not running:
        along = along.mapped(lambda cover: collapsed(covers, cover, shape, [axis]))
    for result, edges in zip(op.results, across):
        present, reached, kept, counts, unpadded = map(covers.meet, edges.layers, along.layers)
        edges = Edges(present, reached, kept, counts, unpadded, origins_of([edges, joint]))
        state.known[result] = edges if running else undefined_unless(state, edges, covers.is_filled(counted))
    if running and (received := state.extents.receiving(joint, shape).along([axis])):
        # What an accumulator has not received keeps its value.
        return [state.selected(received, tile.shape, new, tile) for new, tile in zip(results, tiles)]
    return results


def _inlined(copier: Copier, op: Op, arguments: Sequence[Value]) -> list[Value]:
    copier.values.update(zip(op.regions[0].arguments, arguments))
    results = copier.inline(op.regions[0])
    copier.builder.span = op.span
    return results


def _of_whole_rows(state: State, edges: Edges, axis: int) -> Edges:
    """The limits along the axis, where a row is combined as a whole and so must be there as a whole."""
    partial = Cover(
        {},
        {key: each for key, each in state.extents.valued(edges).along([axis]).gaps.items() if len(key) > 1},
    )
    if partial:
        problem = "cannot combine whole rows, of which a reshape or a concat left some partly absent"
        state.refuse(state.covers.has_gaps(partial), Complaint(problem, edges))
    return edges.mapped(
        lambda cover: Cover(
            cover.along([axis]).intervals, {k: each for k, each in cover.gaps.items() if k == {axis}}
        )
    )

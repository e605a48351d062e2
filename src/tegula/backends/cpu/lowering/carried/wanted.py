"""Finds how much of a loop's tiles is ever used, since a tile may be larger than the array it goes to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial, reduce

from tegula.backends.cpu.loops import Let, Nest, Program, Statement, extent, read_by, reads
from tegula.backends.cpu.lowering.carried.tile_loops import TileLoop
from tegula.backends.cpu.lowering.indices import inside
from tegula.backends.cpu.ranges import narrowed, whole
from tegula.ir.index import Apply, Const, Expr, Sum, Var, apply, as_expr, conjuncts, every, slope, substitute


def wanted_lengths(loop: TileLoop, others: Sequence[Statement], program: Program) -> dict[Var, Expr]:
    """For some axes, the position from which on the elements may hold anything. Each is fixed for a block.

    `others` are all the statements of the program outside the loop.
    """
    passes = [each.nest for each in loop.passes]
    homes = {effect.memory: effect.offset for nest in passes for effect in nest.effects}
    readers = [each for each in others if read_by(each) & loop.tiles]
    users = [each for each in readers if isinstance(each, Nest)]
    # What is left in scratch must never say where to read.
    if len(users) < len(readers) or any(
        r.offset.memories for n in (*passes, *users) for r in reads(n.inputs)
    ):
        return {}
    known = {*program.parameters, *program.block_index}
    lets: dict[Var, Expr] = {}
    for each in others:
        if isinstance(each, Let) and each.value.variables <= known and not each.value.memories:
            lets[each.variable] = each.value
            known.add(each.variable)

    @cache
    def inlined(expr: Expr) -> Expr:
        return substitute(expr, {each: inlined(lets[each]) for each in expr.variables if each in lets})

    def last(axis: Var, mask: Expr) -> Expr:
        limits = (c for c in conjuncts(mask) if c.variables - known == {axis} and not c.memories)
        return narrowed(whole(axis), map(inlined, limits), axis)[0].stop - 1

    stops: dict[Var, list[Expr]] = {axis: [] for axis in passes[0].axes}
    for user in users:
        for effect in user.effects:
            corner = {axis: last(axis, effect.mask) for axis in user.axes}
            for read in (each for each in reads(effect.inputs) if each.memory in homes):
                for axis, found in stops.items():
                    place = _position(read.offset, homes[read.memory], axis)
                    is_known = place is not None and _grows(place, user.axes)
                    found.append(substitute(place, corner) + 1 if place and is_known else Const(extent(axis)))
    lengths = {axis: reduce(partial(apply, "maximum"), found, as_expr(0)) for axis, found in stops.items()}
    return {
        axis: apply("minimum", length, extent(axis))
        for axis, length in lengths.items()
        if stops[axis] and length.bounds[0] < extent(axis)
    }


def only_wanted(nest: Nest, lengths: dict[Var, Expr]) -> Nest:
    mask = every(inside(axis, Const(0), length) for axis, length in lengths.items())
    return replace(nest, effects=[effect._replace(mask=mask) for effect in nest.effects])


def _position(offset: Expr, home: Expr, axis: Var) -> Expr | None:
    """Where along an axis of a tile the element at an offset lies. `home` is the offset of each index."""
    if offset is home:
        return axis
    strides = {each: slope(home, each) for each in home.variables}
    stride, end = 1, as_expr(0)
    for each in sorted(strides, key=lambda each: (strides[each] or Const(0)).bounds):
        if strides[each] is not Const(stride):
            return None
        end, stride = end + stride * each, stride * extent(each)
    return offset // (strides[axis] or 1) % extent(axis) if end is home else None


def _grows(place: Expr, axes: Sequence[Var]) -> bool:
    """Whether it depends on these axes alone, and never falls along one."""
    if isinstance(place, Sum):
        terms = [(product, factor) for product, factor in place.terms.items() if product]
        return all(len(product) == 1 and factor > 0 and _grows(product[0], axes) for product, factor in terms)
    if isinstance(place, Apply) and place.name == "floor_divide":
        return (place.args[1].constant or 0) > 0 and _grows(place.args[0], axes)
    return place.constant is not None or any(place is axis for axis in axes)

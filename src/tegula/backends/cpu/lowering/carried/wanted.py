"""Finds how much of a loop's tiles is ever used, since a tile may be larger than the array it goes to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, partial, reduce

from tegula.backends.cpu.loops import Let, Nest, Program, Statement, Update, extent, read_by, reads
from tegula.backends.cpu.lowering.carried.tile_loops import TileLoop
from tegula.backends.cpu.ranges import narrowed, whole
from tegula.ir.index import Expr, Var, apply, conjuncts, substitute


def wanted_lengths(loop: TileLoop, others: Sequence[Statement], program: Program) -> dict[Var, Expr]:
    """For some axes, the position from which on the elements may hold anything. Each is fixed for a block.

    `others` are all the statements of the program outside the loop.
    """
    nests = [each.nest for each in loop.passes]
    homes = {effect.memory: effect.offset for nest in nests for effect in nest.effects}
    effects: list[Update] = []
    for user in (each for each in others if read_by(each) & loop.tiles):
        if not isinstance(user, Nest) or any(
            homes.get(read.memory, read.offset) is not read.offset for read in reads(user.inputs)
        ):
            return {}
        nests.append(user)
        effects += [e for e in user.effects if any(each.memories & loop.tiles for each in e.inputs)]
    # What is left in scratch must never say where to read.
    if not effects or any(read.offset.memories for nest in nests for read in reads(nest.inputs)):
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

    def limits(effect: Update, axis: Var) -> Iterator[Expr]:
        for condition in conjuncts(effect.mask):
            if condition.variables - known == {axis} and not condition.memories:
                yield inlined(condition)

    lengths = {}
    for axis in nests[0].axes:
        stop = reduce(
            partial(apply, "maximum"), (narrowed(whole(axis), limits(e, axis), axis)[0].stop for e in effects)
        )
        if stop.bounds[0] < extent(axis):
            lengths[axis] = stop
    return lengths

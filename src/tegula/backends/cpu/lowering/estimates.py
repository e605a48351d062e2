"""How often statements run and what products cost, as far as that can be told before a launch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tegula.backends.cpu.loops import (
    For,
    Memory,
    Multiply,
    RoutineCall,
    Statement,
    bodies_of,
    extent,
    is_check,
    reads,
)
from tegula.backends.cpu.lowering.indices import element
from tegula.backends.cpu.lowering.plans import Motion
from tegula.backends.cpu.lowering.product import FEW_ROWS
from tegula.backends.cpu.routines import Argsort, DotKernel, MicroKernel
from tegula.backends.cpu.target import Target
from tegula.ir.index import Expr, Var

Place = tuple[Memory, Expr, Sequence[Var], bool]
"""An offset in a memory, the axes that it runs over, and whether it is written."""
TERM = "term"
"""The name of the axis that a product sums over."""
_USUAL_TURNS = 16
_PACKING_COST = _FOLD_COST = 3
_LONG_SUM = 8
_MULTIPLY_ADD_COST = 1.5
_COMPARISON_COST = 20


def weighted(body: Sequence[Statement], weight: float = 1) -> Iterator[tuple[Statement, float]]:
    """Every statement, with a guess at how often a block runs it."""
    for statement in body:
        yield statement, weight
        share = 0.0 if is_check(statement) else 0.5
        if isinstance(statement, For):
            most = (statement.stop.bounds[1] - statement.start.bounds[0]) / max(statement.step.bounds[0], 1)
            share = math.ceil(most) if most < 2**20 else _USUAL_TURNS
        for inner in bodies_of(statement):
            yield from weighted(inner, weight * max(share, 0))


def product_places(product: Multiply) -> list[Place]:
    """The write of the result, and then the reads of the operands, for the first matrix of the batch."""
    (*_, m, k), (*_, n), _ = product.shapes
    row, term, column = (
        Var(name, bounds=(0, size - 1)) for name, size in (("row", m), (TERM, k), ("column", n))
    )
    tiles, spans = (product.a, product.b, product.offset), ((row, term), (term, column), (row, column))
    a, b, offset = (element(t, s, [*[0] * len(s), *axes]) for t, s, axes in zip(tiles, product.shapes, spans))
    places: list[Place] = [(product.memory, offset, spans[2], True)]
    for tile, axes in zip((a, b), spans):
        places += [(read.memory, read.offset, axes, False) for read in reads([tile])]
    return places


def product_cost(product: Multiply, accesses: Sequence[Motion], target: Target) -> float:
    """In vector instructions, given the steps of each of its places."""
    dtype, (result, *operands), length = product.memory.dtype, accesses, product.shapes[0][-1]
    row, column = result.steps
    lanes = target.vector_bytes // dtype.itemsize
    along, across = (column, row) if result.steps[column] == 1 else (row, column)
    # Products of 16-bit floats and bytes take words of several elements, which lie along rows.
    can_turn = dtype.is_float and product.a.dtype is dtype
    # A thin product sums along its vectors instead.
    is_thin = (extent(row) <= FEW_ROWS or extent(column) <= lanes // 2) and length >= _LONG_SUM * lanes
    can_turn &= not is_thin
    if (result.steps[along], result.steps[across]) != (1, extent(along)) or (along is row and not can_turn):
        return math.inf
    vectors = math.ceil(extent(along) / lanes)
    # With few vectors to a row of the result, each multiply-add needs a load of its own.
    cost = extent(across) * (1 + 0.5 * (vectors == 1))
    for access in operands:
        is_dotted = is_thin and 1 in access.steps.values()
        if is_dotted:
            cost += extent(across) * _FOLD_COST * lanes / length * (access.steps.get(along, 1) != 1)
        elif along in access.steps and 0 not in access.steps.values() and access.steps[along] != 1:
            cost += access.cost(along, lanes) + _PACKING_COST
    return cost * vectors * length * math.prod(product.shapes[2][:-2])


def routine_cost(call: RoutineCall) -> float:
    routine = call.routine
    if isinstance(routine, MicroKernel | DotKernel):
        products = math.prod(count.bounds[1] for count in call.arguments[5:8])
        return _MULTIPLY_ADD_COST * products / routine.lanes
    if isinstance(routine, Argsort):
        return _COMPARISON_COST * routine.length * math.log2(routine.count + 1)
    return 1

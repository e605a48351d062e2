"""Expands softmax. Any shift of a row gives the same answer, so a guess is tried before the maximum."""

from __future__ import annotations

import math

from tegula.ir.builder import Builder
from tegula.ir.copying import rewritten
from tegula.ir.nodes import Function, Op, Region, Value, conjuncts

# A row whose first element is this far from 0 is shifted by it. Up to half as far above it, that is exact.
_FAR = 48
# Between these sums of unshifted weights, nothing that matters has underflowed or overflowed.
_LEAST_TOTAL, _GREATEST_TOTAL = 2.0**-10, 2.0**100


def expand_softmax(function: Function) -> Function:
    if all(op.name != "softmax" for op in function.body.walk()):
        return function
    return rewritten(
        function,
        lambda copier, op, operands: (
            _softmax(copier.builder, op, *operands) if op.name == "softmax" else None
        ),
    )


def _softmax(builder: Builder, op: Op, tile: Value, mask: Value) -> list[Value]:
    apply, where, axis = builder.apply, builder.where, op.attributes["axis"]

    def weigh(shift: Value) -> list[Value]:
        weights = apply("exp", apply("sub", tile, shift))
        return [weights, builder.reduce("add", weights, (axis,), mask)]

    def speculate(condition: Value) -> Value:
        return builder.pure("speculate", [condition], condition.tile_type)

    along = axis - len(tile.shape)
    rows = [each for each in conjuncts(mask) if (1, *each.shape)[along:][0] == 1]
    firsts = (each if each in rows else _first(builder, each, along) for each in conjuncts(mask))
    first = where(builder.all(firsts), _first(builder, tile, along), 0)
    distance = apply("abs", first)
    is_far = builder.all([apply("less", _FAR, distance), apply("less", distance, math.inf)])
    guess = where(is_far, first, 0)
    tried = weigh(guess)
    greatest = where(is_far, builder.constant(math.exp(_FAR / 2), tile.dtype), _GREATEST_TOTAL)
    suits = builder.all(
        [apply("less_equal", _LEAST_TOTAL, tried[1]), apply("less_equal", tried[1], greatest)]
    )
    all_suit = builder.reduce("minimum", suits, tuple(range(len(tile.shape))), builder.all(rows))
    all_suit, row_suits = speculate(builder.reshape(all_suit, ())), speculate(suits)

    branches = Region(), Region()
    branches[0].yields = tried
    with builder.inside(branches[1]):
        # A row that the guess suits keeps it, so that no row's result depends on another.
        peak = builder.reduce("maximum", tile, (axis,), mask)
        branches[1].yields = weigh(where(row_suits, guess, where(apply("equal", peak, -math.inf), 0, peak)))
    weights, total = builder.op("if", [all_suit], [each.type for each in tried], branches).results
    return [apply("mul", weights, where(apply("equal", total, 0), 0, apply("div", 1, total)))]


def _first(builder: Builder, tile: Value, axis: int) -> Value:
    if interval := tile.made_by("interval"):
        return builder.all(
            [builder.apply("equal", interval["start"], 0), builder.apply("less", 0, interval["stop"])]
        )
    return builder.slice(tile, axis, builder.constant(0), 1, 1)

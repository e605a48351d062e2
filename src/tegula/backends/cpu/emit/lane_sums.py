"""Sums over outer axes, one in each lane, which stay in registers while those axes run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tegula.backends.cpu.costs import LONG_CHAIN, arithmetic, can_jam
from tegula.backends.cpu.emit.effects import Effects
from tegula.backends.cpu.loops import Nest, extent, reads
from tegula.backends.cpu.ranges import ValueRange, assuming, own_range
from tegula.ir.folding import identity
from tegula.ir.index import Const, Expr, Var, conjuncts, every, throughout
from tegula.ir.index.runs import run_quotients

_MOST_VECTORS = 4
_MOST_SUMS = 8
_MOST_WORK = 64
# The processor follows this many rows of an array by itself, when a strip takes a little of each.
_MOST_STREAMS = 16


def summed_axes(nest: Nest, lanes: int) -> tuple[Var, ...]:
    """The outer axes that are best run inside each strip of the vector axis."""
    if lanes == 1 or nest.ordered or nest.transposing or nest.rider:
        return ()
    *outer, column = nest.axes
    for effect in nest.effects:
        if effect.kind != "accumulate" or column not in effect.offset.variables:
            return ()
        if effect.memory.address is not None or effect.offset.memories:
            return ()
    summed = tuple(axis for axis in outer if all(axis not in e.offset.variables for e in nest.effects))
    terms = math.prod(map(extent, summed))
    if not summed or run_quotients(nest.inputs, column):
        return ()
    # Jammed rows make a long chain shorter, which is more accurate and no slower.
    if terms > LONG_CHAIN and can_jam(
        assuming(nest, own_range(nest, outer[-1], [column])[1]), outer[-1], column
    ):
        return ()
    crosses_rows = any(
        read.memory.origins and column in read.variables and not read.variables.isdisjoint(summed)
        for read in reads(nest.inputs)
    )
    is_wide = extent(column) > 2 * _MOST_VECTORS * lanes
    # A heavy body gets strips of one vector, which would take too little of each row.
    is_scattered = terms > _MOST_STREAMS or strip_lanes(nest, lanes) == lanes
    return () if crosses_rows and is_wide and is_scattered else summed


def strip_lanes(nest: Nest, lanes: int) -> int:
    """The width of a strip: enough sums to hide their latency, and few enough to stay in registers."""
    work = arithmetic(effect.value for effect in nest.effects)
    most = min(
        _MOST_VECTORS,
        _MOST_SUMS // len(nest.effects),
        _MOST_WORK // (work + 1),
        extent(nest.axes[-1]) // lanes,
    )
    return lanes << max(most, 1).bit_length() - 1


class LaneSums:
    def __init__(self, nest: Nest, axes: Sequence[Var]) -> None:
        self.ranges: dict[Var, ValueRange] = {}
        facts: list[Expr] = []
        for axis in axes:
            self.ranges[axis], found = own_range(nest, axis, {*axes, nest.axes[-1]} - {axis})
            facts += found
        self.nest = assuming(nest, facts)
        self.has_terms = every(span.start < span.stop for span in self.ranges.values())

    def always(self, condition: Expr) -> Expr | None:
        """Whether a condition holds for every term, if that is easy to tell."""
        return throughout(condition, {axis: (start, stop - 1) for axis, (start, stop) in self.ranges.items()})

    def perform(self, effects: Effects, nest: Nest, lanes: int) -> None:
        """Adds up all the terms of one vector of indices."""
        emit, builder = effects.emit, effects.emit.builder
        nothing = (Const(identity(e.combine, e.memory.dtype), e.memory.dtype) for e in nest.effects)
        totals = [builder.variable(emit.spread(each, lanes)) for each in nothing]

        def loops(axes: Sequence[Var]) -> None:
            if not axes:
                effects.add_to(totals, nest, lanes)
                return
            emit.hoist(nest.inputs, *axes)
            with builder.range(*map(emit, self.ranges[axes[0]])) as position, emit.scope({axes[0]: position}):
                loops(axes[1:])

        loops(list(self.ranges))
        masks = (
            every(c for c in conjuncts(e.mask) if c.variables.isdisjoint(self.ranges)) for e in nest.effects
        )
        kept = [effect._replace(mask=mask) for effect, mask in zip(nest.effects, masks)]
        effects.write(
            replace(nest, effects=kept), lanes, {n: [total.get()] for n, total in enumerate(totals)}
        )

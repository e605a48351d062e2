"""The scalar loops of a nest, around its rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from tegula.backends.cpu.costs import JAMMED_ROWS, LONG_CHAIN, can_jam
from tegula.backends.cpu.emit.effects import Effects
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.emit.hoisting import hoisted
from tegula.backends.cpu.emit.lane_sums import summed_axes
from tegula.backends.cpu.emit.reductions import Carrier, Partials, RowGroup, RunningResult, is_product
from tegula.backends.cpu.emit.rows import RowEmitter
from tegula.backends.cpu.emit.runs import in_boxes
from tegula.backends.cpu.emit.steps import row_widths
from tegula.backends.cpu.emit.transposes import emit_transposing
from tegula.backends.cpu.llvm.builder import Val
from tegula.backends.cpu.loops import Nest, Update, extent
from tegula.backends.cpu.ranges import (
    ValueRange,
    all_along,
    assuming,
    likely_conditions,
    own_range,
    rewritten,
    shared_conditions,
    solve,
)
from tegula.ir.index import TRUE, Const, Expr, Ramp, Var, apply, conjuncts, every, slope, substitute


def emit_nest(emit: Emitter, nest: Nest) -> None:
    with emit.scope():
        if nest.is_scalar or not nest.axes:
            _Loops(emit, nest, [1]).run()
        elif nest.is_one_step:
            lanes = extent(nest.axes[0])
            Effects(emit).perform(rewritten(nest, {nest.axes[0]: Ramp(0, 1, lanes)}), lanes)
        else:
            in_boxes(emit, nest, lambda box: _Loops(emit, box, row_widths(box, emit.builder.target)).run())


class _Loops:
    def __init__(self, emit: Emitter, nest: Nest, widths: list[int]) -> None:
        self.emit = emit
        self.builder = emit.builder
        self.rows = RowEmitter(emit, widths)
        self._nest = nest
        self._summed = summed_axes(nest, self.rows.widths[0])
        self._groups: dict[int, tuple[RowGroup, Val]] = {}

    def run(self) -> None:
        nest = self._nest
        kept = [axis for axis in nest.axes[:-1] if axis not in self._summed]
        self.level(nest, [*kept, *self._summed, *nest.axes[-1:]])

    def level(self, nest: Nest, axes: Sequence[Var]) -> None:
        """Emits the loops over `axes`, inside those already open."""
        emit, effects = self.emit, self.rows.effects
        settled = [condition for condition in shared_conditions(nest) if condition.variables.isdisjoint(axes)]
        with emit.when(every(settled)):
            nest = assuming(nest, settled)
            if not axes:
                effects.perform(nest, 1)
                return
            if axes[0] in self._summed:
                self.rows.cover_sums(nest, self._summed)
                return
            opened = [
                p for p, e in enumerate(nest.effects) if _sums_over(e, axes) and p not in effects.partials
            ]
            effects.partials |= {p: Partials(emit, nest.effects[p], self.rows.widths) for p in opened}
            sums = [effects.partials[p] for p in opened if nest.effects[p].sums_floats]
            steps = math.prod(map(extent, axes[:-1])) * -(-extent(axes[-1]) // self.rows.widths[-1])
            is_long = steps > LONG_CHAIN
            carriers = effects.carriers
            effects.carriers = [*carriers, Carrier(sums)] if sums and is_long else carriers
            if nest.effects[0].kind == "scan" and len(axes) == 1:
                effects.running = RunningResult(emit, nest.effects[0], is_long)
            span, facts = own_range(nest, axes[0], axes[1:])
            nest = assuming(nest, facts)
            self._loop(hoisted(emit, nest, axes) if len(axes) > 1 else nest, axes, span)
            effects.carriers = carriers
            for place in opened:
                partials = effects.partials.pop(place)
                if place in self._groups:
                    group, row = self._groups.pop(place)
                    group.add(row, partials)
                else:
                    partials.finish()

    def _loop(self, nest: Nest, axes: Sequence[Var], span: ValueRange) -> None:
        emit, (axis, *inner) = self.emit, axes
        if nest.is_scalar:
            if not inner:
                emit.hoist(nest.inputs, axis, may_read=False)
            self._count(nest, axes, emit(span.start), emit(span.stop))
        elif not inner and (self.rows.widths != [1] or nest.effects[0].kind != "atomic"):
            self.rows.cover(nest, span)
        elif nest.transposing and len(inner) == 1:
            columns, facts = own_range(nest, inner[0], [axis])
            nest = assuming(nest, facts)
            emit_transposing(emit, nest, span, columns, partial(self.rows.masked_step, nest))
        elif grouped := self._grouped(nest, axis, inner):
            self._in_groups(nest, axes, span, grouped)
        elif len(inner) == 1 and (tests := _whole_row_tests(nest, axis, inner[0])):
            self._mostly_whole(nest, axes, span, tests)
        else:
            start, stop = emit(span.start), emit(span.stop)
            if len(inner) == 1 and can_jam(nest, axis, inner[0]):
                jammed = start + emit(
                    apply("maximum", span.stop - span.start, 0) // JAMMED_ROWS * JAMMED_ROWS
                )
                self._count(_jammed(nest, axis), axes, start, jammed, JAMMED_ROWS)
                start = jammed
            self._count(nest, axes, start, stop)

    def _count(self, nest: Nest, axes: Sequence[Var], start: Val, stop: Val, step: int = 1) -> None:
        with self.builder.range(start, stop, step) as position, self.emit.scope({axes[0]: position}):
            self.level(nest, axes[1:])

    def _mostly_whole(
        self, nest: Nest, axes: Sequence[Var], span: ValueRange, tests: dict[Expr, Expr]
    ) -> None:
        """Rows that pass the tests get a tight loop of their own."""
        emit, builder = self.emit, self.builder
        cursor, stop = builder.variable(emit(span.start)), emit(span.stop)
        is_whole, whole = every(tests.values()), assuming(nest, tests)
        emit.hoist([is_whole, *own_range(whole, axes[1], ())[0]], axes[0], may_read=False)

        def row(nest: Nest, condition: Expr, otherwise: str) -> None:
            position = cursor.get()
            builder.leave_unless(position < stop, done)
            with emit.scope({axes[0]: position}):
                builder.leave_unless(emit(condition), otherwise)
                self.level(nest, axes[1:])
            cursor.set(position + 1)

        with builder.loop() as done:
            with builder.loop() as at_edge:
                row(whole, is_whole, at_edge)
            row(nest, TRUE, done)

    def _grouped(self, nest: Nest, axis: Var, inner: Sequence[Var]) -> list[int]:
        """The reductions that give adjacent results for neighbouring positions of the axis."""
        if not inner or extent(axis) < self.rows.widths[0] or not 1 < self.rows.widths[0] <= 16:
            return []
        return [
            place
            for place, effect in enumerate(nest.effects)
            if _sums_over(effect, inner)
            and slope(effect.offset, axis) is Const(1)
            and not effect.memory.dtype.is_bool
        ]

    def _in_groups(self, nest: Nest, axes: Sequence[Var], span: ValueRange, places: list[int]) -> None:
        emit, builder, size = self.emit, self.builder, self.rows.widths[0]
        stop = emit(span.stop)
        with builder.range(emit(span.start), stop, size) as first:
            groups = {place: RowGroup(emit, nest.effects[place], size) for place in places}
            last = builder.minimum(first + size, stop)
            with builder.range(first, last) as position, emit.scope({axes[0]: position}):
                self._groups |= {place: (group, position - first) for place, group in groups.items()}
                self.level(nest, axes[1:])
            with emit.scope({axes[0]: first}):
                for place, group in groups.items():
                    group.finish(nest.effects[place].offset, last - first)


def _sums_over(effect: Update, axes: Sequence[Var]) -> bool:
    return effect.kind == "accumulate" and effect.offset.variables.isdisjoint(axes)


def _whole_row_tests(nest: Nest, row: Var, column: Var) -> dict[Expr, Expr]:
    """For a copy through a padded view, whose conditions are costly: when each holds for a whole row."""
    columns, conditions = own_range(nest, column, ())[0], likely_conditions(nest)
    is_padded = any(row in c.variables and not c.memories and not solve(c, row) for c in conditions)
    if not is_padded or row in columns.start.variables | columns.stop.variables:
        return {}
    if nest.ordered or any(effect.kind != "write" for effect in nest.effects):
        return {}
    # The effects' own masks stay, since they say how far a row goes.
    own = {c for effect in nest.effects for c in conjuncts(effect.mask)}
    usable = (c for c in conditions if not c.memories and not (c in own and column in c.variables))
    return {c: test for c in usable if (test := all_along(c, column, columns))}


def _jammed(nest: Nest, axis: Var) -> Nest:
    """The nest doing several rows at once, which loads and stores each sum that much less often."""

    def joined(combine: str, total: Expr, value: Expr) -> Expr:
        if combine == "add" and is_product(value):
            return apply("multiply_add", *value.args, total)
        return apply(combine, value, total)

    def rows(expr: Expr) -> list[Expr]:
        return [substitute(expr, {axis: axis + row}) for row in range(JAMMED_ROWS)]

    effects = [e._replace(value=reduce(partial(joined, e.combine), rows(e.value))) for e in nest.effects]
    prefetches = [hint._replace(offset=moved) for hint in nest.prefetches for moved in rows(hint.offset)]
    return replace(nest, effects=effects, prefetches=prefetches)

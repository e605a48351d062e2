"""A nest as loops: scalar ones outside, and inside an unmasked vector loop with a masked step for edges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from functools import reduce

from tegula.backends.cpu.emit.effects import Effects
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.emit.ranges import (
    Range,
    assuming,
    likely_conditions,
    narrowed,
    rewritten,
    shared_conditions,
    whole,
)
from tegula.backends.cpu.emit.transposes import emit_transposing
from tegula.backends.cpu.llvm.builder import I32, Val
from tegula.backends.cpu.loops import Nest, extent
from tegula.backends.cpu.lowering.costs import arithmetic, native_lanes
from tegula.ir.index import Const, Expr, Ramp, Var, apply, conjuncts, every, substitute, where
from tegula.ir.index.runs import run_quotients

# Past this many instructions, a body hides its own latency and unrolling only costs registers.
_LONG_BODY = 48
_SHORT_BODY = 8


def emit_nest(emit: Emitter, nest: Nest) -> None:
    with emit.scope():
        _NestEmitter(emit, nest).level(nest, nest.axes)


def _widths(nest: Nest, native: int) -> list[int]:
    """The lanes of the masked step, then those of the interior loop if they are more."""
    if not nest.axes or nest.effects[0].kind == "atomic":
        return [1]
    length = extent(nest.axes[-1])
    narrow = min(native, 1 << (length - 1).bit_length())
    work = arithmetic(effect.value for effect in nest.effects)
    reductions = sum(e.kind == "accumulate" and nest.axes[-1] not in e.offset.variables for e in nest.effects)
    unroll = (
        1
        if work > _LONG_BODY or nest.effects[0].kind == "scan"
        else 4
        if reductions == 1 and work <= _SHORT_BODY
        else 2
    )
    while unroll > 1 and narrow * unroll > length:
        unroll //= 2
    return sorted({narrow, narrow * unroll})


class _NestEmitter:
    def __init__(self, emit: Emitter, nest: Nest) -> None:
        self.emit = emit
        self.builder = emit.builder
        self.effects = Effects(emit)
        self.widths = _widths(nest, native_lanes(nest, emit.builder.target))
        self._in_registers: set[int] = set()

    def level(self, nest: Nest, axes: Sequence[Var]) -> None:
        """Emits the loops over `axes`, inside those already open."""
        emit, builder = self.emit, self.builder
        settled = [c for c in shared_conditions(nest) if c.variables.isdisjoint(axes)]
        with ExitStack() as stack:
            if settled:
                stack.enter_context(builder.if_(emit(every(settled))))
                stack.enter_context(emit.scope())
                nest = assuming(nest, settled)
            if not axes:
                self.effects.perform(nest.effects, 1)
                return
            for place, effect in enumerate(nest.effects):
                reduces = effect.kind == "accumulate" and effect.offset.variables.isdisjoint(axes)
                if (
                    reduces or (effect.kind == "scan" and len(axes) == 1)
                ) and place not in self._in_registers:
                    self._in_registers.add(place)
                    stack.enter_context(self.effects.in_registers(place, effect, self.widths))
            axis, inner = axes[0], axes[1:]
            span, nest = _own_range(nest, axis, inner)
            if nest.transposing and len(axes) == 2:
                columns, nest = _own_range(nest, axes[1], axes[:1])
                emit_transposing(emit, nest, span, columns, self._edge(nest, axes[1]))
            elif inner or self.widths == [1]:
                with (
                    builder.range(emit(span.start), emit(span.stop)) as position,
                    emit.scope({axis: position}),
                ):
                    self.level(nest, inner)
            else:
                with (
                    nullcontext()
                    if (span.start < span.stop).constant
                    else builder.if_(emit(span.start < span.stop)),
                    emit.scope(),
                ):
                    self._runs(nest, axis, span)

    def _runs(self, nest: Nest, axis: Var, span: Range) -> None:
        """Cuts the range where a quotient of the axis changes, as moving a coordinate carries."""
        emit, builder = self.emit, self.builder
        quotients = [] if nest.effects[0].kind == "scan" else run_quotients(nest.inputs, axis)
        if not quotients:
            self._vectors(nest, axis, span)
            return
        cursor = builder.variable(emit(span.start))
        with builder.loop() as done:
            start = Var(f"run{quotients[0].serial}", bounds=axis.bounds)
            with emit.scope({start: cursor.get()}):
                stop, steady = span.stop, {}
                for quotient in quotients:
                    steady[quotient] = value = substitute(quotient, {axis: start})
                    dividend, divisor = substitute(quotient.args[0], {axis: start}), quotient.args[1]
                    left = apply("minimum", divisor - (dividend - value * divisor), extent(axis))
                    stop = where(divisor > 0, apply("minimum", stop, start + left), stop)
                end = Var(f"end{quotients[0].serial}", bounds=(1, extent(axis)))
                emit.bind(end, emit(stop))
                self._runs(rewritten(nest, steady), axis, Range(start, end))  # type: ignore[arg-type]
                cursor.set(emit(end))
                builder.leave_unless(emit(end < span.stop), done)

    def _vectors(self, nest: Nest, axis: Var, span: Range) -> None:
        """Covers a range that is not empty."""
        emit, builder = self.emit, self.builder
        wide = self.widths[-1]
        likely = likely_conditions(nest)
        interior, facts = narrowed(span, likely, axis)
        uniform = [condition for condition in likely if axis not in condition.variables]
        if uniform:
            interior = interior._replace(stop=where(every(uniform), interior.stop, 0))
        cursor = builder.variable(emit(span.start))
        fast = _vectorised(assuming(nest, facts + uniform), axis, wide)
        length = (span.stop - span.start).constant
        if interior == span and length is not None and length % wide == 0:
            self._interior(fast, axis, cursor.get(), emit(span.stop), cursor.set)
            return

        step = self._edge(nest, axis)
        stop = emit(span.stop)
        first, last = emit(interior.start), emit(interior.stop - wide)
        with builder.loop() as done:
            if extent(axis) >= wide:
                position = cursor.get()
                with builder.if_((position >= first) & (position <= last)), emit.scope():
                    self._interior(fast, axis, position, last + wide, cursor.set)
                builder.leave_unless(cursor.get() < stop, done)
            position = cursor.get()
            step(position, stop)
            cursor.set(position + self.widths[0])
            builder.leave_unless(cursor.get() < stop, done)

    def _interior(self, nest: Nest, axis: Var, start: Val, stop: Val, advance: Callable[[Val], None]) -> None:
        """Runs whole vectors from `start`, at least once, and as far as they fit below `stop`."""
        emit, builder, wide = self.emit, self.builder, self.widths[-1]
        emit.hoist(nest.inputs, axis)
        cursor, last = builder.variable(start), stop - wide
        with builder.loop() as done:
            position = cursor.get()
            with emit.scope({axis: position}):
                self.effects.perform(nest.effects, wide)
            following = position + wide
            cursor.set(following)
            builder.leave_unless(following <= last, done)
        advance(following)

    def _edge(self, nest: Nest, axis: Var) -> Callable[[Val, Val], None]:
        """What emits one masked step at a position, short of a stop."""
        emit, builder, lanes = self.emit, self.builder, self.widths[0]

        def step(position: Val, stop: Val) -> None:
            left = builder.splat((stop - position).cast(I32), lanes)
            emit.active = builder.const(I32.times(lanes), range(lanes)) < left
            with emit.scope({axis: position}):
                self.effects.perform(_vectorised(nest, axis, lanes).effects, lanes)
            emit.active = None

        return step


def _vectorised(nest: Nest, axis: Var, lanes: int) -> Nest:
    return rewritten(nest, {axis: Ramp(axis, Const(1), lanes)})


def _own_range(nest: Nest, axis: Var, unbound: Sequence[Var]) -> tuple[Range, Nest]:
    """The positions at which some effect may happen, and the nest given that the axis is there."""

    def usable(conditions: Sequence[Expr]) -> list[Expr]:
        return [condition for condition in conditions if condition.variables.isdisjoint(unbound)]

    spans = [narrowed(whole(axis), usable(conjuncts(effect.mask)), axis)[0] for effect in nest.effects]
    _, facts = narrowed(whole(axis), usable(shared_conditions(nest)), axis)
    return reduce(Range.hull, spans), assuming(nest, facts)

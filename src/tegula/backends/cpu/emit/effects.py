"""Performs the effects of a nest on one vector of indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tegula.backends.cpu.elementwise import emit_elementwise
from tegula.backends.cpu.emit import access
from tegula.backends.cpu.emit.atomics import emit_atomic
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.llvm.builder import Val, Variable
from tegula.backends.cpu.loops import Effect, Read
from tegula.ir.folding import identity
from tegula.ir.index import Apply, Const, Expr


def _combined(effect: Effect, a: Val, b: Val) -> Val:
    return emit_elementwise(effect.combine, [a, b], effect.memory.dtype, effect.memory.dtype)


class Effects:
    """Holds what outlives one vector: partial results of reductions, and the carry of a scan."""

    def __init__(self, emit: Emitter) -> None:
        self.emit = emit
        self._partials: dict[tuple[int, int], Variable] = {}
        self._carry: Variable | None = None

    @contextmanager
    def in_registers(self, place: int, effect: Effect, widths: Sequence[int]) -> Iterator[None]:
        """Keeps an effect's partial results in one vector for each width, while loops over them run."""
        emit, dtype = self.emit, effect.memory.dtype
        if effect.kind == "scan":
            self._carry = emit.builder.variable(emit(Const(0, dtype)))
            yield
            return
        nothing = Const(identity(effect.combine, dtype), dtype)
        for lanes in widths:
            self._partials[place, lanes] = emit.builder.variable(emit.spread(nothing, lanes))
        yield
        # Halves are folded together in an order that depends on the widths alone.
        partials = {lanes: self._partials.pop((place, lanes)).get() for lanes in widths}
        total = partials.pop(max(widths))
        while (half := total.type.lanes // 2) > 0:
            halves = (emit.builder.shuffle(total, total, range(start, start + half)) for start in (0, half))
            total = _combined(effect, *halves)
            total = _combined(effect, total, partials[half]) if half in partials else total
        with emit.scope():
            total = _combined(effect, emit(Read(effect.memory, effect.offset)), total)
            access.store(total, emit.place(effect.memory, effect.offset, 1), None)

    def perform(self, effects: Sequence[Effect], lanes: int) -> None:
        emit = self.emit
        masks = [emit.mask(effect.mask, lanes) for effect in effects]
        values = [self._value(place, effect, lanes, masks[place]) for place, effect in enumerate(effects)]
        for place, (effect, value, mask) in enumerate(zip(effects, values, masks)):
            if (place, lanes) in self._partials:
                partial = self._partials[place, lanes]
                partial.set(value if mask is None else emit.builder.select(mask, value, partial.get()))
            elif effect.kind == "atomic":
                emit_atomic(emit, effect, value, mask)
            else:
                access.store(value, emit.place(effect.memory, effect.offset, lanes, writing=True), mask)

    def _value(self, place: int, effect: Effect, lanes: int, mask: Val | None) -> Val:
        emit = self.emit
        if effect.kind == "scan":
            return self._running_sum(emit.spread(effect.value, lanes))
        if effect.kind != "accumulate":
            return emit.spread(effect.value, lanes)
        if (place, lanes) in self._partials:
            old = self._partials[place, lanes].get()
        else:
            blank = emit.spread(Const(0, effect.memory.dtype), lanes)
            old = access.load(emit.place(effect.memory, effect.offset, lanes), mask, blank)
        if effect.combine == "add" and _is_product(effect.value):
            a, b = (emit.spread(factor, lanes) for factor in effect.value.args)
            return emit.builder.multiply_add(a, b, old)
        return _combined(effect, old, emit.spread(effect.value, lanes))

    def _running_sum(self, value: Val) -> Val:
        builder, lanes = self.emit.builder, value.type.lanes
        assert self._carry
        distance = 1
        while distance < lanes:
            picks = [lane - distance if lane >= distance else lanes for lane in range(lanes)]
            value += builder.shuffle(value, builder.const(value.type, 0), picks)
            distance *= 2
        before = self._carry.get()
        self._carry.set(before + builder.extract(value, lanes - 1))
        return value + builder.splat(before, lanes)


def _is_product(value: Expr) -> bool:
    return isinstance(value, Apply) and value.name == "mul" and value.dtype.is_float

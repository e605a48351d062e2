"""Performs the effects of a nest on one vector of indices."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from operator import attrgetter

from tegula.backends.cpu.emit import access
from tegula.backends.cpu.emit.atomics import emit_atomic
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.emit.reductions import Carrier, Partials, RunningResult, combined
from tegula.backends.cpu.llvm.builder import Val
from tegula.backends.cpu.loops import Nest, Update
from tegula.backends.cpu.target import LINE_BYTES
from tegula.ir.index import Apply, Const, Expr


class Effects:
    """Holds what outlives one vector. Effects are known by their place in the nest."""

    def __init__(self, emit: Emitter) -> None:
        self.emit = emit
        self.partials: dict[int, Partials] = {}
        self.carriers: list[Carrier] = []
        self.running: RunningResult | None = None
        self.streams: dict[int, tuple[Val, int]] = {}
        """Whether an effect's whole vectors bypass the caches, and in pieces of how many bytes."""

    def perform(self, nest: Nest, lanes: int, between: Callable[[], None] = lambda: None) -> None:
        """`between` emits what comes after the reads and before the writes."""
        emit = self.emit
        masks = [emit.mask(effect.mask, lanes) for effect in nest.effects]
        values = [
            self._value(place, effect, lanes, masks[place]) for place, effect in enumerate(nest.effects)
        ]
        between()
        for place, (effect, value, mask) in enumerate(zip(nest.effects, values, masks)):
            if place in self.partials:
                partial = self.partials[place].vectors[lanes]
                partial.set(value if mask is None else emit.builder.select(mask, value, partial.get()))
            elif effect.kind == "atomic":
                emit_atomic(emit, effect, value, mask)
            elif effect.paired:
                targets = [
                    emit.place(e.memory, e.offset, lanes, writing=True) for e in nest.effects[place:][:2]
                ]
                access.store_pair(values[place:][:2], targets, mask)
            elif not (place and nest.effects[place - 1].paired):
                self._store(value, emit.place(effect.memory, effect.offset, lanes, writing=True), mask, place)
        for condition, hints in groupby(nest.prefetches, attrgetter("condition")):
            with emit.when(condition):
                for memory, offset, _ in hints:
                    start = emit.place(memory, offset, lanes)
                    for line in range(0, lanes * memory.dtype.itemsize * (start.stride == 1), LINE_BYTES):
                        access.prefetch(emit.builder.offset(start.address, line))
        for carrier in self.carriers:
            carrier.count_step()

    def _store(self, value: Val, where: access.Place, mask: Val | None, place: int) -> None:
        if mask is not None or place not in self.streams:
            access.store(value, where, mask)
            return
        condition, piece_bytes = self.streams[place]
        for streams in self.emit.builder.if_else(condition):
            if streams:
                access.stream(value, where.address, piece_bytes)
            else:
                access.store(value, where, None)

    def _value(self, place: int, effect: Update, lanes: int, mask: Val | None) -> Val:
        emit = self.emit
        if effect.kind == "scan":
            assert self.running
            return self.running.add(emit.spread(effect.value, lanes), mask)
        if effect.kind != "accumulate":
            return emit.spread(effect.value, lanes)
        if place in self.partials:
            old = self.partials[place].vectors[lanes].get()
        else:
            blank = emit.spread(Const(0, effect.memory.dtype), lanes)
            old = access.load(emit.place(effect.memory, effect.offset, lanes), mask, blank)
        if effect.combine == "add" and is_product(effect.value):
            a, b = (emit.spread(factor, lanes) for factor in effect.value.args)
            return emit.builder.multiply_add(a, b, old)
        return combined(effect, emit.spread(effect.value, lanes), old)


def is_product(value: Expr) -> bool:
    return isinstance(value, Apply) and value.name == "mul" and value.dtype.is_float

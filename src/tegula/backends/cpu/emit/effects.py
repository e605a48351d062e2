"""Performs the effects of a nest on one vector of indices."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from operator import attrgetter

from tegula.backends.cpu.emit import access
from tegula.backends.cpu.emit.atomics import emit_atomic
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.emit.groups import read_groups, update_groups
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
        emit.groups = read_groups(nest.inputs) if lanes > 1 else {}
        masks = [emit.mask(effect.mask, lanes) for effect in nest.effects]
        operands = [self._operands(effect, lanes, mask) for effect, mask in zip(nest.effects, masks)]
        emit.groups = {}
        between()
        for group in update_groups(dict(enumerate(nest.effects))):
            place = group[0]
            effect, mask = nest.effects[place], masks[place]
            if place in self.partials:
                partial = self.partials[place].vectors[lanes]
                value = accumulated(effect, operands[place], old := partial.get())
                partial.set(value if mask is None else emit.builder.select(mask, value, old))
            elif effect.kind == "atomic":
                emit_atomic(emit, effect, operands[place][0], mask)
            else:
                self._update({each: (nest.effects[each], operands[each]) for each in group}, lanes, mask)
        for condition, hints in groupby(nest.prefetches, attrgetter("condition")):
            with emit.when(condition):
                for memory, offset, _ in hints:
                    start = emit.place(memory, offset, lanes)
                    for line in range(0, lanes * memory.dtype.itemsize * (start.stride == 1), LINE_BYTES):
                        access.prefetch(emit.builder.offset(start.address, line))
        for carrier in self.carriers:
            carrier.count_step()

    def _update(self, group: dict[int, tuple[Update, list[Val]]], lanes: int, mask: Val | None) -> None:
        """A sum is read only now, since an earlier effect may have added to it."""
        emit, (place, (first, _)) = self.emit, next(iter(group.items()))
        where = emit.place(first.memory, first.offset, lanes, writing=True)
        if first.kind != "accumulate":
            values = [operands[0] for _, operands in group.values()]
        else:
            if len(group) > 1:
                olds = access.load_group(where, range(len(group)), mask)
            else:
                olds = [access.load(where, mask, emit.spread(Const(0, first.memory.dtype), lanes))]
            values = [accumulated(*member, old) for member, old in zip(group.values(), olds)]
        if len(group) > 1:
            access.store_group(values, where, mask)
        else:
            self._store(values[0], where, mask, place)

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

    def _operands(self, effect: Update, lanes: int, mask: Val | None) -> list[Val]:
        """An effect's value, or the two factors of a product that it adds."""
        emit = self.emit
        if effect.kind == "scan":
            assert self.running
            return [self.running.add(emit.spread(effect.value, lanes), mask)]
        if effect.offset.memories:
            emit.place(effect.memory, effect.offset, lanes, writing=True)
        fuses = effect.kind == "accumulate" and effect.combine == "add" and is_product(effect.value)
        return [emit.spread(part, lanes) for part in (effect.value.args if fuses else [effect.value])]


def accumulated(effect: Update, operands: list[Val], old: Val) -> Val:
    if len(operands) == 2:
        return old.builder.multiply_add(operands[0], operands[1], old)
    return combined(effect, operands[0], old)


def is_product(value: Expr) -> bool:
    return isinstance(value, Apply) and value.name == "mul" and value.dtype.is_float

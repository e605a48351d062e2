"""Performs the effects of a nest on one vector of indices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter

from tegula.backends.cpu.emit import access
from tegula.backends.cpu.emit.atomics import emit_atomic
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.emit.gathers import goes_by_lanes, lane_addresses, scatter
from tegula.backends.cpu.emit.groups import read_groups, update_groups
from tegula.backends.cpu.emit.pairs import likely_pairs
from tegula.backends.cpu.emit.reductions import Carrier, Partials, RunningResult, combined, is_product
from tegula.backends.cpu.llvm.builder import Val, Variable
from tegula.backends.cpu.loops import Nest, Update
from tegula.backends.cpu.target import LINE_BYTES, Target
from tegula.ir.index import Broadcast, Const, Ramp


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
        operands = {}
        with self._reading(nest, lanes):
            for place, effect in enumerate(nest.effects):
                mask = self.emit.mask(effect.mask, lanes)
                if place in self.partials:
                    self.partials[place].add(effect.value, lanes, mask)
                else:
                    operands[place] = self._operands(effect, lanes, mask)
                if _reads_its_places(nest, effect):
                    self.emit(effect.offset)
        between()
        self.write(nest, lanes, operands)
        self._prefetch(nest, lanes)
        for carrier in self.carriers:
            carrier.count_step()

    def add_to(self, totals: Sequence[Variable], nest: Nest, lanes: int) -> None:
        """Accumulates in registers, one for each effect, and not in memory."""
        emit = self.emit
        with self._reading(nest, lanes):
            for effect, total in zip(nest.effects, totals):
                new = accumulated(effect, self._operands(effect, lanes, None), old := total.get())
                if not effect.mask.constant:
                    new = emit.builder.select(emit.spread(effect.mask, lanes), new, old)
                total.set(new)
        self._prefetch(nest, lanes)

    @contextmanager
    def _reading(self, nest: Nest, lanes: int) -> Iterator[None]:
        self.emit.groups = read_groups(nest.inputs) if lanes > 1 else {}
        self.emit.pairs = likely_pairs(nest.inputs) if lanes > 1 else {}
        yield
        self.emit.groups, self.emit.pairs = {}, {}

    def write(self, nest: Nest, lanes: int, operands: dict[int, list[Val]]) -> None:
        """Performs the effects whose operands are given."""
        emit = self.emit
        for group in update_groups({place: nest.effects[place] for place in operands}):
            effect, value = nest.effects[group[0]], operands[group[0]][0]
            mask = emit.mask(effect.mask, lanes)
            is_plain = effect.kind == "write" and mask is None and not _reads_its_places(nest, effect)
            if effect.kind == "atomic":
                emit_atomic(emit, effect, value, mask)
            elif is_plain and goes_by_lanes(emit, effect.memory, effect.offset):
                scatter(emit, value, effect.memory, effect.offset)
            else:
                self._update({each: (nest.effects[each], operands[each]) for each in group}, lanes, mask)

    def _prefetch(self, nest: Nest, lanes: int) -> None:
        emit = self.emit
        for condition, hints in groupby(nest.prefetches, attrgetter("condition")):
            with emit.when(condition):
                for memory, offset, _ in hints:
                    if offset.memories and offset.lanes > 1 and not isinstance(offset, Ramp | Broadcast):
                        access.prefetch(lane_addresses(emit, memory, offset)(0))
                        continue
                    start = emit.place(memory, offset, lanes)
                    for line in range(0, lanes * memory.dtype.itemsize * (start.stride == 1), LINE_BYTES):
                        access.prefetch(emit.builder.offset(start.address, line))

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
        elif mask is None and where.stride == 1 and _may_keep_old(first, emit.builder.target):
            access.store_chosen(values[0], where.address)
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
        fuses = effect.kind == "accumulate" and effect.combine == "add" and is_product(effect.value)
        return [emit.spread(part, lanes) for part in (effect.value.args if fuses else [effect.value])]


def accumulated(effect: Update, operands: list[Val], old: Val) -> Val:
    if len(operands) == 2:
        return old.builder.multiply_add(operands[0], operands[1], old)
    return combined(effect, operands[0], old)


def _may_keep_old(effect: Update, target: Target) -> bool:
    memory = effect.memory
    if target.has_avx512 or memory.in_registers or memory.dtype.itemsize < 4:
        return False
    return effect.kind == "accumulate" or any(map(memory.overlaps, effect.value.memories))


def _reads_its_places(nest: Nest, effect: Update) -> bool:
    """Whether the nest writes to memory that says where an effect goes."""
    return any(memory.overlaps(each.memory) for memory in effect.offset.memories for each in nest.effects)

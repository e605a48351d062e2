"""Work across the lanes of vectors. The order in which elements combine depends on shapes alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tegula.backends.cpu.elementwise import emit_elementwise
from tegula.backends.cpu.emit import access
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.llvm.builder import I32, Val, Variable
from tegula.backends.cpu.loops import Effect
from tegula.ir.folding import identity
from tegula.ir.index import Const, Expr


def combined(effect: Effect, new: Val, old: Val) -> Val:
    """A maximum tests its first operand for NaN, so that test stays off the chain through `old`."""
    return emit_elementwise(effect.combine, [new, old], effect.memory.dtype, effect.memory.dtype)


def _nothing(emit: Emitter, effect: Effect, lanes: int) -> Val:
    dtype = effect.memory.dtype
    return emit.spread(Const(identity(effect.combine, dtype), dtype), lanes)


def _add_to_memory(emit: Emitter, effect: Effect, offset: Expr, total: Val, mask: Val | None) -> None:
    lanes = total.type.lanes
    with emit.scope():
        place = emit.place(effect.memory, offset, 1)._replace(stride=1, lanes=lanes)
        old = access.load(place, mask, _nothing(emit, effect, lanes))
        access.store(combined(effect, total, old), place, mask)


class Partials:
    """The partial results of a reduction along the vector axis: one vector for each width in use."""

    def __init__(self, emit: Emitter, effect: Effect, widths: Sequence[int]) -> None:
        self.emit = emit
        self.effect = effect
        self.vectors = {lanes: emit.builder.variable(_nothing(emit, effect, lanes)) for lanes in widths}

    def folded(self, lanes: int) -> Val:
        builder = self.emit.builder
        total = self.vectors[max(self.vectors)].get()
        while (half := total.type.lanes // 2) >= lanes:
            total = combined(
                self.effect, *(builder.shuffle(total, total, range(at, at + half)) for at in (0, half))
            )
            if half in self.vectors:
                total = combined(self.effect, total, self.vectors[half].get())
        return total

    def finish(self) -> None:
        _add_to_memory(self.emit, self.effect, self.effect.offset, self.folded(1), None)


class RowGroup:
    """The partial results of as many rows as a vector has lanes, folded together into one vector."""

    def __init__(self, emit: Emitter, effect: Effect, lanes: int) -> None:
        self.emit = emit
        self.effect = effect
        self._nothing = _nothing(emit, effect, lanes)
        self._rows = emit.builder.allocate(self._nothing.type, lanes)
        for row in range(lanes):
            emit.builder.store(self._nothing, self._row(row))

    def _row(self, row: Val | int) -> Val:
        return self.emit.builder.offset(self._rows, row, self._nothing.type.lanes * self.effect.memory.step)

    def add(self, row: Val, partials: Partials) -> None:
        self.emit.builder.store(partials.folded(self._nothing.type.lanes), self._row(row))

    def finish(self, offset: Expr, rows: Val) -> None:
        """Adds the first `rows` results to the adjacent elements from `offset` on."""
        builder, type = self.emit.builder, self._nothing.type
        vectors = [builder.load(type, self._row(row)) for row in range(type.lanes)]
        (totals,) = lane_totals(vectors, partial(combined, self.effect))
        _add_to_memory(self.emit, self.effect, offset, totals, first_lanes(rows, type.lanes))


def lane_totals(vectors: list[Val], combine: Callable[[Val, Val], Val]) -> list[Val]:
    """Vectors whose lanes hold the total of each given one, of which there are a multiple of the lanes."""
    builder, lanes = vectors[0].builder, vectors[0].type.lanes
    evens, odds = (range(first, 2 * lanes, 2) for first in (0, 1))
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[::2], vectors[1::2])
        vectors = [combine(builder.shuffle(a, b, evens), builder.shuffle(a, b, odds)) for a, b in pairs]
    return vectors


def first_lanes(count: Val, lanes: int) -> Val:
    builder = count.builder
    return builder.const(I32.times(lanes), range(lanes)) < builder.splat(count.cast(I32), lanes)


def running_sum(value: Val, carry: Variable) -> Val:
    builder, lanes = value.builder, value.type.lanes
    distance = 1
    while distance < lanes:
        picks = [lane - distance if lane >= distance else lanes for lane in range(lanes)]
        value += builder.shuffle(value, builder.const(value.type, 0), picks)
        distance *= 2
    before = carry.get()
    carry.set(before + builder.extract(value, lanes - 1))
    return value + builder.splat(before, lanes)

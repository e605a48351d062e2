"""Work across the lanes of vectors. The order in which elements combine depends on shapes alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from tegula.backends.cpu.costs import LONG_CHAIN
from tegula.backends.cpu.elementwise import emit_elementwise
from tegula.backends.cpu.emit import access
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.emit.narrow_sums import grouped_terms
from tegula.backends.cpu.llvm.builder import I32, Type, Val, Variable
from tegula.backends.cpu.loops import Update
from tegula.ir.folding import identity
from tegula.ir.index import Apply, Const, Expr
from tegula.ir.types import float32, float64

# Shuffles are cheapest within pieces of a register this large.
_PIECE_BYTES = 16


def combined(effect: Update, new: Val, old: Val) -> Val:
    """A maximum tests its first operand for NaN, so that test stays off the chain through `old`."""
    return emit_elementwise(effect.combine, [new, old], effect.memory.dtype, effect.memory.dtype)


def is_product(value: Expr) -> bool:
    return isinstance(value, Apply) and value.name == "mul" and value.dtype.is_float


def _nothing(emit: Emitter, effect: Update, lanes: int) -> Val:
    dtype = effect.memory.dtype
    return emit.spread(Const(identity(effect.combine, dtype), dtype), lanes)


def _add_to_memory(emit: Emitter, effect: Update, offset: Expr, total: Val, mask: Val | None) -> None:
    lanes = total.type.lanes
    with emit.scope():
        place = emit.place(effect.memory, offset, 1)._replace(stride=1, lanes=lanes)
        old = access.load(place, mask, _nothing(emit, effect, lanes))
        access.store(combined(effect, total, old), place, mask)


class Partials:
    """The partial results of a reduction along the vector axis: one vector for each width in use."""

    def __init__(self, emit: Emitter, effect: Update, widths: Sequence[int]) -> None:
        self.emit = emit
        self.effect = effect
        self.vectors = {lanes: emit.builder.variable(_nothing(emit, effect, lanes)) for lanes in widths}
        self.total: Variable | None = None
        """What a long sum has moved out of its vectors."""

    def add(self, value: Expr, lanes: int, mask: Val | None) -> None:
        """Combines the lanes of a value that are under the mask."""
        emit, is_sum, partial = self.emit, self.effect.combine == "add", self.vectors[lanes]
        if is_sum and (terms := grouped_terms(emit, value, mask)) is not None:
            partial = self.vectors[min(self.vectors)]
            partial.set(partial.get() + self._fitted(terms, partial.type))
            return
        old = partial.get()
        if is_sum and is_product(value):
            a, b = (emit.spread(factor, lanes) for factor in value.args)
            new = emit.builder.multiply_add(a, b, old)
        else:
            new = combined(self.effect, emit.spread(value, lanes), old)
        partial.set(new if mask is None else emit.builder.select(mask, new, old))

    def _fitted(self, terms: Val, type: Type) -> Val:
        """Integers with the same total, in another type."""
        if terms.type.bits > type.bits:
            # The upper parts of each lane would be lost in the total.
            terms = (terms & (1 << type.bits) - 1).bitcast(type.times(1))
        terms = self._halved(terms.cast(type), type.lanes)
        picks = [min(lane, terms.type.lanes) for lane in range(type.lanes)]
        return terms.builder.shuffle(terms, terms.like(0), picks)

    def _halved(self, vector: Val, lanes: int) -> Val:
        while (half := vector.type.lanes // 2) >= lanes:
            halves = (vector.builder.shuffle(vector, vector, range(at, at + half)) for at in (0, half))
            vector = combined(self.effect, *halves)
        return vector

    def _joined(self) -> Val:
        narrow, *wide = (self.vectors[lanes].get() for lanes in sorted(self.vectors))
        return combined(self.effect, self._halved(wide[0], narrow.type.lanes), narrow) if wide else narrow

    def folded(self, lanes: int) -> Val:
        return self._halved(self._joined() + self.total.get() if self.total else self._joined(), lanes)

    def carry(self) -> None:
        """Moves the vectors into the total. What rounding drops stays behind, as in Kahan's method."""
        assert self.total
        builder, lanes, old, partial = self.emit.builder, min(self.vectors), self.total.get(), self._joined()
        self.total.set(new := old + partial)
        dropped = partial - (new - old)
        dropped = builder.select(builder.intrinsic("fabs", dropped) < math.inf, dropped, 0)
        for width, vector in self.vectors.items():
            vector.set(dropped if width == lanes else 0)

    def finish(self) -> None:
        _add_to_memory(self.emit, self.effect, self.effect.offset, self.folded(1), None)


class Carrier:
    """Has long sums of floats carry every few steps, so that their error does not grow with their length."""

    _STEPS = LONG_CHAIN // 2

    def __init__(self, sums: Sequence[Partials]) -> None:
        self._sums = sums
        builder = sums[0].emit.builder
        self._steps_left = builder.variable(builder.const(I32, self._STEPS))
        for each in sums:
            each.total = builder.variable(each.vectors[min(each.vectors)].get())

    def count_step(self) -> None:
        left = self._steps_left.get() - 1
        self._steps_left.set(left)
        with left.builder.if_(left.eq(0), rare=True):
            self._steps_left.set(self._STEPS)
            for each in self._sums:
                each.carry()


class RowGroup:
    """The partial results of as many rows as a vector has lanes, folded together into one vector."""

    def __init__(self, emit: Emitter, effect: Update, lanes: int) -> None:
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


class RunningResult:
    """The result of a scan so far. A long sum is kept in float64, which is as quick to add to."""

    def __init__(self, emit: Emitter, effect: Update, is_long: bool) -> None:
        self._emit, self._effect, dtype = emit, effect, effect.memory.dtype
        self._dtype = float64 if is_long and dtype is float32 and effect.combine == "add" else dtype
        # Where it needs no conversion, it stays in every lane of a register.
        lanes = emit.builder.target.vector_bytes // dtype.itemsize if self._dtype is dtype else 1
        start = Const(identity(effect.combine, dtype), self._dtype)
        self._carry = emit.builder.variable(emit.spread(start, lanes))

    def add(self, value: Val, mask: Val | None) -> Val:
        builder, lanes, effect = value.builder, value.type.lanes, self._effect
        nothing = _nothing(self._emit, effect, lanes)
        value = value if mask is None else builder.select(mask, value, nothing)
        distance, piece = 1, _PIECE_BYTES // effect.memory.dtype.itemsize
        while distance < lanes:
            if distance < piece:
                picks = [lane - distance if lane % piece >= distance else lanes for lane in range(lanes)]
            else:
                picks = [lane - lane % distance - 1 if lane & distance else lanes for lane in range(lanes)]
            value = combined(effect, value, builder.shuffle(value, nothing, picks))
            distance *= 2
        before = self._carry.get()
        total = _everywhere(value, lanes - 1, before.type.lanes).cast(before.type)
        self._carry.set(emit_elementwise(effect.combine, [total, before], self._dtype, self._dtype))
        return combined(effect, value, _everywhere(before.cast(value.type), None, lanes))


def _everywhere(vector: Val, lane: int | None, lanes: int) -> Val:
    """One lane in all of `lanes`. If they are all alike, each takes the one that is nearest."""
    builder, count = vector.builder, vector.type.lanes
    if count == 1:
        return builder.splat(vector, lanes)
    return builder.shuffle(vector, vector, [each % count if lane is None else lane for each in range(lanes)])

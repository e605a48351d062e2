"""The innermost loop of a nest: unmasked vectors in the interior, and one masked step for what is left."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tegula.backends.cpu.costs import LONG_ROW_BYTES
from tegula.backends.cpu.emit.effects import Effects
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.emit.hoisting import anchored, hoisted
from tegula.backends.cpu.emit.lane_sums import LaneSums, strip_lanes
from tegula.backends.cpu.emit.masks import FirstLanes, nonnegative_lanes
from tegula.backends.cpu.emit.runs import each_run
from tegula.backends.cpu.emit.steps import step_work
from tegula.backends.cpu.llvm.builder import I64, Val, Variable
from tegula.backends.cpu.loops import Nest, Update, extent, read_by
from tegula.backends.cpu.ranges import ValueRange, assuming, likely_conditions, narrowed, own_range, rewritten
from tegula.backends.cpu.target import LINE_BYTES
from tegula.backends.cpu.widths import has_cheap_masks
from tegula.ir.index import TRUE, Const, Ramp, Var, every, substitute, where
from tegula.ir.index.runs import run_quotients

# From this length on, stores in line repay the masked step that gets them there.
_ALIGNED_ROW_BYTES = 1024
_LONG_ROW = _ALIGNED_ROW_BYTES // 4
_UNROLLED_WORK = 12
_VERY_LONG_ROW_BYTES = 4 * LONG_ROW_BYTES
# What allocators give.
_ARRAY_ALIGNMENT = 16


class RowEmitter:
    def __init__(self, emit: Emitter, widths: list[int]) -> None:
        self.emit = emit
        self.builder = emit.builder
        self.effects = Effects(emit)
        self.widths = widths
        self._sums: LaneSums | None = None

    def cover(self, nest: Nest, span: ValueRange) -> None:
        with self.emit.when(span.start < span.stop):
            self._runs(nest, nest.axes[-1], span)

    def cover_sums(self, nest: Nest, summed: Sequence[Var]) -> None:
        """Covers the vector axis in strips, and runs the summed axes inside each."""
        axis, narrow = nest.axes[-1], self.widths[0]
        sums = self._sums = LaneSums(nest, summed)
        self.widths = [narrow] if nest.is_minor else sorted({narrow, strip_lanes(nest, narrow)})
        span, facts = own_range(sums.nest, axis, summed)
        with self.emit.when(sums.has_terms & (span.start < span.stop)):
            self._vectors(hoisted(self.emit, assuming(sums.nest, facts), [*summed, axis]), axis, span)

    def _runs(self, nest: Nest, axis: Var, span: ValueRange) -> None:
        quotients = [] if nest.effects[0].kind == "scan" else run_quotients(nest.inputs, axis)
        if not quotients:
            self._vectors(hoisted(self.emit, nest, [axis]), axis, span)
            return
        with each_run(self.emit, nest, axis, quotients, span) as (steady, run):
            self._runs(steady, axis, run)

    def _vectors(self, nest: Nest, axis: Var, span: ValueRange) -> None:
        emit, builder = self.emit, self.builder
        narrow, wide = self.widths[0], self.widths[-1]
        tests = {c: self._sums.always(c) if self._sums else c for c in likely_conditions(nest)}
        likely = [test for test in tests.values() if test is not None]
        interior, solved = narrowed(span, likely, axis)
        uniform = [test for test in likely if axis not in test.variables]
        interior = interior._replace(stop=where(every(uniform), interior.stop, 0))
        fast = assuming(nest, [c for c, test in tests.items() if test in {*solved, *uniform}])
        cursor, stop = builder.variable(emit(span.start)), emit(span.stop)
        length = int((span.stop - span.start).constant or 0) if interior == span else 0
        overlaps = extent(axis) >= wide > 1 and not builder.target.has_avx512 and _may_repeat(nest)
        if wide == 1 and interior == span:
            self._interior(fast, cursor, stop - 1)
            return
        if length and length % wide <= (narrow if length < _LONG_ROW and not nest.rider else 0):
            self._known_row(fast, cursor, stop, length, overlaps)
            return

        if extent(axis) < narrow + builder.target.has_avx512 and not nest.rider:
            # With no loop around them, LLVM computes the masks once for all rows.
            self.masked_step(nest, cursor.get(), stop)
            return

        if nest.is_minor and narrow == wide and not nest.rider and has_cheap_masks(nest, builder.target):
            with builder.loop() as done:
                self.masked_step(nest, position := cursor.get(), stop)
                cursor.set(position + narrow)
                builder.leave_unless(cursor.get() < stop, done)
            return

        first, last = self._aligned_start(fast, interior), emit(interior.stop - wide)
        with builder.loop() as done:
            if overlaps:
                self._overlapping(fast, cursor, interior, first, last)
            elif extent(axis) >= wide:
                position = cursor.get()
                with builder.if_((position >= first) & (position <= last)), emit.scope():
                    self._interior(fast, cursor, last)
            if overlaps and length >= wide:
                builder.jump(done)
                return
            builder.leave_unless(cursor.get() < stop, done)
            position, entry = cursor.get(), emit(interior.start) if overlaps else first
            limit = builder.select(position < entry, builder.minimum(entry, stop), stop)
            self.masked_step(nest, position, limit)
            cursor.set(builder.minimum(position + narrow, limit))
            builder.leave_unless(cursor.get() < stop, done)

    def _known_row(self, nest: Nest, cursor: Variable, stop: Val, length: int, overlaps: bool) -> None:
        """A row with no edges, which ends with at most one narrow step."""
        narrow, wide = self.widths[0], self.widths[-1]
        steps, rest = divmod(length, wide)
        if not self._sums and _unrolls(nest, steps):
            for step in range(steps):
                self._one_step(nest, stop - (length - step * wide), wide, None)
        elif steps:
            self._interior(nest, cursor, stop - wide)
        if rest == narrow or (rest and overlaps and length > narrow):
            self._one_step(nest, stop - narrow, narrow, None)
        elif rest:
            self._one_step(nest, stop - rest, narrow, FirstLanes(self.builder, rest, narrow))

    def _overlapping(self, nest: Nest, cursor: Variable, interior: ValueRange, first: Val, last: Val) -> None:
        """Runs all of an interior that holds a vector. Those at its ends overlap their neighbours."""
        builder, start, stop = self.builder, self.emit(interior.start), self.emit(interior.stop)
        with builder.if_(cursor.get().eq(start) & (start <= last)), builder.loop() as done, self.emit.scope():
            if first is start:
                self._interior(nest, cursor, last)
            else:
                is_early = cursor.get() < first
                self._interior(nest, cursor, builder.select(is_early, first - 1, last))
                cursor.set(builder.select(is_early, first, cursor.get()))
            builder.leave_unless(cursor.get() < stop, done)
            cursor.set(builder.minimum(cursor.get(), last))

    def _address(self, nest: Nest, place: int, position: Val) -> Val | None:
        """Where an effect stores at a position, if it stores adjacent elements of an argument."""
        effect, axis = nest.effects[place], nest.axes[-1]
        if effect.kind != "write" or not effect.memory.origins or effect.offset.memories:
            return None
        with self.emit.scope({axis: position}):
            offset = substitute(effect.offset, {axis: Ramp(axis, 1, 2)})
            found = self.emit.place(effect.memory, offset, 2)
            return found.address.cast(I64) if found.stride == 1 else None

    def _piece_bytes(self, nest: Nest, effect: Update) -> int:
        """Whole registers stream in the fewest instructions, but a row must first be stepped into line."""
        very_long = extent(nest.axes[-1]) * effect.memory.dtype.itemsize >= _VERY_LONG_ROW_BYTES
        can_align = len(nest.effects) == 1 and effect.memory.dtype.itemsize >= 4
        return self.builder.target.vector_bytes if very_long and can_align else _ARRAY_ALIGNMENT

    def _aligned_start(self, nest: Nest, interior: ValueRange) -> Val:
        """Where the interior starts. A sum must not be cut by where its arrays happen to lie."""
        emit, effect = self.emit, nest.effects[0]
        start, size = emit(interior.start), effect.memory.dtype.itemsize
        long_enough = extent(nest.axes[-1]) * size >= _ALIGNED_ROW_BYTES
        is_worthwhile = long_enough and not nest.is_minor and self.widths != [1]
        if not is_worthwhile or any(each.kind != "write" for each in nest.effects):
            return start
        address = self._address(nest, 0, start)
        if address is None:
            return start
        is_long = emit(interior.stop - interior.start >= _ALIGNED_ROW_BYTES // size)
        # A masked step in a line that is otherwise streamed is slow, so streams align no more than they must.
        low_bits = emit(where(effect.streaming, self._piece_bytes(nest, effect) - 1, LINE_BYTES - 1))
        return start + self.builder.select(is_long, (-address & low_bits) // size, 0)

    def _interior(self, nest: Nest, cursor: Variable, last: Val) -> None:
        """Runs whole vectors from the cursor: at least one, and each that starts no later than `last`."""
        emit, builder, axis, wide = self.emit, self.builder, nest.axes[-1], self.widths[-1]
        self.effects.streams = self._streams(nest, cursor.get())
        vectors = _vectorised(nest, wide)
        inner = [axis, *(self._sums.ranges if self._sums else ())]
        emit.hoist(vectors.inputs, *inner)
        ride = self._rider(nest, cursor.get())
        with anchored(emit, vectors, inner), builder.loop() as done:
            position = cursor.get()
            with emit.scope({axis: position}):
                self._step(vectors, wide, ride)
            cursor.set(position + wide)
            builder.leave_unless(cursor.get() <= last, done)
        self.effects.streams = {}

    def _step(self, vectors: Nest, lanes: int, ride: Callable[[], None] = lambda: None) -> None:
        if self._sums:
            self._sums.perform(self.effects, vectors, lanes)
        else:
            self.effects.perform(vectors, lanes, ride)

    def _streams(self, nest: Nest, position: Val) -> dict[int, tuple[Val, int]]:
        streams = {}
        for place, effect in enumerate(nest.effects):
            piece = self._piece_bytes(nest, effect)
            whole_pieces = self.widths[-1] * effect.memory.dtype.itemsize % piece == 0
            if effect.streaming.constant is not False and whole_pieces and not effect.memory.dtype.is_bool:
                address = self._address(nest, place, position)
                if address is not None:
                    streams[place] = self.emit(effect.streaming) & (address & piece - 1).eq(0), piece
        return streams

    def _rider(self, nest: Nest, position: Val) -> Callable[[], None]:
        """What emits a step of the nest's rider."""
        rider, emit, lanes = nest.rider, self.emit, self.widths[-1]
        if not rider:
            return lambda: None
        alone, effects = Nest(nest.axes, [rider._replace(mask=TRUE)]), Effects(emit)
        effects.streams, vectors = self._streams(alone, position), _vectorised(alone, lanes)
        emit.hoist([*vectors.inputs, rider.mask], nest.axes[-1], may_read=False)

        def ride() -> None:
            with emit.when(rider.mask):
                effects.perform(vectors, lanes)

        return ride

    def masked_step(self, nest: Nest, position: Val, stop: Val) -> None:
        self._one_step(
            nest, position, self.widths[0], nonnegative_lanes(stop - position - 1, -1, self.widths[0])
        )

    def _one_step(self, nest: Nest, position: Val, lanes: int, active: Val | None) -> None:
        emit = self.emit
        emit.active = active
        with emit.scope({nest.axes[-1]: position}):
            self._step(_vectorised(nest, lanes), lanes)
        emit.active = None


def _unrolls(nest: Nest, steps: int) -> bool:
    """Whether the loop over a row would cost as much as its steps."""
    is_plain = not nest.rider and all(effect.streaming.constant is False for effect in nest.effects)
    repays = len(nest.axes) > 1 and not nest.is_minor and steps * step_work(nest) <= _UNROLLED_WORK
    return is_plain and (steps == 1 or repays)


def _may_repeat(nest: Nest) -> bool:
    """Whether it does no harm to visit an index twice."""
    read = read_by(nest)
    return not (nest.ordered or nest.rider) and all(
        (effect.kind == "write" or (effect.kind == "accumulate" and effect.combine in ("maximum", "minimum")))
        and not any(map(effect.memory.overlaps, read))
        for effect in nest.effects
    )


def _vectorised(nest: Nest, lanes: int) -> Nest:
    return nest if lanes == 1 else rewritten(nest, {nest.axes[-1]: Ramp(nest.axes[-1], Const(1), lanes)})

"""Nests that read along one axis and write along another, by transposing square blocks in registers."""

from __future__ import annotations

from collections.abc import Callable

from tegula.backends.cpu.emit import access
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.emit.reductions import first_lanes
from tegula.backends.cpu.llvm.builder import Val
from tegula.backends.cpu.loops import Nest, extent
from tegula.backends.cpu.ranges import ValueRange, assuming, likely_conditions
from tegula.backends.cpu.widths import native_lanes
from tegula.ir.index import Ramp, Var, every, substitute, throughout

_LARGEST_BLOCK = 16


def emit_transposing(
    emit: Emitter, nest: Nest, rows: ValueRange, columns: ValueRange, edge: Callable[[Val, Val], None]
) -> None:
    """`edge` emits one masked vector of a row, for blocks that are not wholly inside."""
    builder, (row, column) = emit.builder, nest.axes[-2:]
    size = min(
        native_lanes(nest, builder.target),
        _LARGEST_BLOCK,
        *(1 << extent(a).bit_length() - 1 for a in (row, column)),
    )
    top, left = Var("top", bounds=row.bounds), Var("left", bounds=column.bounds)
    block = {row: (top, top + size - 1), column: (left, left + size - 1)}
    tests = {c: test for c in likely_conditions(nest) if (test := throughout(c, block)) is not None}
    fits = every([top + size <= rows.stop, left + size <= columns.stop])
    effect = assuming(nest, tests).effects[0]

    if extent(row) <= _LARGEST_BLOCK and builder.target.has_avx512:
        _emit_thin(emit, nest, rows, columns, size)
        return

    def lies_inside() -> Val:
        inside = builder.variable(emit(fits))
        # The tests may read memory that only a block which fits is sure to have.
        with builder.if_(inside.get()), emit.scope():
            inside.set(emit(every(tests.values())))
        return inside.get()

    is_even = all(((stop - start) % size).constant == 0 for start, stop in (rows, columns))
    # Blocks follow the reads, which may have to come from memory.
    row_stop, column_stop = emit(rows.stop), emit(columns.stop)
    with (
        builder.range(emit(columns.start), column_stop, size) as first_column,
        builder.range(emit(rows.start), row_stop, size) as first_row,
        emit.scope({top: first_row, left: first_column}),
    ):
        for is_inside in [True] if is_even and not tests else builder.if_else(lies_inside()):
            with emit.scope():
                if not is_inside:
                    stop = builder.minimum(first_column + size, column_stop)
                    with (
                        builder.range(first_row, builder.minimum(first_row + size, row_stop)) as line,
                        emit.scope({row: line}),
                    ):
                        edge(first_column, stop)
                    continue
                downward = substitute(effect.value, {row: Ramp(top, 1, size)})
                vectors = [emit.spread(substitute(downward, {column: left + j}), size) for j in range(size)]
                offset, mask = (
                    substitute(e, {column: Ramp(left, 1, size)}) for e in (effect.offset, effect.mask)
                )
                for i, vector in enumerate(transposed(vectors)):
                    place = emit.place(effect.memory, substitute(offset, {row: top + i}), size, writing=True)
                    access.store(vector, place, emit.mask(substitute(mask, {row: top + i}), size))


def _emit_thin(emit: Emitter, nest: Nest, rows: ValueRange, columns: ValueRange, size: int) -> None:
    """Few rows seldom fill a block, so every block is masked."""
    builder, effect, (row, column) = emit.builder, nest.effects[0], nest.axes[-2:]
    top, left = Var("top", bounds=row.bounds), Var("left", bounds=column.bounds)
    row_stop, column_stop = emit(rows.stop), emit(columns.stop)
    with (
        builder.range(emit(columns.start), column_stop, size) as first_column,
        builder.range(emit(rows.start), row_stop, size) as first_row,
        emit.scope({top: first_row, left: first_column}),
    ):
        downward, vectors = substitute(effect.value, {row: Ramp(top, 1, size)}), []
        emit.active = first_lanes(row_stop - first_row, size)
        for j in range(size):
            with emit.scope({column: builder.minimum(first_column + j, column_stop - 1)}):
                vectors.append(emit.spread(downward, size))
        emit.active = first_lanes(column_stop - first_column, size)
        offset, mask = (substitute(e, {column: Ramp(left, 1, size)}) for e in (effect.offset, effect.mask))
        for i, vector in enumerate(transposed(vectors)):
            with builder.if_(first_row + i < row_stop), emit.scope({row: first_row + i}):
                access.store(
                    vector, emit.place(effect.memory, offset, size, writing=True), emit.mask(mask, size)
                )
        emit.active = None


def transposed(vectors: list[Val]) -> list[Val]:
    """Swaps ever larger off-diagonal squares, with one two-source shuffle for each vector and size."""
    builder, size = vectors[0].builder, len(vectors)
    vectors = list(vectors)
    distance = 1
    while distance < size:
        low = [lane - distance + size if lane & distance else lane for lane in range(size)]
        for upper in range(size):
            if not upper & distance:
                a, b = vectors[upper], vectors[upper + distance]
                vectors[upper] = builder.shuffle(a, b, low)
                vectors[upper + distance] = builder.shuffle(a, b, [pick + distance for pick in low])
        distance *= 2
    return vectors

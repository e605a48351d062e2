"""The matmul micro-kernel: a block of the result stays in registers while the inner sum runs."""

from __future__ import annotations

from tegula.backends.cpu.emit import access
from tegula.backends.cpu.llvm.builder import I32, PTR, Builder, Val, Variable, register_type
from tegula.backends.cpu.routines import MicroKernel


def emit_micro_kernel(builder: Builder, kernel: MicroKernel) -> None:
    a, a_stride, b, b_stride, c, rows, depth, columns, fresh = builder.parameters
    a, b, c = (address.cast(PTR) for address in (a, b, c))
    item, vector = kernel.dtype.itemsize, register_type(kernel.dtype, kernel.lanes)

    def vectors_at(start: Val) -> list[Val]:
        return [builder.offset(start, place * kernel.lanes, item) for place in range(kernel.vectors)]

    with builder.range(0, rows, kernel.rows) as top:
        # Rows past the end repeat the last one, which stores the same numbers twice and needs no mask.
        lines = [builder.minimum(top + row, rows - 1) for row in range(kernel.rows)]
        lefts = [builder.offset(a, line * a_stride) for line in lines]
        places = [place for line in lines for place in vectors_at(builder.offset(c, line, kernel.c_stride))]
        sums: list[Variable] = [builder.variable(builder.const(vector, 0)) for _ in places]
        with builder.if_(fresh.eq(0)):
            for total, place in zip(sums, places):
                total.set(builder.load(vector, place))

        with builder.range(0, depth) as k:
            rights = [builder.load(vector, place) for place in vectors_at(builder.offset(b, k * b_stride))]
            for row, left in enumerate(lefts):
                factor = builder.splat(
                    builder.load(vector.times(1), builder.offset(left, k, item)), kernel.lanes
                )
                for total, right in zip(sums[row * kernel.vectors :], rights):
                    total.set(builder.multiply_add(factor, right, total.get()))

        for is_whole in builder.if_else(columns.eq(kernel.width)):
            masks: list[Val | None] = [None] * kernel.vectors
            if not is_whole:
                limit = builder.splat(columns.cast(I32), kernel.lanes)
                starts = range(0, kernel.width, kernel.lanes)
                masks = [
                    limit > builder.const(limit.type, range(start, start + kernel.lanes)) for start in starts
                ]
            for total, place, mask in zip(sums, places, masks * kernel.rows):
                access.store(total.get(), access.Place(place, 1, kernel.dtype, kernel.lanes), mask)

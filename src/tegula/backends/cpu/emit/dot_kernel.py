"""A small block of dot products, whose partial sums stay in registers until their lanes are added."""

from __future__ import annotations

from tegula.backends.cpu.emit import access
from tegula.backends.cpu.emit.micro_kernel import multiply_words
from tegula.backends.cpu.emit.reductions import first_lanes, lane_totals
from tegula.backends.cpu.llvm.builder import PTR, LlvmBuilder, Val, register_type
from tegula.backends.cpu.routines import DotKernel


def emit_dot_kernel(builder: LlvmBuilder, kernel: DotKernel) -> None:
    a, a_stride, b, b_stride, c, rows, depth, columns, fresh = builder.parameters
    order = 1 if kernel.streams_a else -1
    outer, inner = [(rows, kernel.rows), (columns, kernel.width)][::order]
    with builder.range(0, *outer) as passing, builder.range(0, *inner) as kept:
        row, column = [passing, kept][::order]
        # Rows and columns past the end repeat the last one, and are not stored.
        lefts, rights = (
            [(start + builder.minimum(first + step, count - 1) * stride).cast(PTR) for step in range(size)]
            for start, stride, first, count, size in (
                (a, a_stride, row, rows, kernel.rows),
                (b, b_stride, column, columns, kernel.width),
            )
        )
        ahead = [a_stride * kernel.rows, b_stride * kernel.width][::order][0]
        totals = _dots(kernel, lefts, rights, depth, ahead)
        corner = builder.offset(
            builder.offset(c.cast(PTR), row, kernel.c_stride), column, kernel.dtype.itemsize
        )
        inside = first_lanes(columns - column, kernel.width)
        for line in range(kernel.rows):
            with builder.if_(row + line < rows):
                place = access.Place(
                    builder.offset(corner, line, kernel.c_stride), 1, kernel.dtype, kernel.width
                )
                total = builder.variable(_piece(totals, line * kernel.width, kernel.width))
                with builder.if_(fresh.eq(0)):
                    total.set(total.get() + access.load(place, inside, builder.const(total.type, 0)))
                access.store(total.get(), place, inside)


def _dots(kernel: DotKernel, lefts: list[Val], rights: list[Val], depth: Val, ahead: Val) -> list[Val]:
    """Vectors that hold the product of each left with each right, in row-major order."""
    builder, step = depth.builder, kernel.lanes * kernel.group
    zero = builder.const(register_type(kernel.dtype, kernel.lanes), 0)
    sums = [builder.variable(zero) for _ in range(len(lefts) * len(rights))]

    def add(k: Val, mask: Val | None) -> None:
        def words(start: Val, side: int) -> Val:
            dtype = kernel.operands[side]
            place = access.Place(builder.offset(start, k, dtype.itemsize), 1, dtype, step)
            if mask is None and side != kernel.streams_a:
                access.prefetch(builder.offset(place.address, ahead))
            blank = builder.const(register_type(dtype, step), 0)
            return access.load(place, mask, blank).bitcast(zero.type.times(1))

        others = [words(right, 1) for right in rights]
        for row, left in enumerate(lefts):
            factor = words(left, 0)
            for total, other in zip(sums[row * len(rights) :], others):
                total.set(multiply_words(kernel, factor, other, total.get()))

    whole = depth & -step
    with builder.range(0, whole, step) as k:
        add(k, None)
    with builder.if_(whole < depth):
        add(whole, first_lanes(depth - whole, step))
    return lane_totals([total.get() for total in sums], Val.__add__)


def _piece(vectors: list[Val], start: int, size: int) -> Val:
    index, lane = divmod(start, vectors[0].type.lanes)
    following = vectors[min(index + 1, len(vectors) - 1)]
    return following.builder.shuffle(vectors[index], following, range(lane, lane + size))

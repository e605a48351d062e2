"""The matmul micro-kernel: a block of the result stays in registers while the inner sum runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tegula.backends.cpu.emit import access
from tegula.backends.cpu.emit.reductions import first_lanes
from tegula.backends.cpu.llvm.builder import I8, PTR, U64, LlvmBuilder, Type, Val, Variable, register_type
from tegula.backends.cpu.routines import MicroKernel, Multiplier
from tegula.backends.cpu.target import LINE_BYTES

_TOP_BITS = 0x80808080
_AHEAD_BYTES = 512


def emit_micro_kernel(builder: LlvmBuilder, kernel: MicroKernel) -> None:
    a, a_stride, b, b_stride, c, rows, depth, columns, fresh, *fetches = builder.parameters
    a, b, c = (address.cast(PTR) for address in (a, b, c))
    item, vector = kernel.dtype.itemsize, register_type(kernel.dtype, kernel.lanes)
    zero = builder.const(vector, 0)
    row_step, column_step = (item, a_stride) if kernel.a_by_columns else (a_stride, item)

    def vectors_at(start: Val) -> list[Val]:
        return [builder.offset(start, place * kernel.lanes, item) for place in range(kernel.vectors)]

    def row_of_b(k: Val) -> list[Val]:
        return [builder.load(vector, place) for place in vectors_at(builder.offset(b, k * b_stride))]

    excess = [builder.variable(zero) for _ in range(kernel.vectors)] if kernel.flipped else []
    if excess:
        with builder.range(0, depth) as k:
            for total, right in zip(excess, row_of_b(k)):
                total.set(multiply_words(kernel, builder.const(vector, _TOP_BITS), right, total.get()))

    turns = (rows + (kernel.rows - 1)).cast(U64) // kernel.rows
    shares = [(count.cast(U64) + turns - 1) // turns for count in fetches[2::3]]
    with builder.range(0, turns) as turn:
        # Rows past the end repeat the last one, which stores the same numbers twice and needs no mask.
        lines = [builder.minimum(turn * kernel.rows + row, rows - 1) for row in range(kernel.rows)]
        lefts = [builder.offset(a, line * row_step) for line in lines]
        places = [place for line in lines for place in vectors_at(builder.offset(c, line, kernel.c_stride))]
        sums = [builder.variable(zero) for _ in places]
        for total, surplus in zip(sums, excess * kernel.rows):
            total.set(total.get() - surplus.get())
        for size, share, address, stride, count in zip(
            kernel.fetch_bytes, shares, *(fetches[at::3] for at in range(3))
        ):
            _fetch(address, stride, turn * share, builder.minimum((turn + 1) * share, count), size)

        with _chains(sums, depth, kernel.chain) as (chains, k):
            rights = row_of_b(k)
            for line in range(kernel.lines_ahead):
                ahead = _AHEAD_BYTES + (turn * kernel.lines_ahead + line) * LINE_BYTES
                access.prefetch(builder.offset(b, k * b_stride + ahead))
            for row, left in enumerate(lefts):
                factor = builder.splat(
                    builder.load(vector.times(1), builder.offset(left, k * column_step)), kernel.lanes
                )
                for total, right in zip(chains[row * kernel.vectors :], rights):
                    total.set(multiply_words(kernel, factor, right, total.get()))

        # Each chunk is summed from zero too.
        with builder.if_(fresh.eq(0)):
            for total, place in zip(sums, places):
                total.set(total.get() + builder.load(vector, place))
        for is_whole in builder.if_else(columns.eq(kernel.width)):
            starts = range(0, kernel.width, kernel.lanes)
            masks = [None if is_whole else first_lanes(columns - start, kernel.lanes) for start in starts]
            for total, place, mask in zip(sums, places, masks * kernel.rows):
                access.store(total.get(), access.Place(place, 1, kernel.dtype, kernel.lanes), mask)


@contextmanager
def _chains(sums: list[Variable], depth: Val, length: int | None) -> Iterator[tuple[list[Variable], Val]]:
    """Loops over the inner sum, and gives what to add to. Short chains round less than one long one."""
    builder = depth.builder
    if length is None:
        with builder.range(0, depth) as k:
            yield sums, k
        return
    with builder.range(0, depth, length) as first:
        chains = [builder.variable(total.get().like(0)) for total in sums]
        with builder.range(first, builder.minimum(first + length, depth)) as k:
            yield chains, k
        for total, chain in zip(sums, chains):
            total.set(total.get() + chain.get())


def _fetch(address: Val, stride: Val, first: Val, stop: Val, row_bytes: int) -> None:
    builder = address.builder
    with builder.range(first, stop) as row:
        start = (address + row * stride).cast(PTR)
        for offset in (*range(0, row_bytes, LINE_BYTES), row_bytes - 1):
            access.prefetch(builder.offset(start, offset))


def multiply_words(kernel: Multiplier, a: Val, b: Val, total: Val) -> Val:
    builder, bits = total.builder, kernel.lanes * 32
    if kernel.group == 1:
        return builder.multiply_add(a, b, total)
    if kernel.dtype.is_float:
        pairs = (words.bitcast(Type("b", 16)) for words in (a, b))
        return builder.call(f"llvm.x86.avx512bf16.dpbf16ps.{bits}", total.type, total, *pairs)
    unsigned, signed = (a, b) if kernel.operands[0].kind == "u" else (b, a)
    return builder.call(
        f"llvm.x86.avx512.vpdpbusd.{bits}", total.type, total, unsigned.bitcast(I8), signed.bitcast(I8)
    )

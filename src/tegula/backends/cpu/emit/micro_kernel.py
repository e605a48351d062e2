"""The matmul micro-kernel: a block of the result stays in registers while the inner sum runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tegula.backends.cpu.costs import LONG_CHAIN
from tegula.backends.cpu.emit import access
from tegula.backends.cpu.emit.reductions import first_lanes
from tegula.backends.cpu.llvm.builder import (
    I8,
    I64,
    PTR,
    U64,
    LlvmBuilder,
    Type,
    Val,
    Variable,
    register_type,
)
from tegula.backends.cpu.routines import MicroKernel, Multiplier
from tegula.backends.cpu.target import LINE_BYTES

_TOP_BITS = 0x80808080
_AHEAD_BYTES = 512
_MAX_UNROLLED_SUMS = 12


def emit_micro_kernel(builder: LlvmBuilder, kernel: MicroKernel) -> None:
    a, a_stride, b, b_stride, c, rows, depth, columns, fresh, a_step, c_stride, *upcoming = (
        parameter if value is None else parameter.like(value)
        for parameter, value in zip(builder.parameters, kernel.known, strict=True)
    )
    a, b, c = (address.cast(PTR) for address in (a, b, c))
    item, vector = kernel.dtype.itemsize, register_type(kernel.dtype, kernel.lanes)
    zero = builder.const(vector, 0)

    def vectors_at(start: Val) -> list[Val]:
        return [builder.offset(start, place * kernel.lanes, item) for place in range(kernel.vectors)]

    # Masked stores are slow on some processors, so a short last vector moves as a shorter type.
    sizes = [kernel.lanes] * (kernel.vectors - 1) + [kernel.lanes - kernel.missing]

    def load(place: Val, size: int) -> Val:
        loaded = builder.load(vector.times(size), place)
        if size in (1, kernel.lanes):
            return builder.splat(loaded, kernel.lanes)
        return builder.shuffle(loaded, loaded.like(0), [min(lane, size) for lane in range(kernel.lanes)])

    def row_of_b(k: Val) -> list[Val]:
        return list(map(load, vectors_at(builder.offset(b, k * b_stride)), sizes))

    excess = [builder.variable(zero) for _ in range(kernel.vectors)] if kernel.flipped else []
    if excess:
        with builder.range(0, depth) as k:
            for total, right in zip(excess, row_of_b(k)):
                total.set(multiply_words(kernel, builder.const(vector, _TOP_BITS), right, total.get()))

    turns = (rows + (kernel.rows - 1)).cast(U64) // kernel.rows
    stretches = turns * ((depth + (LONG_CHAIN - 1)).cast(U64) // LONG_CHAIN)
    fetches = [
        _Fetch(row_bytes, stretches, *upcoming[3 * place : 3 * place + 3])
        for place, row_bytes in enumerate(kernel.fetch_bytes)
    ]
    # Two terms a turn halve the loop's own work, which counts in a small block that does not wait for memory.
    is_small = kernel.rows * kernel.vectors <= _MAX_UNROLLED_SUMS
    is_unrolled = is_small and not kernel.lines_ahead and not kernel.is_edge

    def add_term(k: Val, lefts: list[Val], sums: list[Variable], turn: Val) -> None:
        rights = row_of_b(k)
        for line in range(kernel.lines_ahead):
            ahead = _AHEAD_BYTES + (turn * kernel.lines_ahead + line) * LINE_BYTES
            access.prefetch(builder.offset(b, k * b_stride + ahead))
        along = k * a_step
        if not a_step.is_literal:
            # Otherwise LLVM would step from row to row, with an addition for each load.
            along = builder.emit(I64, f"freeze {along}")
        for row, left in enumerate(lefts):
            word = builder.load(vector.times(1), builder.offset(left, along))
            factor = builder.splat(word, kernel.lanes)
            for total, right in zip(sums[row * kernel.vectors :], rights):
                total.set(multiply_words(kernel, factor, right, total.get()))

    def block(turn: Val, top: Val, height: int) -> None:
        # Rows past the end repeat the last one, which stores the same numbers twice and needs no mask.
        lines = [builder.minimum(top + row, rows - 1) for row in range(height)]
        lefts = [builder.offset(a, line * a_stride) for line in lines]
        sums = [builder.variable(zero) for _ in range(height * kernel.vectors)]
        for total, surplus in zip(sums, excess * height):
            total.set(total.get() - surplus.get())
        with _stretches(sums, depth, kernel) as (chains, start, stop):
            for fetch in fetches:
                fetch.advance()
            with builder.range(start, stop - is_unrolled, 1 + is_unrolled) as k:
                for term in (k, k + 1)[: 1 + is_unrolled]:
                    add_term(term, lefts, chains, turn)
            if is_unrolled:
                with builder.if_(((stop - start) & 1).ne(0)):
                    add_term(stop - 1, lefts, chains, turn)

        places = [place for line in lines for place in vectors_at(builder.offset(c, line * c_stride))]
        # Each chunk is summed from zero too.
        with builder.if_(fresh.eq(0)):
            for total, place, size in zip(sums, places, sizes * height):
                total.set(total.get() + load(place, size))
        for is_whole in builder.if_else(columns.eq(kernel.width)):
            if is_whole:
                for total, place, size in zip(sums, places, sizes * height):
                    whole = total.get()
                    builder.store(
                        whole if size == kernel.lanes else builder.shuffle(whole, whole, range(size)), place
                    )
                continue
            masks = [
                first_lanes(columns - start, kernel.lanes) for start in range(0, kernel.width, kernel.lanes)
            ]
            for total, place, mask in zip(sums, places, masks * height):
                access.store(total.get(), access.Place(place, 1, kernel.dtype, kernel.lanes), mask)

    tall = rows - turns.cast(I64) * (kernel.rows - 1) if kernel.has_short_blocks else turns
    with builder.range(0, tall) as turn:
        block(turn, turn * kernel.rows, kernel.rows)
    if kernel.has_short_blocks:
        tall = builder.maximum(tall, 0)
        with builder.range(tall, turns) as turn:
            block(turn, turn * (kernel.rows - 1) + tall, kernel.rows - 1)


@contextmanager
def _stretches(
    sums: list[Variable], depth: Val, kernel: MicroKernel
) -> Iterator[tuple[list[Variable], Val, Val]]:
    """Loops over parts of the inner sum, and gives what to add to. Short chains round less."""
    builder = depth.builder
    if not kernel.restarts and not kernel.fetch_bytes:
        yield sums, depth.like(0), depth
        return
    with builder.range(0, depth, LONG_CHAIN) as first:
        chains = [builder.variable(total.get().like(0)) for total in sums] if kernel.restarts else sums
        yield chains, first, builder.minimum(first + LONG_CHAIN, depth)
        for total, chain in zip(sums, chains) if kernel.restarts else ():
            total.set(total.get() + chain.get())


class _Fetch:
    """Prefetches rows a few at a time, since a burst would wait for the memory."""

    def __init__(self, row_bytes: int, parts: Val, address: Val, stride: Val, count: Val) -> None:
        builder = address.builder
        self._row_bytes, self._address, self._stride, self._count = row_bytes, address, stride, count
        self._share = (count.cast(U64) + parts - 1) // parts
        self._done = builder.variable(count.like(0))

    def advance(self) -> None:
        builder, first = self._address.builder, self._done.get()
        self._done.set(stop := builder.minimum(first + self._share, self._count))
        with builder.range(first, stop) as row:
            start = (self._address + row * self._stride).cast(PTR)
            for offset in (*range(0, self._row_bytes, LINE_BYTES), self._row_bytes - 1):
                access.prefetch(builder.offset(start, offset))


def multiply_words(kernel: Multiplier, a: Val, b: Val, total: Val) -> Val:
    builder, bits = total.builder, kernel.lanes * 32
    if kernel.group == 1:
        return builder.multiply_add(a, b, total)
    if kernel.dtype.is_float:
        pairs = (words.bitcast(Type("b", 16)) for words in (a, b))
        return builder.call(f"llvm.x86.avx512bf16.dpbf16ps.{bits}", total.type, total, *pairs)
    if kernel.group == 2:
        name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
        pairs = (words.bitcast(Type("i", 16)) for words in (a, b))
        return total + builder.call(f"llvm.x86.{name}", total.type, *pairs)
    unsigned, signed = (a, b) if kernel.operands[0].kind == "u" else (b, a)
    return builder.call(
        f"llvm.x86.avx512.vpdpbusd.{bits}", total.type, total, unsigned.bitcast(I8), signed.bitcast(I8)
    )

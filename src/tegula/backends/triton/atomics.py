"""Atomics on every dtype, from the few that GPUs have."""

from __future__ import annotations

import math

from tegula.backends.ordering import Order
from tegula.backends.triton import tiles
from tegula.backends.triton.block import GpuBlock
from tegula.backends.triton.elementwise import apply
from tegula.backends.triton.memory import as_pointer, locate, read
from tegula.backends.triton.source import GpuVal, signed, unsigned, where
from tegula.ir.nodes import Op
from tegula.ir.type_rules import SWAPS
from tegula.ir.types import int64, uint32, uint64

_NATIVE = {"add": "add", "maximum": "max", "minimum": "min", "exchange": "xchg"}


def atomic(
    block: GpuBlock, op: Op, buffer: GpuVal, offsets: GpuVal, mask: GpuVal, values: GpuVal, *expected: GpuVal
) -> GpuVal:
    pointers, mask = locate(block, op, buffer, offsets, mask)
    combine, dtype, order = op.attributes["combine"], values.dtype, block.ordering.of(op)
    if combine == "exchange" and dtype.bits >= 32:
        old = _native(combine, order, pointers, mask, values.bitcast(signed(dtype))).bitcast(dtype)
    elif combine in SWAPS:
        old = _within_words(combine, order, pointers, mask, [values, *expected], block.threads)
    elif (dtype.is_float and combine == "add") or (dtype.is_integer and dtype.bits >= 32):
        old = _native(combine, order, pointers, mask, values)
    elif dtype.bits >= 32:
        old = _float_extreme(combine, order, pointers, mask, values)
    else:
        old = _within_words(combine, order, pointers, mask, [values], block.threads)
    return where(mask, old, 0)


def _native(combine: str, order: Order, pointers: GpuVal, mask: GpuVal, values: GpuVal) -> GpuVal:
    shape = pointers.shape
    pointers = pointers if pointers.dtype is values.dtype else as_pointer(pointers, values.dtype)
    operands = f"{pointers}, {values.broadcast(shape)}, {mask.broadcast(shape)}"
    return pointers.code.effect(
        f'tl.atomic_{_NATIVE[combine]}({operands}, sem="{order}")', values.dtype, shape
    )


def _float_extreme(combine: str, order: Order, pointers: GpuVal, mask: GpuVal, values: GpuVal) -> GpuVal:
    """The bits of positive floats are in their order, and those of negative ones in the opposite order."""
    dtype, largest = values.dtype, combine == "maximum"
    bits = values.bitcast(signed(dtype))
    # The NaN that no number displaces.
    nan = bits.like(bits.dtype.limits[1] if largest else -1)

    def apply(mask: GpuVal, bits: GpuVal) -> GpuVal:
        opposite = "minimum" if largest else "maximum"
        positive = _native(combine, order, pointers, mask & (bits >= 0), bits)
        negative = _native(opposite, order, pointers, mask & (bits < 0), bits.bitcast(unsigned(dtype)))
        return where(bits < 0, negative.bitcast(dtype), positive.bitcast(dtype))

    old = apply(mask, where(values.ne(values), nan, bits))
    # A NaN of the other sign has just been displaced.
    apply(mask & old.ne(old), nan)
    return old


def _updated(combine: str, old: GpuVal, value: GpuVal, *expected: GpuVal) -> GpuVal:
    """The new bits of an element, from its old ones."""
    dtype = value.dtype
    if combine in SWAPS:
        new = value.bitcast(old.dtype)
        return where(old.eq(expected[0].bitcast(old.dtype)), new, old) if expected else new
    return apply(combine, [old.bitcast(dtype), value], dtype).bitcast(old.dtype)


def _within_words(
    combine: str, order: Order, pointers: GpuVal, mask: GpuVal, operands: list[GpuVal], threads: int
) -> GpuVal:
    """Swaps the aligned word around each element, until no other lane has changed it meanwhile.

    Each thread swaps one word at a time. Threads that shared a lane might each swap it, and with several
    lanes to a thread Triton 3.6 fails for AMD.
    """
    code, dtype = pointers.code, operands[0].dtype
    narrow, word = unsigned(dtype), uint64 if dtype.bits == 64 else uint32
    extended = (max(1, threads // math.prod(pointers.shape)), *pointers.shape)
    shape = (math.prod(extended) // threads, threads)
    addresses = code.value(f"{pointers}.to(tl.int64)", int64, pointers.shape)
    addresses, mask, *operands = (
        tiles.reshape(x.broadcast(extended), shape)
        for x in (addresses, mask & code.positions(extended, 0).eq(0), *operands)
    )
    words, shift, rows = addresses & -4, (addresses & 3).to(word) * 8, code.positions(shape, 0)
    # A swap has no mask. Threads with nothing to do swap 0 for 0, in a word that is known to exist.
    spare = tiles.reduce_all(where(mask, words, 0), "maximum")
    # Of a whole word, the user has said what to expect, and one try settles it.
    tries_once = combine == "cas" and narrow is word
    seen = code.variable(
        where(mask, operands[1].bitcast(word), 0)
        if tries_once
        else read(as_pointer(words, word), mask, shift.like(0))
    )
    waiting, unfinished = code.variable(mask), code.variable(tiles.any_lane(mask))
    with code.block(f"while {unfinished}"):
        expected, pending = seen.get(), waiting.get()
        active = rows.eq(tiles.reduce(where(pending, rows, shape[0]), "minimum", 0))
        combined = _updated(combine, (expected >> shift).to(narrow), *operands).to(word)
        wanted = expected & ~(shift.like(narrow.limits[1]) << shift) | combined << shift
        target, old, new = (
            tiles.reduce(where(active, x, 0), "maximum", 0) for x in (words, expected, wanted)
        )
        swap = f"{as_pointer(where(target.eq(0), spare, target), word)}, {old}, {new}"
        found = code.effect(f'tl.atomic_cas({swap}, sem="{order}")', word, (1, threads))
        seen.set(where(active, found, expected))
        waiting.set(where(active, False if tries_once else found.ne(expected), pending))
        unfinished.set(tiles.any_lane(waiting.get()))
    # The added lanes have read 0.
    before = tiles.reduce(tiles.reshape(seen.get() >> shift, extended), "maximum", 0)
    return tiles.reshape(before, pointers.shape).to(narrow).bitcast(dtype)

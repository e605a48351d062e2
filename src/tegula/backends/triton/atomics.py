"""Atomics on every dtype, from the few that GPUs have."""

from __future__ import annotations

import math

from tegula.backends.triton import tiles
from tegula.backends.triton.block import Block
from tegula.backends.triton.elementwise.conversion import widened
from tegula.backends.triton.elementwise.rules import FLOAT_RULES, INTEGER_RULES
from tegula.backends.triton.memory import as_pointer, locate, read
from tegula.backends.triton.source import Val, signed, unsigned, where
from tegula.ir.nodes import Op
from tegula.ir.types import int64, uint32

_MOST_THREADS = 1024


def atomic(block: Block, op: Op, buffer: Val, offsets: Val, mask: Val, values: Val) -> Val:
    pointers, mask = locate(block, op, buffer, offsets, mask)
    combine, dtype = op.attributes["combine"], values.dtype
    if (dtype.is_float and combine == "add") or (dtype.is_integer and dtype.bits >= 32):
        old = _native(combine, pointers, mask, values)
    elif dtype.bits >= 32:
        old = _float_extreme(combine, pointers, mask, values)
    else:
        old = _within_words(combine, pointers, mask, values)
    return where(mask, old, 0)


def _native(combine: str, pointers: Val, mask: Val, values: Val) -> Val:
    shape = pointers.shape
    pointers = pointers if pointers.dtype is values.dtype else as_pointer(pointers, values.dtype)
    operands = f"{pointers}, {values.broadcast(shape)}, {mask.broadcast(shape)}"
    return pointers.code.effect(f'tl.atomic_{combine[:3]}({operands}, sem="relaxed")', values.dtype, shape)


def _float_extreme(combine: str, pointers: Val, mask: Val, values: Val) -> Val:
    """The bits of positive floats are in their order, and those of negative ones in the opposite order."""
    dtype, largest = values.dtype, combine == "maximum"
    bits = values.bitcast(signed(dtype))
    # The NaN that no number displaces.
    nan = bits.like(bits.dtype.limits[1] if largest else -1)

    def apply(mask: Val, bits: Val) -> Val:
        opposite = "minimum" if largest else "maximum"
        positive = _native(combine, pointers, mask & (bits >= 0), bits)
        negative = _native(opposite, pointers, mask & (bits < 0), bits.bitcast(unsigned(dtype)))
        return where(bits < 0, negative.bitcast(dtype), positive.bitcast(dtype))

    old = apply(mask, where(values.ne(values), nan, bits))
    # A NaN of the other sign has just been displaced.
    apply(mask & old.ne(old), nan)
    return old


def _within_words(combine: str, pointers: Val, mask: Val, values: Val) -> Val:
    """Swaps the aligned 32 bits around each element, until no other lane has changed them meanwhile."""
    code, dtype, narrow = pointers.code, values.dtype, unsigned(values.dtype)
    # Threads that share a lane might each swap it, so there is a lane for every thread.
    shape = (max(1, _MOST_THREADS // math.prod(pointers.shape)), *pointers.shape)
    mask = (mask & code.positions(shape, 0).eq(0)).broadcast(shape)
    addresses = code.value(f"{pointers}.to(tl.int64)", int64, pointers.shape).broadcast(shape)
    words, shift = addresses & -4, (addresses & 3).to(uint32) * 8
    # A swap has no mask. Lanes with nothing to do swap 0 for 0, in a word that is known to exist.
    spare = tiles.reduce_all(where(mask, words, 0), "maximum")
    seen = code.variable(read(as_pointer(words, uint32), mask, shift.like(0)))
    waiting, unfinished = code.variable(mask), code.variable(tiles.any_lane(mask))

    with code.block(f"while {unfinished}"):
        expected, active = seen.get(), waiting.get()
        rule = (FLOAT_RULES if dtype.is_float else INTEGER_RULES)[combine]
        current = (expected >> shift).to(narrow).bitcast(dtype)
        combined = rule(widened(current), widened(values)).to(dtype).bitcast(narrow).to(uint32)
        wanted = expected & ~(shift.like(narrow.limits[1]) << shift) | combined << shift
        targets = as_pointer(where(active, words, spare), uint32)
        operands = f"{targets}, {where(active, expected, 0)}, {where(active, wanted, 0)}"
        found = code.effect(f'tl.atomic_cas({operands}, sem="relaxed")', uint32, shape)
        seen.set(where(active, found, expected))
        waiting.set(active & found.ne(expected))
        unfinished.set(tiles.any_lane(waiting.get()))
    # The added lanes have read 0.
    old = tiles.reshape(tiles.reduce(seen.get() >> shift, "maximum", 0), pointers.shape)
    return old.to(narrow).bitcast(dtype)

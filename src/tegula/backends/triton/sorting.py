"""A stable order of the last axis, by a bitonic network that stays a loop."""

from __future__ import annotations

from tegula.backends.triton import tiles
from tegula.backends.triton.block import GpuBlock
from tegula.backends.triton.elementwise import widened
from tegula.backends.triton.source import GpuVal, signed, where
from tegula.ir.nodes import Op
from tegula.ir.types import int32, int64

# A position has at most 20 bits. This one, above them, sends masked-out elements to the end.
_LAST = 1 << 30


def _ranks(x: GpuVal) -> GpuVal:
    """Signed integers in the order of the elements, in which the zeros are equal and NaN is largest."""
    if x.dtype.is_float:
        x = widened(x)
        bits = x.bitcast(signed(x.dtype))
        largest = bits.dtype.limits[1]
        return where(x.ne(x), largest, where(bits < 0, -(bits & largest), bits))
    if x.dtype.bits < 32:
        return x.to(int32)
    return x if x.dtype.kind == "i" else (x ^ 1 << x.dtype.bits - 1).bitcast(signed(x.dtype))


def argsort(block: GpuBlock, op: Op, x: GpuVal, mask: GpuVal) -> GpuVal:
    code, shape = block.code, op["a"].shape
    lanes, axis = tiles.padded(shape), len(shape) - 1
    mask &= tiles.inside(code, shape, [axis])
    ranks, positions = ~_ranks(x) if op.attributes["descending"] else _ranks(x), code.positions(lanes, axis)
    ranks, ties = where(mask, ranks, ranks.dtype.limits[1]), where(mask, positions, positions + _LAST)
    keys = [ranks, ties] if ranks.dtype is int64 else [ranks.to(int64) << 32 | ties.to(int64)]
    variables = [code.variable(key, lanes) for key in keys]
    with code.repeat(lanes[axis].bit_length() - 1) as level, code.repeat(level + 1) as step:
        run, distance = level.like(2) << level, level.like(1) << level - step
        own = [variable.get() for variable in variables]
        other = [tiles.gather(key, positions ^ distance, axis) for key in own]
        smaller = own[-1] < other[-1]
        if len(own) > 1:
            smaller = where(own[0].eq(other[0]), smaller, own[0] < other[0])
        wants_larger = (positions & distance).ne(0) ^ (positions & run).ne(0)
        for variable, kept, taken in zip(variables, own, other):
            variable.set(where(smaller ^ wants_larger, kept, taken))
    order = variables[-1].get().to(int32) & _LAST - 1
    return tiles.slice_axis(order, axis, 0, 1, op.result.shape[-1]).to(op.result.dtype)

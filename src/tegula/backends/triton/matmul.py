"""Matrix products. Tensor cores are pipelined only if operands go straight from a load to the product."""

from __future__ import annotations

import math

from tegula.backends.triton import memory, tiles
from tegula.backends.triton.block import GpuBlock
from tegula.backends.triton.elementwise import elementwise
from tegula.backends.triton.source import GpuVal, type_name, where
from tegula.ir.nodes import Op, Region, Value
from tegula.ir.types import Shape, bool_, float32, int8

# Up to this many products are all made at once, where tensor cores are of no use.
_MOST_PRODUCTS = 2**14


def interval(block: GpuBlock, start: GpuVal, stop: GpuVal, shape: Shape, axis: int) -> GpuVal:
    """Which lanes along an axis of a tile are in [start, stop), for bounds within the tile."""
    lanes, mask = tiles.padded(shape), block.code.constant(True, bool_)
    positions = block.code.positions(lanes, axis)
    if start.constant != 0:
        mask &= positions >= block.low_word(start)
    if stop.constant != lanes[axis]:
        mask &= positions < block.low_word(stop)
    return mask


def written_part(block: GpuBlock, op: Op) -> GpuVal:
    """The elements of a product's result that are more than the accumulator."""
    m_start, m_stop, n_start, n_stop = (
        block.values[bound] for bound in op.named("m_start", "m_stop", "n_start", "n_stop")
    )
    shape = op.result.shape
    rows = [] if (m_start.constant, m_stop.constant) == (0, shape[-2]) else [(m_start, m_stop, shape, -2)]
    columns = [] if (n_start.constant, n_stop.constant) == (0, shape[-1]) else [(n_start, n_stop, shape, -1)]
    mask = block.code.constant(True, bool_)
    for bounds in rows + columns:
        mask &= interval(block, *bounds)
    return mask


def matmul(block: GpuBlock, op: Op, _a: GpuVal, _b: GpuVal, acc: GpuVal, *bounds: GpuVal) -> GpuVal:
    a, b = (
        _operand(block, op, operand, axis).broadcast(tiles.padded(operand.shape))
        for operand, axis in zip(op.operands, (-1, -2))
    )
    shape = tiles.padded(op.result.shape)
    if (a.dtype.is_float or a.dtype is int8) and min(shape[-2:]) > 1 and not _is_tiny(a, shape):
        total = _dot(a, b, acc.broadcast(shape), exact=op.attributes["precision"] is None)
    else:
        total = _sum_of_products(a.with_rank(len(shape)), b.with_rank(len(shape)), acc, shape)
    return total if op in block.unmasked_products else where(written_part(block, op), total, acc)


def _is_tiny(a: GpuVal, shape: Shape) -> bool:
    return min(a.shape[-1], *shape[-2:]) < 16 and math.prod(shape) * a.shape[-1] <= _MOST_PRODUCTS


def _operand(block: GpuBlock, product: Op, value: Value, axis: int) -> GpuVal:
    if (product, axis) in block.prepared_operands:
        return block.prepared_operands[product, axis]
    return zeroed(block, product, value, axis, block.region_of[product])


def zeroed(block: GpuBlock, product: Op, value: Value, axis: int, region: Region) -> GpuVal:
    """An operand with 0 outside the product's inner interval, which lies along `axis`, counted from the end.

    One that was loaded in the current `region` is loaded under that mask instead.
    """
    start, stop = (block.values[bound] for bound in product.named("k_start", "k_stop"))
    op, keep = value.op, interval(block, start, stop, value.shape, axis)
    if keep.constant is True:
        return block.values[value]
    if op and block.region_of.get(op) is region:
        source = op.operands[0] if op.operands else value
        if op.name == "load" and block.is_read_only(source):
            buffer, offsets, mask, other = (block.values[operand] for operand in op.operands)
            other = other if other.constant == 0 else where(keep, other, 0)
            return memory.load_at_once(
                block, op, *memory.locate(block, op, buffer, offsets, mask & keep), other
            )
        if op.name == "transpose":
            axes = op.attributes["axes"]
            return tiles.transpose(zeroed(block, product, source, axes[axis] - len(axes), region), axes)
        if op.name == "convert":
            return elementwise(op, [zeroed(block, product, source, axis, region)])
        if op.name == "reshape" and source.shape[axis:] == value.shape[axis:]:
            return tiles.reshape_tile(zeroed(block, product, source, axis, region), source.shape, value.shape)
    return where(keep, block.values[value], 0)


def _dot(a: GpuVal, b: GpuVal, acc: GpuVal, *, exact: bool) -> GpuVal:
    shape = acc.shape
    while a.shape[-1] < (32 if a.dtype is int8 else 16):
        a = tiles.join(a, a.like(0).broadcast(a.shape), len(a.shape) - 1)
        b = tiles.join(b, b.like(0).broadcast(b.shape), len(b.shape) - 2)
    batch = (math.prod(shape[:-2]),) if math.prod(shape[:-2]) > 1 else ()
    a, b, acc = (
        tiles.reshape(x.broadcast(shape[:-2] + x.shape[-2:]) if batch else x, batch + x.shape[-2:])
        for x in (a, b, acc)
    )
    precision = ', input_precision="ieee"' if exact or a.dtype is not float32 else ""
    text = f"tl.dot({a}, {b}, {acc}{precision}, out_dtype={type_name(acc.dtype)})"
    return tiles.reshape(a.code.value(text, acc.dtype, acc.shape), shape)


def _sum_of_products(a: GpuVal, b: GpuVal, acc: GpuVal, shape: Shape) -> GpuVal:
    code, depth, last = a.code, a.shape[-1], len(shape) - 1
    a, b = a.to(acc.dtype), b.to(acc.dtype)
    if shape[-2] == 1:
        return acc + tiles.reduce(tiles.transpose(a, _swapped(last)) * b, "add", last - 1)
    if shape[-1] == 1:
        return acc + tiles.reduce(a * tiles.transpose(b, _swapped(last)), "add", last)
    if math.prod(shape) * depth <= _MOST_PRODUCTS:
        return acc + tiles.reshape(
            tiles.reduce(a.expand([last + 1]) * b.expand([last - 1]), "add", last), shape
        )
    total = code.variable(acc, shape)
    with code.repeat(depth) as k:
        total.set(total.get() + tiles.gather(a, k, last) * tiles.gather(b, k, last - 1))
    return total.get()


def _swapped(last: int) -> list[int]:
    return [*range(last - 1), last, last - 1]

"""Running results along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tegula.backends.triton import tiles
from tegula.backends.triton.block import GpuBlock
from tegula.backends.triton.elementwise import elementwise
from tegula.backends.triton.source import Code, GpuVal, listed, unsigned, where
from tegula.ir.combining import evaluated
from tegula.ir.folding import identity
from tegula.ir.nodes import Op, Region, Value
from tegula.ir.types import DType, int32, int64, uint32, with_extent


def _in_order(op: Op, x: GpuVal) -> GpuVal:
    """The lanes as the operation runs through them. Triton's own `reverse` is wrong for some short axes."""
    if not op.attributes["reverse"]:
        return x
    # Each bit of a position is flipped in turn, since the code of a gather grows with the extent squared.
    axis = op.attributes["axis"]
    count = x.shape[axis].bit_length() - 1
    bits = tiles.reshape(_bits(x), with_extent(x.shape, axis, *[2] * count or [1]))
    for pair in range(axis, axis + count):
        bits = tiles.reduce(bits, "add", pair) - bits
    return _from_bits(tiles.reshape(bits, x.shape), x.dtype)


def scan(block: GpuBlock, op: Op, x: GpuVal) -> GpuVal:
    combine, axis, lanes = op.attributes["combine"], op.attributes["axis"], _held(block.whole(op["a"]))
    if op.attributes["reverse"]:
        lanes = where(tiles.inside(block.code, op.result.shape, [axis]), lanes, identity(combine, x.dtype))
    return _in_order(op, tiles.scan(_in_order(op, lanes), combine, axis)).to(x.dtype)


def associative_scan(block: GpuBlock, op: Op, start: GpuVal, stop: GpuVal, *_: GpuVal) -> list[GpuVal]:
    """A reduction is a scan too, since Triton's own takes its function to commute."""
    code, axis, region = block.code, op.attributes["axis"], op.regions[0]
    extent = tiles.padded(op.rest[0].shape)[axis]
    if extent == 1:
        return [block.values[tile] for tile in op.rest]
    if op.attributes["reverse"]:
        start, stop = start.like(0) if stop.constant == extent else extent - stop, extent - start
    operands = [_in_order(op, _held(block.whole(tile))) for tile in op.rest]
    shape = operands[0].shape
    positions = code.positions(shape, axis).to(int64)
    if start.constant != 0:
        # Lanes that come after the last element change no result, but those before the first would.
        operands.append(_held(positions >= start).broadcast(shape))
    if name := _combiner(code, region, operands):
        scanned = code.value(f"tl.associative_scan(({listed(operands)},), {axis}, {name})", int32, ())
        results = [code.value(f"{scanned}[{place}]", x.dtype, shape) for place, x in enumerate(operands)]
    else:
        results = _by_doubling(region, operands, axis)
    if op.attributes["running"]:
        return [_in_order(op, x).to(result.dtype) for x, result in zip(results, op.results)]
    last = (tiles.reduce(where(positions.eq(stop - 1), _bits(x), 0), "add", axis) for x in results)
    return [_from_bits(bits, x.dtype).to(result.dtype) for bits, x, result in zip(last, results, op.results)]


def _held(x: GpuVal) -> GpuVal:
    return x.to(int32) if x.dtype.is_bool else x


def _bits(x: GpuVal) -> GpuVal:
    """Integers whose sums move elements between lanes unchanged."""
    bits = x.bitcast(unsigned(x.dtype))
    return bits if x.dtype.bits >= 32 else bits.to(uint32)


def _from_bits(bits: GpuVal, dtype: DType) -> GpuVal:
    return bits.to(unsigned(dtype)).bitcast(dtype)


def _combined(region: Region, left: Sequence[GpuVal], right: Sequence[GpuVal]) -> list[GpuVal]:
    """An operand beyond the region's says whether a run of lanes has reached the first element."""
    count = len(region.yields)
    arguments = [x.to(value.dtype) for x, value in zip([*left[:count], *right[:count]], region.arguments)]
    results = [*map(_held, evaluated(region, arguments, partial(_constant, left[0].code), elementwise))]
    if len(left) == count:
        return results
    return [*(where(left[-1].ne(0), both, alone) for both, alone in zip(results, right)), right[-1]]


def _combiner(outer: Code, region: Region, operands: Sequence[GpuVal]) -> str | None:
    """The name of a function for Triton's scan. That cannot branch or loop, as `sin` and `fmod` do."""
    code, name = Code(outer.platform), outer.new_name("combine")
    left, right = (
        [GpuVal(code, f"{side}{place}", each.dtype) for place, each in enumerate(operands)]
        for side in ("left", "right")
    )
    code.statement(f"return {listed(_combined(region, left, right))},")
    lines = code.lines()
    if any(line.endswith(":") for line in lines):
        return None
    outer.helpers |= {**code.helpers, name: "\n".join([f"def {name}({listed(left + right)}):", *lines])}
    return name


def _by_doubling(region: Region, operands: Sequence[GpuVal], axis: int) -> list[GpuVal]:
    code, shape = operands[0].code, operands[0].shape
    totals = [code.variable(x) for x in operands]
    with code.repeat(shape[axis].bit_length() - 1) as step:
        earlier, right = code.positions(shape, axis) - (step.like(1) << step), [each.get() for each in totals]
        left = [tiles.gather(x, earlier, axis) for x in right]
        for total, both, alone in zip(totals, _combined(region, left, right), right):
            total.set(where(earlier >= 0, both, alone))
    return [each.get() for each in totals]


def _constant(code: Code, value: Value) -> GpuVal:
    assert value.constant is not None
    return code.constant(value.constant, value.dtype)

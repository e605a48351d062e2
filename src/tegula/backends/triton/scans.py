"""Scans by a region, which becomes a function of its own."""

from __future__ import annotations

from collections.abc import Sequence

from tegula.backends.triton import tiles
from tegula.backends.triton.block import GpuBlock
from tegula.backends.triton.elementwise import elementwise
from tegula.backends.triton.source import Code, GpuVal, listed, unsigned, where
from tegula.ir.combining import evaluated
from tegula.ir.nodes import Op, Region, Value
from tegula.ir.types import int32, int64, uint32


def associative_scan(block: GpuBlock, op: Op, start: GpuVal, stop: GpuVal, *_: GpuVal) -> list[GpuVal]:
    """A reduction is a scan too, since Triton's own takes its function to commute."""
    code, axis, reverse = block.code, op.attributes["axis"], op.attributes["reverse"]
    operands = [_held(block.whole(tile)) for tile in op.rest]
    shape = operands[0].shape
    if shape[axis] == 1:
        return [block.values[tile] for tile in op.rest]
    positions = code.positions(shape, axis).to(int64)
    # Lanes that come after the last element change no result, but those before the first would.
    skips = stop.constant != shape[axis] if reverse else start.constant != 0
    if skips:
        operands.append(_held(positions < stop if reverse else positions >= start).broadcast(shape))
    name = _combiner(code, op.regions[0], operands, skips)
    scanned = code.value(f"tl.associative_scan(({listed(operands)},), {axis}, {name}, {reverse})", int32, ())
    results = [code.value(f"{scanned}[{place}]", each.dtype, shape) for place, each in enumerate(operands)]
    if not op.attributes["running"]:
        is_last = positions.eq(start if reverse else stop - 1)
        results = [_only(each, is_last, axis) for each in results]
    return [each.to(result.dtype) for each, result in zip(results, op.results)]


def _held(x: GpuVal) -> GpuVal:
    return x.to(int32) if x.dtype.is_bool else x


def _only(x: GpuVal, chosen: GpuVal, axis: int) -> GpuVal:
    bits = x.bitcast(unsigned(x.dtype))
    wide = bits if x.dtype.bits >= 32 else bits.to(uint32)
    return tiles.reduce(where(chosen, wide, 0), "maximum", axis).to(bits.dtype).bitcast(x.dtype)


def _combiner(outer: Code, region: Region, operands: Sequence[GpuVal], skips: bool) -> str:
    """If it `skips`, a last operand says whether a run of lanes has reached the first element."""
    code, name, count = Code(outer.platform), outer.new_name("combine"), len(region.yields)
    left, right = (
        [GpuVal(code, f"{side}{place}", each.dtype) for place, each in enumerate(operands)]
        for side in ("left", "right")
    )
    arguments = [x.to(value.dtype) for x, value in zip(left[:count] + right[:count], region.arguments)]
    results = evaluated(region, arguments, lambda value: _constant(code, value), elementwise)
    results = [*map(_held, results)]
    if skips:
        results = [*(where(left[-1].ne(0), both, alone) for both, alone in zip(results, right)), right[-1]]
    code.statement(f"return {listed(results)},")
    outer.helpers |= {
        **code.helpers,
        name: "\n".join([f"def {name}({listed(left + right)}):", *code.lines()]),
    }
    return name


def _constant(code: Code, value: Value) -> GpuVal:
    assert value.constant is not None
    return code.constant(value.constant, value.dtype)

"""Branches and loops."""

from __future__ import annotations

from collections.abc import Sequence

from tegula.backends.triton import pipelining
from tegula.backends.triton.block import GpuBlock, pointee
from tegula.backends.triton.source import GpuVal, GpuVariable
from tegula.backends.triton.tiles import Carried, padded
from tegula.ir.nodes import Op
from tegula.ir.types import BufferType, int64

# Such a loop counts in int32, even as Triton runs some iterations ahead.
_SHORT_LOOP = 2**30


def _assign(variables: Sequence[GpuVariable], values: Sequence[GpuVal]) -> None:
    for variable, value in zip(variables, values):
        variable.set(value)


def _variables(block: GpuBlock, op: Op) -> list[GpuVariable]:
    return [
        (Carried if op.name == "loop" else GpuVariable)(
            block.code,
            pointee(each.type) if isinstance(each.type, BufferType) else each.dtype,
            padded(each.shape),
        )
        for each in op.results
    ]


def branch(block: GpuBlock, op: Op, condition: GpuVal) -> list[GpuVal]:
    if condition.constant is not None:
        return block.region(op.regions[0 if condition.constant else 1])
    results = _variables(block, op)
    for header, region in zip((f"if {condition}", "else"), op.regions):
        with block.code.block(header):
            _assign(results, block.region(region))
    return [result.get() for result in results]


def loop(block: GpuBlock, op: Op, count: GpuVal, proceed: GpuVal, *initial: GpuVal) -> list[GpuVal]:
    code, body, carried, count = block.code, op.regions[0], _variables(block, op), count.to(int64)
    _assign(carried, initial)
    if not (proceed.constant and body.yields[0].constant):
        counter, going = code.variable(count.like(0)), code.variable(proceed & (count > 0))
        with code.block(f"while {going}"):
            iteration = counter.get()
            proceed, *following = block.region(body, [iteration, *(each.get() for each in carried)])
            _assign(
                [counter, going, *carried], [iteration + 1, proceed & (iteration + 1 < count), *following]
            )
        return [each.get() for each in carried]

    pipelining.check_ahead(block, op, count)
    pipelining.prepare_operands(block, op)
    accumulators = pipelining.accumulators(block, op)
    if block.ranges[op["count"]][0] > -_SHORT_LOOP and block.ranges[op["count"]][1] < _SHORT_LOOP:
        count = block.low_word(count)
    with (
        pipelining.unless_empty(block, op, count),
        code.repeat(count, op.attributes["unroll"] or 1) as iteration,
    ):
        _assign(
            carried, block.region(body, [block.widen_index(iteration), *(each.get() for each in carried)])[1:]
        )
        for accumulator in accumulators:
            accumulator.advance()
    results = [each.get() for each in carried]
    for accumulator in accumulators:
        results[accumulator.slot] = accumulator.finish(results[accumulator.slot])
    return results

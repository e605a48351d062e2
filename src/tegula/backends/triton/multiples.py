"""Finds the indices that Triton would wrongly take for multiples of a power of two.

Of a tile that counts up, Triton notes what divides its first element. If arithmetic then breaks the count, as
in `16 - arange`, it believes that of every element. Once the tile gains an axis, accesses along that axis are
widened although they are not aligned, and masks are read for only some of the lanes.
"""

from __future__ import annotations

from collections import defaultdict

from tegula.ir.nodes import Function, Op, Value, reached, region_flows
from tegula.ir.ops import Effect

# Triton sees no count in the results of these, and is right about what divides them.
_ENDING_COUNTS = ("div", "floor_divide", "right_shift", "bitwise_and", "bitwise_or", "bitwise_xor", "reduce")
_BREAKING_COUNTS = ("negative", "abs", "mul", "remainder", "fmod", "left_shift")


def misjudged(function: Function) -> set[Op]:
    ops = list(function.body.walk())
    following, preceding = defaultdict[Value, list[Value]](list), defaultdict[Value, list[Value]](list)
    gaining_axes: list[Value] = []
    for op in ops:
        flows = list(region_flows(op))
        if not op.regions:
            rank = max((len(value.shape) for value in op.operands + op.results), default=0)
            gaining_axes += [value for value in op.operands if _is_index(value) and len(value.shape) < rank]
            if op.definition.effect is Effect.NONE:
                flows = [(operand, result) for operand in op.operands for result in op.results]
        for source, destination in flows:
            if _is_index(source) and _is_index(destination):
                preceding[destination].append(source)
                following[source] += [] if _ends_count(op) else [destination]
    counting = reached((op.result for op in ops if op.name == "iota"), following)
    exposed = reached(gaining_axes, preceding)
    return {op for op in ops if _may_break_count(op, counting) and op.result in exposed}


def _is_index(value: Value) -> bool:
    return bool(value.shape) and value.dtype.is_integer


def _ends_count(op: Op) -> bool:
    # Triton turns adding a product with -1 into a subtraction.
    if op.name == "mul":
        return all(operand.bounds not in ((1, 1), (-1, -1)) for operand in op.operands)
    return op.name in _ENDING_COUNTS


def _may_break_count(op: Op, counting: set[Value]) -> bool:
    if counting.isdisjoint(op.operands) or _ends_count(op):
        return False
    if op.name not in ("add", "sub"):
        return op.name in _BREAKING_COUNTS
    a, b = op.operands
    both_vary = any(m > 1 and n > 1 for m, n in zip(a.shape[::-1], b.shape[::-1]))
    return both_vary or (op.name == "sub" and b in counting)

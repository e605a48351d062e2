"""The ranges of integers, given the facts of a launch. A GPU takes two instructions or more for an int64."""

from __future__ import annotations

from tegula.backends.triton.abi import GRID_LIMITS, SHORT_AXIS_LIMIT, Facts, extent_places
from tegula.ir.bounds import Bounds, fits, result_bounds
from tegula.ir.nodes import Function, Op, Value
from tegula.ir.types import int32, int64

# These give the same numbers in any dtype that holds their operands and their result.
_WIDTH_IS_IMMATERIAL = {
    *("add", "sub", "mul", "negative", "abs", "minimum", "maximum", "where", "convert"),
    *("div", "floor_divide", "fmod", "remainder", "bitwise_and", "bitwise_or", "bitwise_xor"),
    *("equal", "not_equal", "less", "less_equal"),
}


def _has_range(op: Op) -> bool:
    is_plain = op.definition.elementwise or op.name in ("broadcast", "reshape", "transpose", "slice")
    return is_plain and all(each.dtype.kind in "biu" for each in (*op.operands, op.result))


class LaunchRanges:
    def __init__(self, function: Function, facts: Facts) -> None:
        self._narrowed: dict[Value, Bounds] = {}
        for place in extent_places(function) if facts.short_axes else ():
            self._narrow(function.parameters[place], 0, SHORT_AXIS_LIMIT - 1)
        for op in function.body.walk():
            if op.name in ("block_idx", "block_num") and not facts.folded_grid:
                self._narrow(op.result, 0, GRID_LIMITS[op.attributes["axis"]])
            elif op.name == "loop":
                self._narrow(op.regions[0].arguments[0], 0, max(self[op.operands[0]][1] - 1, 0))
            elif _has_range(op):
                operands = [self[operand] for operand in op.operands]
                self._narrow(op.result, *result_bounds(op.name, operands, op.result.dtype))

    def __getitem__(self, value: Value) -> Bounds:
        return self._narrowed.get(value, value.bounds)

    def _narrow(self, value: Value, low: int, high: int) -> None:
        self._narrowed[value] = max(low, value.bounds[0]), min(high, value.bounds[1])

    def needs_only_32_bits(self, op: Op) -> bool:
        """Whether this is an elementwise operation on int64 that int32 can stand in for."""
        return (
            op.name in _WIDTH_IS_IMMATERIAL
            and op.operands[-1].dtype is int64
            and all(fits(self[each], int32) for each in (*op.operands, op.result) if each.dtype is int64)
        )

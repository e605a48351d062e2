"""Whether an operation's types and attributes fit together. Each rule takes the attributes by name.

Attributes may have come from a file, so a rule trusts nothing about them.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tegula.ir.tables import MAX_TABLE_ELEMENTS
from tegula.ir.types import BufferType, DType, Shape, TileType, bool_, broadcast_shapes, int64, with_extent

if TYPE_CHECKING:
    from tegula.ir.nodes import Op, Value

ROUND_MODES = ("rint", "round", "floor", "ceil", "trunc", "odd")
MAX_SHOWN_VALUES = 100
SWAPS = "exchange", "cas"
"""The atomics that replace an element, so that their order matters."""


def is_below(number: Any, count: int) -> bool:
    return type(number) is int and 0 <= number < count


def _are_integers(items: Any) -> bool:
    return isinstance(items, tuple) and all(type(item) is int for item in items)


def _types(values: Iterable[Value]) -> list[TileType | BufferType]:
    return [value.type for value in values]


def _common_shape(op: Op) -> Shape | None:
    return broadcast_shapes((), *(operand.shape for operand in op.operands))


def _spread(values: Iterable[Value], shape: Shape) -> bool:
    return broadcast_shapes(shape, *(value.shape for value in values)) == shape


def _gives(op: Op, shape: Iterable[int]) -> bool:
    """Whether the result has this shape, and the dtype of the first operand."""
    return op.result.type == TileType(op.operands[0].dtype, tuple(shape))


def _is_line(op: Op, dtype: DType) -> bool:
    return op.result.dtype is dtype and op.result.shape[:1] == (math.prod(op.result.shape),)


def _can_combine(combine: Any, dtype: DType) -> bool:
    """Sums and products are made in 32 bits or more, and floats are compared there too."""
    if combine in ("add", "mul"):
        return dtype.bits >= 32
    return combine in ("maximum", "minimum") and dtype.compute_type is dtype


def _is_elementwise(op: Op, dtype: DType | None = None) -> bool:
    first, *peers = (operand.dtype for operand in op.operands[op.name == "where" :])
    takes = first.kind in op.definition.kinds and all(peer is first for peer in peers)
    return takes and op.result.type == (
        dtype or (bool_ if op.definition.predicate else first),
        _common_shape(op),
    )


def elementwise(op: Op) -> bool:
    return _is_elementwise(op)


def convert(op: Op, round_mode: Any) -> bool:
    return _is_elementwise(op, op.result.dtype) and round_mode in (None, *ROUND_MODES)


def bitcast(op: Op) -> bool:
    same_width = op["a"].dtype.bits == op.result.dtype.bits
    return _is_elementwise(op, op.result.dtype) and same_width and not op.result.dtype.is_complex


def complex_part(op: Op) -> bool:
    return _is_elementwise(op, op["a"].dtype.part)


def complex_pair(op: Op) -> bool:
    dtype = op.result.dtype
    return _is_elementwise(op, dtype) and dtype.is_complex and op["a"].dtype is dtype.part


def unchanged(op: Op, **_: Any) -> bool:
    return _gives(op, op.operands[0].shape)


def same_dtype(op: Op, **_: Any) -> bool:
    return _gives(op, op.result.shape)


def truth(op: Op, **_: Any) -> bool:
    return op.result.dtype is bool_


def anything(op: Op, **_: Any) -> bool:
    return True


def constant(op: Op, value: Any) -> bool:
    return isinstance(value, (int, float) if op.result.dtype.is_inexact else int)


def table(op: Op, data: Any) -> bool:
    dtype, size = op.result.dtype, math.prod(op.result.shape)
    has_length = (
        isinstance(data, str) and len(data) == 2 * size * dtype.itemsize and size <= MAX_TABLE_ELEMENTS
    )
    return has_length and bool(re.fullmatch("(?:0[01])*+" if dtype.is_bool else "[0-9a-f]*+", data))


def grid(op: Op, axis: Any) -> bool:
    return is_below(axis, 3) and op.result.type == TileType(int64)


def iota(op: Op) -> bool:
    return _is_line(op, int64)


def interval(op: Op) -> bool:
    return _is_line(op, bool_) and _spread(op.operands, ())


def broadcast(op: Op) -> bool:
    return same_dtype(op) and _spread(op.operands, op.result.shape)


def reshape(op: Op, **_: Any) -> bool:
    return same_dtype(op) and math.prod(op.result.shape) == math.prod(op["a"].shape)


def transpose(op: Op, axes: Any) -> bool:
    shape = op["a"].shape
    return (
        _are_integers(axes) and sorted(axes) == [*range(len(shape))] and _gives(op, (shape[a] for a in axes))
    )


def slice(op: Op, starts: Any, steps: Any) -> bool:
    rows = op["a"].shape, op.result.shape, starts, steps
    return (
        _are_integers(starts)
        and _are_integers(steps)
        and len(set(map(len, rows))) == 1
        and same_dtype(op)
        and all(is_below(at, n) and is_below(at + step * (count - 1), n) for n, count, at, step in zip(*rows))
    )


def concat(op: Op, axis: Any) -> bool:
    shape = op.result.shape
    return (
        is_below(axis, len(shape))
        and all(len(part.shape) == len(shape) and part.dtype is op.result.dtype for part in op.operands)
        and all(part.shape == (*shape[:axis], part.shape[axis], *shape[axis + 1 :]) for part in op.operands)
        and sum(part.shape[axis] for part in op.operands) == shape[axis]
    )


def _picks_in_rows(op: Op) -> bool:
    source, shape = op["a"].shape, op.result.shape
    return bool(source and shape) and source[:-1] == shape[:-1]


def take(op: Op) -> bool:
    return _picks_in_rows(op) and _gives(op, op["indices"].shape)


def put(op: Op, steps: Any) -> bool:
    a, value = op.named("a", "value")
    return (
        _are_integers(steps)
        and len(steps) == len(a.shape) == len(value.shape)
        and all(0 < abs(step) * extent < 2**40 for step, extent in zip(steps, value.shape))
        and _types(op.rest) == [TileType(int64)] * len(steps)
        and value.dtype is a.dtype
        and unchanged(op)
    )


def reduce(op: Op, combine: Any, axes: Any) -> bool:
    source = op["a"]
    return (
        _can_combine(combine, source.dtype)
        and _are_integers(axes)
        and list(axes) == [axis for axis in range(len(source.shape)) if axis in axes]
        and _spread(op.operands, source.shape)
        and _gives(op, (1 if axis in axes else extent for axis, extent in enumerate(source.shape)))
    )


def along_axis(op: Op, axis: Any, combine: Any = "add") -> bool:
    shape = op["a"].shape
    fits = is_below(axis, len(shape)) and _spread(op.operands, shape) and _gives(op, shape)
    return fits and _can_combine(combine, op.result.dtype)


def scan(op: Op, combine: Any, axis: Any, reverse: Any) -> bool:
    return along_axis(op, axis, combine) and isinstance(reverse, bool)


def _combines(op: Op, items: list[TileType], axis: Any, reverse: Any, running: Any) -> bool:
    """`items` has the types that stand for the tiles in the region."""
    region, (start, stop, *tiles) = op.regions[0], op.operands
    return (
        bool(tiles)
        and isinstance(reverse, bool)
        and isinstance(running, bool)
        and _spread([start, stop], ())
        and not any(tile.is_buffer for tile in tiles)
        and len({(len(tile.shape), tile.shape[axis]) for tile in tiles}) == 1
        and _types(region.arguments) == items * 2
        and _types(region.yields) == items
        and _types(op.results) == (_types(tiles) if running else _rows(op, axis))
    )


def _has_axis(op: Op, axis: Any) -> bool:
    return all(is_below(axis, len(tile.shape)) for tile in op.rest)


def _rows(op: Op, axis: int) -> list[TileType]:
    return [TileType(tile.dtype, with_extent(tile.shape, axis, 1)) for tile in op.rest]


def combine_rows(op: Op, axis: Any, reverse: Any, running: Any) -> bool:
    return _has_axis(op, axis) and _combines(op, _rows(op, axis), axis, reverse, running)


def associative_scan(op: Op, axis: Any, reverse: Any, running: Any) -> bool:
    region = op.regions[0]
    varying = set(region.arguments)
    for step in (each for each in region.ops if each.name != "constant"):
        known = [value in varying for value in step.operands if value.constant is None]
        if not (step.definition.elementwise and known and all(known)) or step.result.shape:
            return False
        varying.add(step.result)
    return (
        _has_axis(op, axis)
        and len({tile.shape for tile in op.rest}) == 1
        and _combines(op, [TileType(tile.dtype) for tile in op.rest], axis, reverse, running)
        and all(value in varying or value.constant is not None for value in region.yields)
    )


def argsort(op: Op, descending: Any) -> bool:
    shape = op["a"].shape
    fits = _picks_in_rows(op) and op.result.shape[-1] <= shape[-1] and _spread(op.operands, shape)
    return fits and op.result.dtype is int64 and isinstance(descending, bool)


def matmul(op: Op, precision: Any) -> bool:
    (a, b, acc, *bounds), result = op.operands, op.result
    if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2] or not _spread(bounds, ()):
        return False
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return (
        batch is not None
        and result.shape == (*batch, a.shape[-2], b.shape[-1])
        and _spread([acc], result.shape)
        and a.dtype is b.dtype
        and acc.dtype is result.dtype
        and _can_combine("add", result.dtype)
        and precision in (None, "tf32")
    )


def no_buffer(op: Op) -> bool:
    return [result.is_buffer for result in op.results] == [True]


def local_buffer(op: Op, size: Any) -> bool:
    in_bytes = all(result.type == BufferType(result.dtype, 1) for result in op.results)
    return bool(op.results) and in_bytes and is_below(size, 2**30)


def load(op: Op) -> bool:
    return broadcast(op) and op["other"].dtype is op.result.dtype


def broadcasting(op: Op) -> bool:
    return _common_shape(op) is not None


def store(op: Op, unique: Any) -> bool:
    return broadcasting(op) and op["value"].dtype is op["buffer"].dtype and isinstance(unique, bool)


def atomic(op: Op, combine: Any) -> bool:
    gives_old = op.result.type == (op["value"].dtype, _common_shape(op))
    is_number = same_dtype(op) and not op.result.dtype.is_bool
    compares = [each.dtype for each in op.rest] == [op.result.dtype] * (combine == "cas")
    return gives_old and is_number and compares and combine in ("add", "maximum", "minimum", *SWAPS)


def report(op: Op, parts: Any) -> bool:
    is_text = isinstance(parts, tuple) and all(isinstance(part, str) for part in parts)
    return is_text and len(parts) == len(op.rest) + 1 <= MAX_SHOWN_VALUES + 1


def check(op: Op, parts: Any) -> bool:
    return report(op, parts) and broadcasting(op)


def branch(op: Op) -> bool:
    gives = all(not each.arguments and _types(each.yields) == _types(op.results) for each in op.regions)
    return gives and _spread(op.operands, ())


def loop(op: Op, unroll: Any) -> bool:
    body, carried = op.regions[0], _types(op.rest)
    return (
        _spread([op["count"], op["proceed"]], ())
        and _types(body.arguments) == [TileType(int64), *carried]
        and _types(body.yields) == [TileType(bool_), *carried]
        and _types(op.results) == carried
        and is_below(unroll, 2**31)
    )

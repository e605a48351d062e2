"""The `tegula.` operations: those of the tile IR, and four more. Text may say anything, so all is checked."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tegula.ir import nodes as ir
from tegula.ir.ops import OPS, ROUND_MODES, Effect
from tegula.ir.types import BufferType, Shape, TileType, bool_, broadcast_shapes, int64
from tegula.ir.verifier import problem_with
from tegula.pto.limits import MAX_ADDRESS, MAX_SHOWN_VALUES, MAX_TILE_ELEMENTS
from tegula.pto.syntax import PtoOp
from tegula.pto.types import I1, INDEX, Buffer, Pointer, PtoTile, Scalar, to_ir

PREFIX = "tegula."


def _is_layout(op: PtoOp) -> bool:
    rank, odd = divmod(len(op.results), 2)
    attributes = {"unit_axis": None, "same_as": None} | op.attributes
    return (
        [type(operand.type) for operand in op.operands] == [Pointer]
        and not odd
        and all(result.type is INDEX for result in op.results)
        and len(attributes) == 2
        and (attributes["unit_axis"] is None or _among(attributes["unit_axis"], rank))
        and type(attributes["same_as"]) in (str, type(None))
    )


def _is_transfer(op: PtoOp, results: int) -> bool:
    match [value.type for value in op.results + op.operands]:
        case [PtoTile() as tile, Buffer() as buffer]:
            return tile == buffer.tile and len(op.results) == results
    return False


_EXTRA: dict[str, Callable[[PtoOp], bool]] = {
    # A tile whose elements do not matter.
    "undefined": lambda op: not op.operands and [type(result.type) for result in op.results] == [PtoTile],
    # The whole contents of a buffer that shares its bytes, and so cannot be a value.
    "read": lambda op: _is_transfer(op, 1),
    "write": lambda op: _is_transfer(op, 0),
    # The extents and then the strides of an array argument.
    "layout": _is_layout,
}
_FINISHED = [name for name, each in OPS.items() if not (each.padded or each.debugging)]
NATIVE = frozenset(PREFIX + name for name in (*_EXTRA, *_FINISHED) if name != "if")


def native_problem(op: PtoOp) -> str | None:
    name, misfit = op.name.removeprefix(PREFIX), "does not fit these types and attributes"
    if name in _EXTRA:
        return None if _EXTRA[name](op) else misfit
    if not all(isinstance(value.type, Scalar | Pointer | PtoTile) for value in op.operands + op.results):
        return "takes only scalars, pointers and tiles"
    operands = [ir.Value(to_ir(operand.type)) for operand in op.operands]
    if name == "loop":
        body = op.regions[0]
        heads = [value.type for value in (*op.operands[:2], *body.arguments[:1], *body.yields[:1])]
        return None if heads == [INDEX, I1, INDEX, I1] and _is_unrolled(op.attributes) else misfit
    trial = ir.Op(name, operands, [to_ir(result.type) for result in op.results], op.attributes)
    if not _has_right_kinds(trial):
        return misfit
    rule: Callable[..., bool] = _RULES.get(name, _elementwise)
    return problem_with(trial) or (None if rule(trial, **op.attributes) else misfit)


def _is_unrolled(attributes: dict[str, Any]) -> bool:
    return list(attributes) == ["unroll"] and _among(attributes["unroll"], 2**31)


def _has_right_kinds(op: ir.Op) -> bool:
    effect = op.definition.effect
    buffers = [value.is_buffer for value in op.operands + op.results]
    if op.name in ("no_buffer", "local_buffer"):
        return all(buffers) and bool(op.results)
    count = effect not in (Effect.REPORT, Effect.HINT) and op.name != "store"
    first = op.definition.operands[:1] == ("buffer",)
    return len(op.results) == count and buffers == [first and not place for place in range(len(buffers))]


def _among(number: Any, count: int) -> bool:
    return type(number) is int and 0 <= number < count


def _integers(items: Any) -> bool:
    return isinstance(items, tuple) and all(type(item) is int for item in items)


def _spread(values: list[ir.Value], shape: Shape) -> bool:
    return broadcast_shapes(shape, *(value.shape for value in values)) == shape


def _broadcasts(op: ir.Op) -> bool:
    shape = broadcast_shapes((), *(operand.shape for operand in op.operands))
    return shape is not None and math.prod(shape) <= MAX_TILE_ELEMENTS


def _gives(op: ir.Op, shape: Any) -> bool:
    return op.result.type == TileType(op.operands[0].dtype, tuple(shape))


def _elementwise(op: ir.Op, round_mode: Any = None) -> bool:
    source, result = op.operands[-1].dtype, op.result.dtype
    if op.name == "convert":
        return round_mode in (None, *ROUND_MODES)
    if op.name == "bitcast":
        return source.bits == result.bits
    return result is (bool_ if op.definition.predicate else source)


def _is_line(op: ir.Op, dtype: Any) -> bool:
    return op.result.dtype is dtype and op.result.shape[:1] == (math.prod(op.result.shape),)


def _transpose(op: ir.Op, axes: Any) -> bool:
    shape = op.operands[0].shape
    return (
        _integers(axes) and sorted(axes) == list(range(len(shape))) and _gives(op, (shape[a] for a in axes))
    )


def _slice(op: ir.Op, starts: Any, steps: Any) -> bool:
    rows = op.operands[0].shape, op.result.shape, starts, steps
    return (
        _integers(starts)
        and _integers(steps)
        and len(set(map(len, rows))) == 1
        and _gives(op, op.result.shape)
        and all(_among(at, n) and _among(at + step * (count - 1), n) for n, count, at, step in zip(*rows))
    )


def _concat(op: ir.Op, axis: Any) -> bool:
    shape = op.result.shape
    return (
        _among(axis, len(shape))
        and all(len(part.shape) == len(shape) and part.dtype is op.result.dtype for part in op.operands)
        and all(part.shape == (*shape[:axis], part.shape[axis], *shape[axis + 1 :]) for part in op.operands)
        and sum(part.shape[axis] for part in op.operands) == shape[axis]
    )


def _picks_in_rows(op: ir.Op) -> bool:
    source, shape = op.operands[0].shape, op.result.shape
    return bool(source and shape) and source[:-1] == shape[:-1]


def _reduce(op: ir.Op, combine: Any, axes: Any) -> bool:
    source = op.operands[0]
    narrow = ("maximum", "minimum") if not source.dtype.is_float else ()
    return (
        combine in (("add", "mul", "maximum", "minimum") if source.dtype.bits >= 32 else narrow)
        and _integers(axes)
        and list(axes) == [axis for axis in range(len(source.shape)) if axis in axes]
        and _spread(op.operands, source.shape)
        and _gives(op, (1 if axis in axes else extent for axis, extent in enumerate(source.shape)))
    )


def _argsort(op: ir.Op, descending: Any) -> bool:
    shape = op.operands[0].shape
    fits = _picks_in_rows(op) and op.result.shape[-1] <= shape[-1] and _spread(op.operands, shape)
    return fits and op.result.dtype is int64 and isinstance(descending, bool)


def _matmul(op: ir.Op, precision: Any) -> bool:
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
        and result.dtype.bits >= 32
        and precision in (None, "tf32")
    )


def _access(op: ir.Op) -> bool:
    return _gives(op, op.result.shape) and _spread(op.operands, op.result.shape)


def _atomic(op: ir.Op, combine: Any) -> bool:
    whole = broadcast_shapes(*(operand.shape for operand in op.operands)) == op.result.shape
    return whole and _access(op) and combine in ("add", "maximum", "minimum") and not op.result.dtype.is_bool


def _report(op: ir.Op, parts: Any) -> bool:
    shown = len(op.operands) - (op.name != "print")
    is_text = isinstance(parts, tuple) and all(isinstance(part, str) for part in parts)
    return (
        is_text
        and len(parts) == shown + 1 <= MAX_SHOWN_VALUES + 1
        and (op.name == "print" or _broadcasts(op))
    )


def _local_buffer(op: ir.Op, size: Any) -> bool:
    in_bytes = all(result.type == BufferType(result.dtype, 1) for result in op.results)
    return in_bytes and _among(size, 64 * MAX_ADDRESS)


def _grid(op: ir.Op, axis: Any) -> bool:
    return _among(axis, 3) and op.result.type == TileType(int64)


_RULES: dict[str, Callable[..., bool]] = {
    "constant": lambda op, value: isinstance(value, (int, float) if op.result.dtype.is_float else int),
    **dict.fromkeys(("block_idx", "block_num"), _grid),
    "iota": lambda op: _is_line(op, int64),
    "interval": lambda op: _is_line(op, bool_) and _spread(op.operands, ()),
    "speculate": lambda op: _gives(op, op.operands[0].shape),
    "broadcast": _access,
    "reshape": lambda op: (
        _gives(op, op.result.shape) and math.prod(op.result.shape) == math.prod(op.operands[0].shape)
    ),
    "transpose": _transpose,
    "slice": _slice,
    "concat": _concat,
    "take": lambda op: _picks_in_rows(op) and _gives(op, op.operands[1].shape),
    "reduce": _reduce,
    "cumsum": lambda op, axis: (
        _among(axis, len(op.result.shape)) and _gives(op, op.operands[0].shape) and op.result.dtype.bits >= 32
    ),
    "argsort": _argsort,
    "matmul": _matmul,
    "no_buffer": lambda op: len(op.results) == 1,
    "local_buffer": _local_buffer,
    "load": _access,
    "store": lambda op, unique: isinstance(unique, bool) and _broadcasts(op),
    "atomic": _atomic,
    "prefetch": _broadcasts,
    **dict.fromkeys(("check", "assume", "print"), _report),
}

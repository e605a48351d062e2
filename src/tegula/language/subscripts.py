"""Reads the key of `tile[key]`."""

from __future__ import annotations

from typing import Any, NamedTuple

from tegula.errors import CompileError
from tegula.ir.index import Const, Expr, Var, apply
from tegula.ir.nodes import Value
from tegula.ir.types import Shape, int64
from tegula.language.absence import received
from tegula.language.operands import Traced, constant_int, describe, index_value, scalar_index, shape_of, wrap
from tegula.language.tracing import ir
from tegula.views.subscripts import expanded

_LINEAR = "add", "sub", "mul", "negative"
_LINEAR_DEPTH = 12


class Window(NamedTuple):
    """A slice of constant length, whose first position is known only at run time."""

    first: Value
    step: int
    length: int


Item = Value | slice | Window
"""What is taken from one axis. A value is an index: a scalar or a tile, which may be negative."""


def items_of(key: Any, shape: Shape) -> list[Item | None]:
    """One for every axis, and None for each new one. The kernel checks those that are not constant."""
    advice = "give at most one for each axis" if shape else "this is a scalar already, so drop the index"
    items = expanded(key, len(shape), f"too many indices for rank {len(shape)}; {advice}")
    items += [slice(None)] * (len(shape) - sum(item is not None for item in items))
    axes = iter(enumerate(shape))
    return [
        None if item is None else (_slice if isinstance(item, slice) else checked_index)(item, *next(axes))
        for item in items
    ]


def _nothing(extent: int) -> CompileError:
    return CompileError(f"this index picks nothing from an axis of extent {extent}; stay inside the tile")


def checked_index(item: Any, axis: int, extent: int) -> Value:
    if isinstance(item, Traced) and item.value.dtype.is_bool and shape_of(item):
        raise CompileError(
            "a tile has a constant shape, so a mask cannot pick from it; "
            "replace the other elements, as in tg.where(mask, t, 0)"
        )
    if not isinstance(item, Traced):
        item = constant_int(item, "a tile's index")
        if not -extent <= item < extent:
            raise _nothing(extent)
    builder, index = ir(), index_value(item, "a tile's index")
    if index.constant is None or not -extent <= index.constant < extent:
        inside = builder.all(
            [builder.apply("less_equal", -extent, index), builder.apply("less", index, extent)]
        )
        if index.shape:
            inside = builder.any([inside, builder.invert(received(wrap(index)).value)])
        builder.check(inside, "index ", index, f" is outside axis {axis} of a tile, whose extent is {extent}")
    return builder.clamp(index, -extent, extent - 1)


def _slice(item: slice, axis: int, extent: int) -> slice | Window:
    step = 1 if item.step is None else constant_int(item.step, "the step of a tile's slice")
    if step == 0:
        raise CompileError("the step of a slice is 0; use a positive or a negative step")
    ends = item.start, item.stop
    if any(isinstance(end, Traced) and end.value.constant is None for end in ends):
        return _window(item, step, axis, extent)
    start, stop = (None if end is None else constant_int(end, "a tile's index") for end in ends)
    if not range(extent)[start:stop:step]:
        raise _nothing(extent)
    return slice(start, stop, step)


def _window(item: slice, step: int, axis: int, extent: int) -> Window:
    builder, ends = ir(), [end for end in (item.start, item.stop) if end is not None]
    first, *stop = (scalar_index(end, "each bound of a tile's slice") for end in ends)
    leaves: dict[Value, Expr] = {}
    distance = (_linear(stop[0], leaves) - _linear(first, leaves)).constant if stop else None
    if distance is None:
        raise CompileError(
            f"a slice of a tile must have a constant length, but a bound is {describe(ends[-1])}; "
            "write t[i : i + 4], or cut the tile with t.valid(axis, n)"
        )
    positions = range(0, int(distance), step)
    if not positions or abs(positions[-1]) >= extent:
        raise CompileError(
            f"this slice spans {distance} positions, but the axis has {extent}; stay inside the tile"
        )
    clamped = builder.clamp(first, max(-positions[-1], 0), extent - 1 - max(positions[-1], 0))
    place = f" is not inside axis {axis} of a tile, whose extent is {extent}"
    builder.check(builder.apply("equal", clamped, first), "the slice ", first, ":", stop[0], place)
    return Window(clamped, step, len(positions))


def _linear(value: Value, leaves: dict[Value, Expr], depth: int = _LINEAR_DEPTH) -> Expr:
    """In the index algebra, which sees that `(i + 1) * 4` is 4 more than `4 * i`."""
    if value.constant is not None:
        return Const(value.constant)
    if value not in leaves:
        op = value.made_by(*_LINEAR, "convert") if depth else None
        if op is None or not all(each.dtype.is_integer for each in op.operands):
            leaves[value] = Var(f"v{len(leaves)}", int64, value.bounds)
        else:
            operands = [_linear(each, leaves, depth - 1) for each in op.operands]
            leaves[value] = operands[0] if op.name == "convert" else apply(op.name, *operands)
    return leaves[value]

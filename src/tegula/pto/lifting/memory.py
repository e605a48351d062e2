"""Pointers, views, and the checks that keep every access inside its array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tegula.ir.builder import Builder
from tegula.ir.nodes import Value
from tegula.ir.signature import MAX_ARRAY_EXTENT
from tegula.ir.types import BufferType, Shape, float64
from tegula.pto.limits import MAX_STRIDE


class Pointee(NamedTuple):
    """What a pointer points at: a buffer of `size` steps."""

    buffer: Value
    size: Value


class Strided(NamedTuple):
    """A view or a window."""

    array: Pointee
    base: Value
    shape: Sequence[Value]
    strides: Sequence[Value]

    @classmethod
    def of(cls, parts: Sequence[Value]) -> Strided:
        rank = (len(parts) - 3) // 2
        return cls(Pointee(*parts[:2]), parts[2], parts[3 : 3 + rank], parts[3 + rank :])

    @property
    def parts(self) -> list[Value]:
        return [*self.array, self.base, *self.shape, *self.strides]


def total(ir: Builder, terms: Sequence[Value]) -> Value:
    return ir.chain("add", terms) if terms else ir.constant(0)


def between(ir: Builder, low: Value | int, value: Value, high: Value | int) -> Value:
    return ir.all([ir.apply("less_equal", low, value), ir.apply("less_equal", value, high)])


def _is_inside(
    ir: Builder, array: Pointee, base: Value, shape: Sequence[Value], strides: Sequence[Value]
) -> Value:
    """Whether a box of elements, which is empty if an extent is, lies in the array."""
    reaches = [ir.apply("mul", ir.apply("sub", extent, 1), stride) for extent, stride in zip(shape, strides)]
    size = ir.convert(array.size, base.dtype)
    # Neither side of a comparison adds to the base, which may be anything.
    below = total(ir, [ir.apply("minimum", reach, 0) for reach in reaches])
    above = total(ir, [ir.apply("maximum", reach, 0) for reach in reaches])
    ends = [
        ir.apply("less_equal", ir.apply("negative", below), base),
        ir.apply("less", base, ir.apply("sub", size, above)),
    ]
    return ir.any([ir.all(ends), *(ir.apply("less_equal", extent, 0) for extent in shape)])


def make_view(
    ir: Builder, array: Pointee, shape: Sequence[Value], strides: Sequence[Value], name: str
) -> Strided:
    sound = [between(ir, 0, extent, MAX_ARRAY_EXTENT) for extent in shape]
    sound += [between(ir, -MAX_STRIDE, stride, MAX_STRIDE) for stride in strides]
    view = "a view of shape ", tuple(shape), " and strides ", tuple(strides)
    limits = f"an extent from 0 to {MAX_ARRAY_EXTENT} and a stride within {MAX_STRIDE} of 0"
    ir.check(ir.all(sound), *view, f" is out of range; each axis needs {limits}")
    # Floats cannot wrap, and are exact wherever the answer is close.
    real = ([ir.convert(value, float64) for value in values] for values in (shape, strides))
    inside = _is_inside(ir, array, ir.constant(0, float64), *real)
    ir.check(inside, *view, " reaches past the ", array.size, f" elements of {name}")
    return Strided(array, ir.constant(0), shape, strides)


def partition(ir: Builder, view: Strided, offsets: Sequence[Value], sizes: Sequence[Value]) -> Strided:
    moves = [ir.apply("mul", offset, stride) for offset, stride in zip(offsets, view.strides)]
    return view._replace(base=total(ir, [view.base, *moves]), shape=sizes)


def box(ir: Builder, extents: Sequence[Value], shape: Shape) -> Value:
    """Whether each element of a tile is in its top left corner of these extents."""
    return ir.all(ir.interval(ir.constant(0), extent, shape, axis) for axis, extent in enumerate(extents))


def window_access(
    ir: Builder, window: Strided, rows: Value, columns: Value, shape: Shape, name: str
) -> tuple[Value, Value]:
    """The offsets and the mask by which a tile's valid region meets a window. The access is checked."""
    axes = [(n, stride) for n, stride in zip(window.shape[:-1], window.strides) if n.constant != 1]
    columns = ir.clamp(window.shape[-1], 0, columns)
    position, room, offsets = ir.iota(shape, 0), ir.constant(1), [window.base]
    used, strides = [columns], [window.strides[-1]]
    for place, (extent, stride) in reversed(list(enumerate(axes))):
        extent = ir.clamp(extent, 0, shape[0])
        period = ir.apply("maximum", extent, 1)
        offsets.append(
            ir.apply("mul", ir.apply("remainder", position, period) if place else position, stride)
        )
        position = ir.apply("floor_divide", position, period)
        steps = ir.apply("floor_divide", ir.apply("add", rows, ir.apply("sub", room, 1)), room)
        used.append(ir.apply("minimum", extent, steps))
        strides.append(stride)
        room = ir.apply("minimum", ir.apply("mul", room, extent), shape[0])
    rows = ir.apply("minimum", rows, room)
    ir.check(
        ir.any([ir.apply("equal", rows, 0), _is_inside(ir, window.array, window.base, used, strides)]),
        *("a window of ", rows, " x ", columns, " elements at offset ", window.base),
        *(" reaches past the ", window.array.size, f" elements of {name}"),
    )
    offsets.append(ir.apply("mul", ir.iota(shape, 1), window.strides[-1]))
    return total(ir, offsets), box(ir, (rows, columns), shape)


def confine(ir: Builder, name: str, operands: list[Value], size: Value) -> list[Value]:
    """The operands of a tile IR operation, made safe. A compiled kernel keeps its promises; text need not."""
    if name in ("load", "store", "atomic"):
        buffer, offsets, mask, *_ = operands
        assert isinstance(buffer.type, BufferType)
        inside = between(ir, 0, offsets, ir.apply("sub", size, buffer.dtype.itemsize // buffer.type.step))
        ir.check(ir.any([ir.invert(mask), inside]), f"{name}: offset ", offsets, " is outside the array")
    elif name == "take":
        return [operands[0], ir.clamp(operands[1], 0, operands[0].shape[-1] - 1)]
    elif name == "put":
        return [*operands[:2], *(ir.clamp(first, -(2**40), 2**40) for first in operands[2:])]
    elif name == "interval":
        return [ir.clamp(bound, 0, size) for bound in operands]
    elif name == "matmul":
        a, b, acc, *bounds = operands
        extents = [extent for extent in (*a.shape[-2:], b.shape[-1]) for _ in range(2)]
        return [a, b, acc, *(ir.clamp(bound, 0, extent) for bound, extent in zip(bounds, extents))]
    return operands

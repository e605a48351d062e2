"""Which elements of a tensor a memory operation touches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tegula.errors import CompileError
from tegula.ir.nodes import Value
from tegula.ir.types import Shape, TileType, int64, uint64
from tegula.language.absence import alongside, origin, received
from tegula.language.arithmetic import where
from tegula.language.operands import (
    TileLike,
    as_sequence,
    as_tile,
    common_shape,
    index_value,
    kind_of,
    scalar_index,
    to_value,
    wrap,
)
from tegula.language.tensor import Tensor, only_where
from tegula.language.tile import Tile
from tegula.language.tracing import ir
from tegula.views.arithmetic import FAR
from tegula.views.transforms import CopyingPad
from tegula.views.view import Elements


class Access(NamedTuple):
    """The elements that are touched. Their indices and mask broadcast to `shape`."""

    shape: Shape
    elements: Elements
    ends: Sequence[Value] = ()
    """For a box, the start and the stop of its part inside the tensor, along each axis of the tensor."""

    def with_edges(self, tile: Tile, cause: str | None) -> Tile:
        """The tile that was read, absent outside the tensor. Without a `cause` to name, it is padded."""
        if not self.ends:
            return tile
        operands, type = [tile.value, *self.ends], TileType(tile.dtype, tile.shape)
        if cause is None:
            return wrap(ir().pure("padded", operands, type))
        return wrap(ir().pure("bounded", operands, type, origin=origin(cause)))

    def only_where(self, mask: Tile | None) -> Elements:
        """The elements that a write touches, given the user's `mask=`."""
        return self.elements if mask is None else only_where(self.elements, mask)


def _per_axis(tensor: Tensor, items: Any, what: str) -> list[Any]:
    entries = as_sequence(items)
    if len(entries) != tensor.ndim:
        count = "1 entry" if len(entries) == 1 else f"{len(entries)} entries"
        raise CompileError(f"{what} has {count}, but {tensor} has rank {tensor.ndim}; give one per axis")
    return entries


class Reading(NamedTuple):
    """Says that an access reads."""

    beyond: type[CopyingPad] | None = None
    """What it finds outside the tensor."""

    def period(self, extent: Any) -> Any:
        return self.beyond and self.beyond.period(extent)


def _located(
    tensor: Tensor, indices: Sequence[Value], masks: Sequence[Value], reading: Reading | None
) -> Elements:
    top, wanted = [wrap(index) for index in indices], [wrap(mask) for mask in masks]
    return tensor.locate_for_reading(top, wanted, reading.beyond) if reading else tensor.locate(top, wanted)


def _below_int64(index: Any, period: Any) -> Any:
    """An index with the same phase. Any other that passes int64 is just held at its limit."""
    if period is None or kind_of(index).dtype is not uint64:
        return index
    return where(as_tile(index) > int64.limits[1], as_tile(index) % period, index)


def _first_position(place: Value, unit: int, period: Any) -> Value:
    """`place * unit`, or a nearer position that reads the same and is too small to wrap."""
    builder, apply = ir(), ir().apply
    near = builder.clamp(place, -FAR // unit, FAR // unit)
    first = apply("mul", near, unit)
    if period is None:
        return first
    is_near, period = apply("equal", near, place), to_value(period)
    fits = builder.any([is_near, apply("less_equal", period, int64.limits[1] // unit)])
    builder.check(fits, "the tile ", place, " is too far from so long a tensor; place it with offsets=")
    phase = apply("remainder", apply("mul", apply("remainder", place, period), unit), period)
    return builder.where(is_near, first, phase)


def _within(index: Value, extent: Value) -> Value:
    return ir().all([ir().apply("less_equal", 0, index), ir().apply("less", index, extent)])


def tile_access(
    tensor: Tensor, shape: Shape, tile_id: Any, offsets: Any, reading: Reading | None = None
) -> Access:
    """A box of elements, placed in tiles or in elements."""
    if (tile_id is None) == (offsets is None) and (tensor.ndim or tile_id is not None):
        raise CompileError("give exactly one of tile_id= (counting tiles) and offsets= (counting elements)")
    dropped = tensor.ndim - len(shape)
    if dropped < 0:
        raise CompileError(
            f"a tile of shape {list(shape)} has more axes than {tensor}, of rank {tensor.ndim}; squeeze it"
        )
    what, given = ("offsets", offsets) if tile_id is None else ("tile_id", tile_id)
    builder, box = ir(), (1,) * dropped + shape
    indices, masks = [], []
    ends: list[Value] = []
    for axis, entry in enumerate(_per_axis(tensor, () if given is None else given, what)):
        extent = box[axis]
        unit = 1 if tile_id is None else extent
        period = reading and reading.period(tensor.shape[axis])
        place = scalar_index(_below_int64(entry, period), f"each entry of {what}")
        if axis < dropped and period is None:
            indices.append(place)
            masks.append(_within(place, to_value(tensor.shape[axis])))
            ends += builder.constant(0), builder.convert(masks[-1], int64)
            continue
        first = _first_position(place, unit, period)
        start = builder.clamp(builder.apply("negative", first), 0, extent)
        stop = builder.clamp(builder.apply("sub", to_value(tensor.shape[axis]), first), 0, extent)
        indices.append(first if extent == 1 else builder.apply("add", first, builder.iota(box, axis)))
        masks.append(builder.interval(start, stop, box, axis))
        ends += start, stop
    return Access(shape, _located(tensor, indices, masks, reading), ends)


def indexed_access(
    tensor: Tensor,
    indices: Any,
    user: str | None,
    advice: str = "",
    value: TileLike = 0,
    mask: Tile | None = None,
    reading: Reading | None = None,
) -> Access:
    """Elements named by one index for each axis. Given its `user`, one outside the tensor is a fault.

    A write gives its `value` and its `mask`, since an index is no fault where nothing is written.
    """
    builder = ir()
    entries = _per_axis(tensor, indices, "the index")
    periods = [reading and reading.period(extent) for extent in tensor.shape]
    values = [index_value(entry, "each index") for entry in map(_below_int64, entries, periods)]
    shape = common_shape(0, *entries)
    extents = [to_value(extent) for extent in tensor.shape]
    masks = list(map(_within, values, extents))
    if user:
        # This changes no value, but takes in the edges of the other indices and of what is written.
        inside = alongside(wrap(builder.all(masks)), value)
        used = alongside(received(inside), inside)
        excused = ~used if mask is None else ~(used & mask)
        for axis, holds in enumerate(masks):
            place = f" is outside axis {axis} of {tensor.name}, whose extent is "
            message = f"{user}: index ", values[axis], place, extents[axis], advice
            builder.check(builder.any([holds, excused.value]), *message)
    return Access(shape, _located(tensor, values, masks, reading))

"""Which elements of a tensor a memory operation touches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tegula.errors import CompileError
from tegula.ir.nodes import Value
from tegula.ir.types import Shape
from tegula.language.absence import limit
from tegula.language.operands import as_sequence, common_shape, index_value, scalar_index, to_value, wrap
from tegula.language.tensor import Tensor
from tegula.language.tile import Tile
from tegula.language.tracing import ir
from tegula.views.arithmetic import FAR
from tegula.views.view import Elements


class Access(NamedTuple):
    """The elements that are touched. Their indices and mask broadcast to `shape`."""

    shape: Shape
    elements: Elements
    intervals: Sequence[tuple[int | None, Value, Value]] = ()
    """The part inside the tensor, along each tile axis; None stands for a tensor axis that the tile lacks."""

    def absent_outside(self, tile: Tile, origin: str) -> Tile:
        value = tile.value
        for axis, start, stop in self.intervals:
            value = limit(value, axis, start, stop, origin)
        return wrap(value)


def _per_axis(tensor: Tensor, items: Any, what: str) -> list[Any]:
    entries = as_sequence(items)
    if len(entries) != tensor.ndim:
        count = "1 entry" if len(entries) == 1 else f"{len(entries)} entries"
        raise CompileError(f"{what} has {count}, but {tensor} has rank {tensor.ndim}; give one per axis")
    return entries


def _located(tensor: Tensor, indices: Sequence[Value], masks: Sequence[Value]) -> Elements:
    return tensor.locate([wrap(index) for index in indices], [wrap(mask) for mask in masks])


def tile_access(tensor: Tensor, shape: Shape, tile_id: Any, offsets: Any) -> Access:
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
    indices, masks, intervals = [], [], []
    for axis, entry in enumerate(_per_axis(tensor, () if given is None else given, what)):
        extent = box[axis]
        unit = 1 if tile_id is None else extent
        place = builder.clamp(scalar_index(entry, f"each entry of {what}"), -FAR // unit, FAR // unit)
        first = builder.apply("mul", place, unit)
        start = builder.clamp(builder.apply("negative", first), 0, extent)
        stop = builder.clamp(builder.apply("sub", to_value(tensor.shape[axis]), first), 0, extent)
        indices.append(first if extent == 1 else builder.apply("add", first, builder.iota(box, axis)))
        masks.append(builder.interval(start, stop, box, axis))
        intervals.append((axis - dropped if axis >= dropped else None, start, stop))
    return Access(shape, _located(tensor, indices, masks), intervals)


def indexed_access(tensor: Tensor, indices: Any, user: str | None, advice: str = "") -> Access:
    """Elements named by one index for each axis. Given its `user`, one outside the tensor is a fault."""
    builder = ir()
    entries = _per_axis(tensor, indices, "the index")
    values = [index_value(entry, "each index") for entry in entries]
    shape = common_shape(0, *entries)
    extents = [to_value(extent) for extent in tensor.shape]
    masks = [
        builder.all([builder.apply("less_equal", 0, index), builder.apply("less", index, extent)])
        for index, extent in zip(values, extents)
    ]
    inside = builder.all(masks)
    for axis, mask in enumerate(masks if user else ()):
        place = f" is outside axis {axis} of {tensor.name}, whose extent is "
        # `inside` changes no value here, but passes over elements whose index is absent on another axis.
        builder.check(
            builder.any([mask, inside]), f"{user}: index ", values[axis], place, extents[axis], advice
        )
    return Access(shape, _located(tensor, values, masks))

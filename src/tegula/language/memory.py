"""Reading and writing tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from tegula.errors import CompileError
from tegula.language.access import Access, indexed_access, tile_access
from tegula.language.operands import (
    Ints,
    TileLike,
    as_sequence,
    common_shape,
    scalar_index,
    shape_of,
    tile_shape,
    wrap,
)
from tegula.language.tensor import Tensor, as_tensor
from tegula.language.tracing import builtin

if TYPE_CHECKING:
    from tegula.language.tile import Tile

Place: TypeAlias = "TileLike | Sequence[TileLike]"


def _read(tensor: Tensor, access: Access, pad_value: TileLike | None) -> Tile:
    tile = tensor._read(access.elements, access.shape, 0 if pad_value is None else pad_value, "pad_value")
    return access.absent_outside(tile, f"the load of {tensor.name}") if pad_value is None else tile


def _atomic_tile(combine: str, value: TileLike, tensor: Tensor, offsets: Place) -> Tile:
    access = tile_access(as_tensor(tensor, "an atomic"), shape_of(value), None, offsets)
    old = tensor._atomic(access.elements, tensor._storable(value), combine)
    return access.absent_outside(old, f"the atomic on {tensor.name}")


@builtin
def load(
    tensor: Tensor,
    shape: Ints | None = None,
    *,
    tile_id: Place | None = None,
    offsets: Place | None = None,
    pad_value: TileLike | None = None,
) -> Tile:
    """A tile of `tensor`, placed by `tile_id` (in tiles) or `offsets` (in elements), one entry per axis.

    A shape of lower rank spans the last axes. Elements outside the tensor hold `pad_value`; without one they
    are absent. With no shape this is the scalar at `offsets`, which without a pad value must be inside.
    The padding of a view is never absent: it holds `pad_value`, or 0.
    """
    as_tensor(tensor, "load")
    if shape is not None:
        return _read(tensor, tile_access(tensor, tile_shape(shape), tile_id, offsets), pad_value)
    if tile_id is not None or (offsets is None and tensor.ndim):
        raise CompileError(
            "load needs a tile shape, as in tg.load(x, [64], tile_id=[i]), or offsets= for a scalar"
        )
    entries = [
        wrap(scalar_index(entry, "each entry of offsets"))
        for entry in as_sequence(offsets if offsets is not None else ())
    ]
    user = "load" if pad_value is None else None
    return _read(tensor, indexed_access(tensor, entries, user, "; give pad_value= to read there"), pad_value)


@builtin
def store(
    value: TileLike, tensor: Tensor, *, tile_id: Place | None = None, offsets: Place | None = None
) -> None:
    """Writes `value` to `tensor`, placed as in `load`. Elements outside the tensor are dropped.

    The value is converted to the tensor's dtype, but float to integer needs an explicit `.to`.
    """
    stored = as_tensor(tensor, "store")._storable(value)
    access = tile_access(tensor, stored.shape, tile_id, offsets)
    tensor._store(access.elements, stored, unique=tensor.unique)


@builtin
def gather(tensor: Tensor, indices: Place, pad_value: TileLike | None = None) -> Tile:
    """The elements at `indices`: one integer tile or scalar per axis, broadcast together.

    An index outside the tensor gives `pad_value`, and is a `LaunchError` without one.
    """
    user = "gather" if pad_value is None else None
    access = indexed_access(as_tensor(tensor, "gather"), indices, user, "; give pad_value= to read there")
    return _read(tensor, access, pad_value)


@builtin
def scatter(value: TileLike, tensor: Tensor, indices: Place) -> None:
    """Writes `value` at `indices`, given as in `gather`. Of equal indices, the last wins."""
    stored = as_tensor(tensor, "scatter")._storable(value)
    access = indexed_access(tensor, indices, "scatter")
    common_shape(value, access.elements.mask)
    tensor._store(access.elements, stored, unique=False)


@builtin
def scatter_add(value: TileLike, tensor: Tensor, indices: Place) -> None:
    """Adds `value` at `indices`, given as in `gather`, atomically for each element."""
    access = indexed_access(as_tensor(tensor, "scatter_add"), indices, "scatter_add")
    tensor._atomic(access.elements, tensor._storable(value), "add")


@builtin
def atomic_add(value: TileLike, tensor: Tensor, offsets: Place) -> Tile:
    """Adds `value` to the elements at `offsets`, each atomically, and returns the old values."""
    return _atomic_tile("add", value, tensor, offsets)


@builtin
def atomic_max(value: TileLike, tensor: Tensor, offsets: Place) -> Tile:
    """Raises the elements at `offsets` to at least `value`, each atomically, and returns the old values."""
    return _atomic_tile("maximum", value, tensor, offsets)


@builtin
def atomic_min(value: TileLike, tensor: Tensor, offsets: Place) -> Tile:
    """Lowers the elements at `offsets` to at most `value`, each atomically, and returns the old values."""
    return _atomic_tile("minimum", value, tensor, offsets)

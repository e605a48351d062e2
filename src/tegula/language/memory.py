"""Reading and writing tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tegula.errors import CompileError
from tegula.language.absence import alongside
from tegula.language.access import Access, Reading, indexed_access, tile_access
from tegula.language.operands import (
    Ints,
    TileLike,
    as_sequence,
    as_tile,
    common_shape,
    describe,
    kind_of,
    scalar_index,
    tile_shape,
    to_value,
)
from tegula.language.tensor import Tensor, as_tensor
from tegula.language.tracing import builtin, ir
from tegula.views.transforms import copying_pad
from tegula.views.view import Elements

if TYPE_CHECKING:
    from tegula.language.tile import Tile

Place: TypeAlias = "TileLike | Sequence[TileLike]"
_COMBINES = {
    "atomic_add": "add",
    "atomic_max": "maximum",
    "atomic_min": "minimum",
    "atomic_exchange": "exchange",
    "atomic_cas": "cas",
}


def _reading(tensor: Tensor, pad_value: TileLike | None, pad_mode: str | None) -> Reading:
    if pad_mode is None:
        return Reading()
    if pad_value is not None:
        raise CompileError("pad_value and pad_mode both say what lies outside the tensor; give one of them")
    if (beyond := copying_pad(pad_mode, "pad_mode")) is None:
        raise CompileError('pad_mode is "constant"; give the constant as pad_value= instead')
    for axis, extent in enumerate(tensor.shape):
        problem = f'pad_mode="{pad_mode}" has no element to copy, since axis {axis} of {tensor.name} is empty'
        ir().check(to_value(extent > 0), f"{problem}; skip the load, or give pad_value= instead")
    return Reading(beyond)


def _read(tensor: Tensor, access: Access, pad_value: TileLike | None, is_padded: bool) -> Tile:
    tile = tensor._read(access.elements, access.shape, 0 if pad_value is None else pad_value, "pad_value")
    return access.with_edges(tile, None if is_padded else f"the load of {tensor.name}")


def _gathered(
    user: str, tensor: Tensor, indices: Place, pad_value: TileLike | None, pad_mode: str | None
) -> Tile:
    reading, is_padded = _reading(tensor, pad_value, pad_mode), pad_value is not None or pad_mode is not None
    advice = "; give pad_value= or pad_mode= to read there"
    access = indexed_access(tensor, indices, None if is_padded else user, advice, reading=reading)
    return _read(tensor, access, pad_value, is_padded)


def _chosen(mask: TileLike | None, *accessed: object) -> Tile | None:
    """The user's `mask=`, which must not make the access larger."""
    if mask is None:
        return None
    if not kind_of(mask).dtype.is_bool:
        raise CompileError(
            f"mask must hold bools, but is {describe(mask)}; compare, as in tg.arange(n) < count"
        )
    if common_shape(mask, *accessed) != (shape := common_shape(*accessed)):
        raise CompileError(
            f"mask is {describe(mask)}, but the shape written is {list(shape)}; "
            "use tg.broadcast_to on the value"
        )
    return as_tile(mask)


def _scattered(user: str, value: Tile, tensor: Tensor, indices: Place, mask: TileLike | None) -> Elements:
    chosen = _chosen(mask, value, *as_sequence(indices))
    return indexed_access(tensor, indices, user, "; give mask= to skip it", value, chosen).only_where(chosen)


def _atomic(
    user: str, operands: Sequence[TileLike], tensor: Tensor, offsets: Any, indices: Any, mask: TileLike | None
) -> Tile:
    """`operands` holds the value, and then what a compare-and-swap expects."""
    value, *expected = map(as_tensor(tensor, "an atomic")._storable, operands)
    if (offsets is None) == (indices is None) and (tensor.ndim or indices is not None):
        raise CompileError(f"{user} needs exactly one of offsets= (a box) and indices= (as in scatter_add)")
    written, combine = alongside(value, *expected) if expected else value, _COMBINES[user]
    if indices is not None:
        return tensor._atomic(_scattered(user, written, tensor, indices, mask), value, combine, *expected)
    access = tile_access(tensor, written.shape, None, offsets)
    old = tensor._atomic(access.only_where(_chosen(mask, written)), value, combine, *expected)
    return access.with_edges(old, f"the atomic on {tensor.name}")


@builtin
def load(
    tensor: Tensor,
    shape: Ints | None = None,
    *,
    tile_id: Place | None = None,
    offsets: Place | None = None,
    pad_value: TileLike | None = None,
    pad_mode: str | None = None,
) -> Tile:
    """A tile of `tensor`, placed by `tile_id` (in tiles) or `offsets` (in elements), one entry per axis.

    A shape of lower rank spans the last axes. Elements outside the tensor hold `pad_value`, or what `np.pad`
    gives for the `pad_mode` "edge", "reflect", "symmetric" or "wrap"; without either they are absent.
    With no shape this is the scalar at `offsets`, which without padding must be inside.
    The padding of a view is never absent: it holds what its mode says, or else `pad_value` or 0.
    """
    as_tensor(tensor, "load")
    if shape is not None:
        access = tile_access(
            tensor, tile_shape(shape), tile_id, offsets, _reading(tensor, pad_value, pad_mode)
        )
        return _read(tensor, access, pad_value, pad_value is not None or pad_mode is not None)
    if tile_id is not None or (offsets is None and tensor.ndim):
        raise CompileError(
            "load needs a tile shape, as in tg.load(x, [64], tile_id=[i]), or offsets= for a scalar"
        )
    entries = as_sequence(offsets if offsets is not None else ())
    for entry in entries:
        scalar_index(entry, "each entry of offsets")
    return _gathered("load", tensor, [as_tile(entry).reshape(()) for entry in entries], pad_value, pad_mode)


@builtin
def store(
    value: TileLike,
    tensor: Tensor,
    *,
    tile_id: Place | None = None,
    offsets: Place | None = None,
    mask: TileLike | None = None,
) -> None:
    """Writes `value` to `tensor`, placed as in `load`, but not outside it or where `mask` is false.

    To write an absent element is a `LaunchError`.
    The value is converted to the tensor's dtype, but float to integer needs an explicit `.to`.
    """
    stored = as_tensor(tensor, "store")._storable(value)
    access = tile_access(tensor, stored.shape, tile_id, offsets)
    tensor._store(access.only_where(_chosen(mask, stored)), stored, unique=tensor.unique)


@builtin
def gather(
    tensor: Tensor, indices: Place, pad_value: TileLike | None = None, *, pad_mode: str | None = None
) -> Tile:
    """The elements at `indices`: one integer tile or scalar per axis, broadcast together.

    An index outside the tensor reads as in `load`, and is a `LaunchError` without `pad_value` or `pad_mode`.
    """
    return _gathered("gather", as_tensor(tensor, "gather"), indices, pad_value, pad_mode)


@builtin
def scatter(value: TileLike, tensor: Tensor, indices: Place, *, mask: TileLike | None = None) -> None:
    """Writes `value` at `indices`, as in `gather`, where `mask` holds. Of equal indices, the last wins."""
    stored = as_tensor(tensor, "scatter")._storable(value)
    tensor._store(_scattered("scatter", stored, tensor, indices, mask), stored, unique=False)


@builtin
def scatter_add(value: TileLike, tensor: Tensor, indices: Place, *, mask: TileLike | None = None) -> None:
    """Adds `value` at `indices`, given as in `gather`, where `mask` holds. Each element is atomic."""
    added = as_tensor(tensor, "scatter_add")._storable(value)
    tensor._atomic(_scattered("scatter_add", added, tensor, indices, mask), added, "add")


@builtin
def atomic_add(
    value: TileLike,
    tensor: Tensor,
    offsets: Place | None = None,
    *,
    indices: Place | None = None,
    mask: TileLike | None = None,
) -> Tile:
    """Adds `value` to the box at `offsets` or the elements at `indices`, and returns the old values.

    Each element is atomic, and equal indices act one after another.
    Where `mask` is false it does nothing, and returns 0.
    """
    return _atomic("atomic_add", [value], tensor, offsets, indices, mask)


@builtin
def atomic_max(
    value: TileLike,
    tensor: Tensor,
    offsets: Place | None = None,
    *,
    indices: Place | None = None,
    mask: TileLike | None = None,
) -> Tile:
    """As `atomic_add`, but raises the elements to at least `value`."""
    return _atomic("atomic_max", [value], tensor, offsets, indices, mask)


@builtin
def atomic_min(
    value: TileLike,
    tensor: Tensor,
    offsets: Place | None = None,
    *,
    indices: Place | None = None,
    mask: TileLike | None = None,
) -> Tile:
    """As `atomic_add`, but lowers the elements to at most `value`."""
    return _atomic("atomic_min", [value], tensor, offsets, indices, mask)


@builtin
def atomic_exchange(
    value: TileLike,
    tensor: Tensor,
    offsets: Place | None = None,
    *,
    indices: Place | None = None,
    mask: TileLike | None = None,
) -> Tile:
    """As `atomic_add`, but replaces the elements with `value`."""
    return _atomic("atomic_exchange", [value], tensor, offsets, indices, mask)


@builtin
def atomic_cas(
    expected: TileLike,
    value: TileLike,
    tensor: Tensor,
    offsets: Place | None = None,
    *,
    indices: Place | None = None,
    mask: TileLike | None = None,
) -> Tile:
    """As `atomic_exchange`, but replaces only the elements that have the bits of `expected`."""
    return _atomic("atomic_cas", [value, expected], tensor, offsets, indices, mask)

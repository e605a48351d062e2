"""Functions that combine elements along axes. All of them leave absent elements out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tegula.ir.types import TileType, int32, int64, uint64
from tegula.language.arithmetic import where
from tegula.language.operands import (
    Ints,
    TileLike,
    as_tile,
    axes_of,
    axis_of,
    flag,
    floating,
    for_arithmetic,
    kind_of,
    to_value,
    wrap,
)
from tegula.language.shapes import squeeze
from tegula.language.tracing import builtin, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile


def _axes(tile: Tile, dims: Sequence[Ints], axis: Ints | None) -> tuple[int, ...]:
    dims = dims if axis is None else (*dims, axis)
    return tuple(sorted(axes_of(dims, tile.ndim))) if dims else tuple(range(tile.ndim))


def _for_summing(input: TileLike) -> Tile:
    dtype, weak = kind_of(input)
    dtype = (
        dtype.compute_type if dtype.is_float else uint64 if dtype.kind == "u" and dtype.bits >= 32 else int64
    )
    return wrap(to_value(input, dtype), weak)


def _reduce(combine: str, tile: Tile, axes: tuple[int, ...], keep_dims: bool) -> Tile:
    value = ir().reduce(combine, to_value(tile, tile.dtype.compute_type), axes)
    result = wrap(ir().convert(value, for_arithmetic(kind_of(tile)).dtype), tile.weak)
    return result if flag(keep_dims, "keep_dims") else squeeze(result, axes)


@builtin
def reduce_sum(input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None) -> Tile:
    """The sum over `dims` (or `axis`), by default all. 16-bit floats give float32, and integers 64 bits."""
    tile = _for_summing(input)
    return _reduce("add", tile, _axes(tile, dims, axis), keep_dims)


@builtin
def reduce_prod(input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None) -> Tile:
    """The product over `dims` (or `axis`), by default all, in the dtype that `reduce_sum` uses."""
    tile = _for_summing(input)
    return _reduce("mul", tile, _axes(tile, dims, axis), keep_dims)


@builtin
def reduce_max(input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None) -> Tile:
    """The largest element over `dims` (or `axis`), by default all; NaN if there is one."""
    tile = as_tile(input)
    return _reduce("maximum", tile, _axes(tile, dims, axis), keep_dims)


@builtin
def reduce_min(input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None) -> Tile:
    """The smallest element over `dims` (or `axis`), by default all; NaN if there is one."""
    tile = as_tile(input)
    return _reduce("minimum", tile, _axes(tile, dims, axis), keep_dims)


@builtin
def reduce_mean(input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None) -> Tile:
    """The sum over `dims` (or `axis`), by default all, divided by the number of elements present."""
    dtype, weak = floating(kind_of(input))
    tile = wrap(to_value(input, dtype.compute_type), weak)
    axes = _axes(tile, dims, axis)
    total = _reduce("add", tile, axes, True).value
    mean = wrap(
        ir().pure("average", [tile.value, total], TileType(total.dtype, total.shape), axes=axes), weak
    )
    return mean if flag(keep_dims, "keep_dims") else squeeze(mean, axes)


def _first_extreme(combine: str, tile: Tile, axes: tuple[int, ...], keep_dims: bool) -> Tile:
    position = as_tile(0)
    for axis in axes:
        position = position * tile.shape[axis] + wrap(ir().iota(tile.shape, axis))
    found = (tile == _reduce(combine, tile, axes, True)) | tile.isnan()
    nowhere = int32.limits[1]
    first = _reduce("minimum", where(found, position.to(int32), nowhere), axes, keep_dims)
    return where(first == nowhere, 0, first).to(int64)


@builtin
def argmax(input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None) -> Tile:
    """The int64 position of the first NaN or else the first largest element; row-major over several dims."""
    tile = as_tile(input)
    return _first_extreme("maximum", tile, _axes(tile, dims, axis), keep_dims)


@builtin
def argmin(input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None) -> Tile:
    """The int64 position of the first NaN or else the first smallest element; row-major over several dims."""
    tile = as_tile(input)
    return _first_extreme("minimum", tile, _axes(tile, dims, axis), keep_dims)


def _scan(combine: str, tile: Tile, axis: int, reverse: bool) -> Tile:
    value, axis = to_value(tile, tile.dtype.compute_type), axis_of(axis, tile.ndim)
    running = ir().pure(
        "scan", [value], value.tile_type, combine=combine, axis=axis, reverse=flag(reverse, "reverse")
    )
    return wrap(ir().convert(running, for_arithmetic(kind_of(tile)).dtype), tile.weak)


@builtin
def cumsum(input: TileLike, axis: int, *, reverse: bool = False) -> Tile:
    """The running sum along `axis`, in the dtype that `reduce_sum` uses. `reverse` runs from the end."""
    return _scan("add", _for_summing(input), axis, reverse)


@builtin
def cumprod(input: TileLike, axis: int, *, reverse: bool = False) -> Tile:
    """The running product along `axis`, in the dtype that `reduce_sum` uses. `reverse` runs from the end."""
    return _scan("mul", _for_summing(input), axis, reverse)


@builtin
def cummax(input: TileLike, axis: int, *, reverse: bool = False) -> Tile:
    """The largest element so far along `axis`, and NaN from a NaN on. `reverse` runs from the end."""
    return _scan("maximum", as_tile(input), axis, reverse)


@builtin
def cummin(input: TileLike, axis: int, *, reverse: bool = False) -> Tile:
    """The smallest element so far along `axis`, and NaN from a NaN on. `reverse` runs from the end."""
    return _scan("minimum", as_tile(input), axis, reverse)


@builtin
def softmax(input: TileLike, axis: int = -1) -> Tile:
    """`exp(input)`, scaled stably to sum to 1 along `axis`. It is 0 where all are -inf."""
    dtype, weak = floating(kind_of(input))
    tile = to_value(input, dtype.compute_type)
    result = ir().pure("softmax", [tile, to_value(True)], tile.tile_type, axis=axis_of(axis, len(tile.shape)))
    return wrap(ir().convert(result, dtype), weak)

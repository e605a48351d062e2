"""Functions that combine elements along axes. All of them leave absent elements out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING

from tegula.errors import CompileError
from tegula.ir.types import bool_, int32, int64, uint64
from tegula.language.arithmetic import where
from tegula.language.operands import (
    Ints,
    TileLike,
    as_tile,
    axes_of,
    axis_of,
    describe,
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


def _keeps(keep_dims: object, keepdims: object) -> bool:
    return flag(keep_dims, "keep_dims") | flag(keepdims, "keepdims")


def _for_summing(input: TileLike) -> Tile:
    dtype, weak = kind_of(input)
    dtype = (
        dtype.compute_type
        if dtype.is_inexact
        else uint64
        if dtype.kind == "u" and dtype.bits >= 32
        else int64
    )
    return wrap(to_value(input, dtype), weak)


def _reduce(combine: str, tile: Tile, axes: tuple[int, ...], keep_dims: bool) -> Tile:
    value = ir().reduce(combine, to_value(tile, tile.dtype.compute_type), axes)
    result = wrap(ir().convert(value, for_arithmetic(kind_of(tile)).dtype), tile.weak)
    return result if keep_dims else squeeze(result, axes)


@builtin
def reduce_sum(
    input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None, keepdims: bool = False
) -> Tile:
    """The sum over `dims` (or `axis`), by default all. 16-bit floats give float32, and integers 64 bits."""
    tile = _for_summing(input)
    return _reduce("add", tile, _axes(tile, dims, axis), _keeps(keep_dims, keepdims))


@builtin
def reduce_prod(
    input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None, keepdims: bool = False
) -> Tile:
    """The product over `dims` (or `axis`), by default all, in the dtype that `reduce_sum` uses."""
    tile = _for_summing(input)
    return _reduce("mul", tile, _axes(tile, dims, axis), _keeps(keep_dims, keepdims))


@builtin
def reduce_max(
    input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None, keepdims: bool = False
) -> Tile:
    """The largest element over `dims` (or `axis`), by default all; NaN if there is one."""
    tile = as_tile(input)
    return _reduce("maximum", tile, _axes(tile, dims, axis), _keeps(keep_dims, keepdims))


@builtin
def reduce_min(
    input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None, keepdims: bool = False
) -> Tile:
    """The smallest element over `dims` (or `axis`), by default all; NaN if there is one."""
    tile = as_tile(input)
    return _reduce("minimum", tile, _axes(tile, dims, axis), _keeps(keep_dims, keepdims))


def _for_averaging(input: TileLike) -> Tile:
    dtype, weak = floating(kind_of(input))
    return wrap(to_value(input, dtype.compute_type), weak)


def _average(tile: Tile, axes: tuple[int, ...], keep_dims: bool, ddof: float = 0) -> Tile:
    total = _reduce("add", tile, axes, True).value
    mean = wrap(ir().pure("average", [tile.value, total], total.tile_type, axes=axes, ddof=ddof), tile.weak)
    return mean if keep_dims else squeeze(mean, axes)


@builtin
def reduce_mean(
    input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None, keepdims: bool = False
) -> Tile:
    """The sum over `dims` (or `axis`), by default all, divided by the number of elements present."""
    tile = _for_averaging(input)
    return _average(tile, _axes(tile, dims, axis), _keeps(keep_dims, keepdims))


@builtin
def var(
    input: TileLike,
    *dims: Ints,
    ddof: float = 0,
    keep_dims: bool = False,
    axis: Ints | None = None,
    keepdims: bool = False,
) -> Tile:
    """The sum of the squared distances from the mean, divided by the number of elements less `ddof`."""
    if not isinstance(ddof, Real):
        raise CompileError(f"ddof must be a constant number, but is {describe(ddof)}; use a tg.ConstExpr")
    tile = _for_averaging(input)
    axes = _axes(tile, dims, axis)
    distances = tile - _average(tile, axes, True)
    squares = (distances * distances.conj()).real
    return _average(squares, axes, _keeps(keep_dims, keepdims), float(ddof))


@builtin
def std(
    input: TileLike,
    *dims: Ints,
    ddof: float = 0,
    keep_dims: bool = False,
    axis: Ints | None = None,
    keepdims: bool = False,
) -> Tile:
    """The square root of `var`."""
    return var(input, *dims, ddof=ddof, keep_dims=keep_dims, axis=axis, keepdims=keepdims).sqrt()


@builtin
def any(
    input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None, keepdims: bool = False
) -> Tile:
    """Whether some element over `dims` (or `axis`), by default all, is true or not zero."""
    tile = as_tile(input).to(bool_)
    return _reduce("maximum", tile, _axes(tile, dims, axis), _keeps(keep_dims, keepdims))


@builtin
def all(
    input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None, keepdims: bool = False
) -> Tile:
    """Whether every element over `dims` (or `axis`), by default all, is true or not zero."""
    tile = as_tile(input).to(bool_)
    return _reduce("minimum", tile, _axes(tile, dims, axis), _keeps(keep_dims, keepdims))


def _first_extreme(combine: str, tile: Tile, axes: tuple[int, ...], keep_dims: bool) -> Tile:
    position = as_tile(0)
    for axis in axes:
        position = position * tile.shape[axis] + wrap(ir().iota(tile.shape, axis))
    found = (tile == _reduce(combine, tile, axes, True)) | tile.isnan()
    nowhere = int32.limits[1]
    first = _reduce("minimum", where(found, position.to(int32), nowhere), axes, keep_dims)
    found_or_0 = to_value(where(first == nowhere, 0, first))
    # The clamp changes nothing, but shows the range to the check of an access by this position.
    return wrap(ir().clamp(found_or_0, 0, math.prod(tile.shape[axis] for axis in axes) - 1)).to(int64)


@builtin
def argmax(
    input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None, keepdims: bool = False
) -> Tile:
    """The int64 position of the first NaN or else the first largest element; row-major over several dims."""
    tile = as_tile(input)
    return _first_extreme("maximum", tile, _axes(tile, dims, axis), _keeps(keep_dims, keepdims))


@builtin
def argmin(
    input: TileLike, *dims: Ints, keep_dims: bool = False, axis: Ints | None = None, keepdims: bool = False
) -> Tile:
    """The int64 position of the first NaN or else the first smallest element; row-major over several dims."""
    tile = as_tile(input)
    return _first_extreme("minimum", tile, _axes(tile, dims, axis), _keeps(keep_dims, keepdims))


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

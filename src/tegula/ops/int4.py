"""Weights held in four bits."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any, NamedTuple

import tegula as tg
from tegula.ops.activations import activations, finish
from tegula.ops.arrays import Array, new_array, require, require_array, require_shape, result
from tegula.ops.launch import launch
from tegula.ops.options import function, integer
from tegula.tiling.devices import on_gpu, threads_for
from tegula.tiling.grids import Shape, tile_of_block
from tegula.tiling.products import int4_product_tiling, int4_weight_tiling

# The widest tile of a product still holds a group this tall.
_LARGEST_GROUP = 2**15


class Int4Weight(NamedTuple):
    """A (K, N) matrix whose element is `level * scale + minimum`, for a level from 0 to 15.

    A group is `group_size` rows of one column.
    Bits 4i to 4i + 3 of `words[r, n]` hold the level of row 8r + i.
    """

    words: Array
    scales: Array
    minima: Array
    shape: tuple[int, int]
    group_size: int

    def dequantize(self) -> Array:
        """The float32 matrix that this stands for."""
        return dequantize(self)


@tg.host_function
def dequantize(weight: Int4Weight) -> Array:
    _require_weight(weight)
    out = new_array(weight.scales, weight.shape, tg.float32)
    tile, grid = int4_weight_tiling(weight.shape, weight.group_size, on_gpu(out))
    return launch(_dequantize, grid, out, *weight[:3], tile)


def _checked_group_size(name: str, given: Any) -> int:
    group_size = integer(name, given, 8, _LARGEST_GROUP)
    require(group_size % 8 == 0, "{} is {}; use a multiple of 8", name, group_size)
    return group_size


@lru_cache(maxsize=1024, typed=True)
def _part_shapes(k: int, n: int, group_size: int) -> tuple[Shape, Shape]:
    """The shape of `words`, and that of `scales` and `minima`."""
    k, n = (integer("an extent of weight.shape", each, 0, sys.maxsize) for each in (k, n))
    groups = tg.ceildiv(k, _checked_group_size("weight.group_size", group_size))
    return (groups * group_size // 8, n), (groups, n)


def _require_weight(weight: Int4Weight) -> None:
    """Anyone can make or change one, and parts that do not fit together would give wrong numbers."""
    require(isinstance(weight, Int4Weight), "weight must come from quantize_int4, but is {}", type(weight))
    words, scales, minima, shape, group_size = weight
    try:
        packed, grouped = _part_shapes(*shape, group_size)
    except TypeError:
        problem = f"weight has the shape {shape!r} and the group_size {group_size!r}"
        raise tg.LaunchError(f"{problem}; give it a pair of integers and an integer") from None
    dtype = require_array("weight.words", words, 2, "iu")
    require(dtype.bits == 32, "weight.words must hold 32-bit integers, but holds {}", dtype)
    require_array("weight.scales", scales, 2)
    require_array("weight.minima", minima, 2)
    if words.shape != packed or scales.shape != grouped or minima.shape != grouped:
        found = ", ".join(str(tuple(each.shape)) for each in weight[:3])
        raise tg.LaunchError(
            f"a weight of shape {tuple(shape)} with the group_size {group_size} has words, scales and minima "
            f"of the shapes {packed}, {grouped}, {grouped}, but these have {found}; keep the fields that "
            "quantize_int4 gave together, or quantise again"
        )


@tg.jit
def _quantize(words: Any, scales: Any, minima: Any, weight: Any, TILE: tg.ConstExpr[Any]) -> None:
    place = [tg.block_idx(0), tg.block_idx(1)]
    group = tg.load(weight, TILE, tile_id=place).to(tg.float32)
    low = group.min(0)
    scale = (group.max(0) - low) / 15
    levels = ((group - low) / scale).clamp(0, 15).to(tg.int32, "rint").fill(0)
    shifts = 4 * tg.arange(8).to(tg.int32)[:, None]
    tg.store((levels.reshape(-1, 8, TILE[1]) << shifts).sum(1), words, tile_id=place)
    tg.store(scale, scales, tile_id=place)
    tg.store(low, minima, tile_id=place)


@tg.host_function
def quantize_int4(weight: Array, group_size: int = 128) -> Int4Weight:
    """Rounds a (K, N) matrix to 16 levels between the extremes of each `group_size` rows of a column."""
    require_array("weight", weight)
    require(weight.ndim == 2, "weight must have the shape (K, N), but has {}", weight.shape)
    group_size = _checked_group_size("group_size", group_size)
    k, n = weight.shape
    packed, grouped = _part_shapes(k, n, group_size)
    words = new_array(weight, packed, tg.int32)
    scales, minima = (new_array(weight, grouped, tg.float32) for _ in range(2))
    tile, grid = int4_weight_tiling((k, n), group_size, on_gpu(weight))
    _quantize[grid](words, scales, minima, weight, tile)
    return Int4Weight(words, scales, minima, (k, n), group_size)


@tg.jit
def _group(words: Any, scales: Any, minima: Any, place: Any, rows: Any, columns: Any) -> Any:
    """The packed levels, the scale and the minimum of one group."""
    packed = tg.load(words, [rows // 8, columns], tile_id=place, pad_value=0)
    return packed, *[tg.load(table, [1, columns], tile_id=place, pad_value=0) for table in (scales, minima)]


@tg.jit
def _levels(packed: Any) -> Any:
    levels = (packed[:, None, :] >> 4 * tg.arange(8).to(tg.int32)[:, None]) & 15
    return levels.reshape(-1, packed.shape[1])


@tg.jit
def _weights(packed: Any, scale: Any, low: Any) -> Any:
    return _levels(packed) * scale + low


@tg.jit
def _dequantize(out: Any, words: Any, scales: Any, minima: Any, TILE: tg.ConstExpr[Any]) -> None:
    place = [tg.block_idx(0), tg.block_idx(1)]
    tg.store(_weights(*_group(words, scales, minima, place, *TILE)), out, tile_id=place)


@tg.jit
def _row_product(row: Any, packed: Any, scale: Any, low: Any) -> Any:
    """One row uses each weight once, so the levels are never shifted down or scaled: the row is instead."""
    parts = row.reshape(-1, 8)
    terms = parts[:, 7:] * ((packed >> 28) & 15)
    for i in tg.static_range(7):
        terms += parts[:, i : i + 1] * 16.0**-i * (packed & 15 << 4 * i)
    return terms.sum(0) * scale + row.sum() * low


@tg.jit
def _narrow_product(rows: Any, packed: Any, scale: Any, low: Any) -> Any:
    """Levels are exact in 16 bits, which tensor cores multiply. So the product is scaled instead."""
    return (rows @ _levels(packed).to(rows.dtype)) * scale + rows.sum(1, keep_dims=True) * low


@tg.jit
def _matmul_int4(
    out: tg.NoAlias,
    x: Any,
    words: Any,
    scales: Any,
    minima: Any,
    bias: Any,
    ACTIVATION: tg.ConstExpr[Any],
    TILE: tg.ConstExpr[Any],
) -> None:
    M, N, GROUP, NARROW = TILE
    *batch, i, j = place = tile_of_block(out, [M, N])
    acc: Any = 0.0
    for g in range(scales.shape[0]):
        rows = tg.load(x, [M, GROUP], tile_id=[*batch, i, g]).to(x.dtype if NARROW else tg.float32)
        group = _group(words, scales, minima, [g, j], GROUP, N)
        if M == 1:
            acc += _row_product(rows.fill(0), *group)
        else:
            acc += _narrow_product(rows.fill(0), *group) if NARROW else rows @ _weights(*group)
    tg.store(finish(acc, bias, j, ACTIVATION), out, tile_id=place)


@tg.host_function
def matmul_int4(
    x: Array, weight: Int4Weight, bias: Array = None, activation: Any = None, *, out: Array = None
) -> Array:
    """`activation(x @ weight + bias)`, as in `matmul`, for a weight from `quantize_int4`."""
    dtype = require_array("x", x, 1)
    _require_weight(weight)
    (k, n), shape = weight.shape, x.shape
    require(shape[-1] == k, "cannot multiply the shapes {} and {}", shape, weight.shape)
    require_shape("bias", bias, (n,))
    activation = function("activation", activation, activations(on_gpu(x)))
    out = result(out, x, (*shape[:-1], n))
    if len(shape) == 1:
        matmul_int4(x[None], weight, bias, activation, out=out[None])
        return out
    tile, grid = int4_product_tiling(out.shape, weight.group_size, dtype, threads_for(x))
    return launch(_matmul_int4, grid, out, x, *weight[:3], bias, activation, tile)

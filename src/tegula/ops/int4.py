"""Weights held in four bits."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import tegula as tg
from tegula.ops.activations import ACTIVATIONS, finish
from tegula.ops.arrays import Array, new_array, require, require_array, require_shape, result
from tegula.ops.launch import grid_for, launch, tile_of_block
from tegula.ops.matmul import product_tile
from tegula.ops.options import function, integer

_COLUMNS = 256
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
        out = new_array(self.scales, self.shape)
        grid = len(self.scales), tg.ceildiv(self.shape[1], _COLUMNS)
        return launch(_dequantize, grid, out, self.words, self.scales, self.minima, self.group_size)


@tg.jit
def _quantize(words: Any, scales: Any, minima: Any, weight: Any, GROUP: tg.ConstExpr[int]) -> None:
    place = [tg.block_idx(0), tg.block_idx(1)]
    group = tg.load(weight, [GROUP, _COLUMNS], tile_id=place).to(tg.float32)
    low = group.min(0)
    scale = (group.max(0) - low) / 15
    levels = ((group - low) / scale).clamp(0, 15).to(tg.int32, "rint").fill(0)
    shifts = 4 * tg.arange(8).to(tg.int32)[:, None]
    tg.store((levels.reshape(-1, 8, _COLUMNS) << shifts).sum(1), words, tile_id=place)
    tg.store(scale, scales, tile_id=place)
    tg.store(low, minima, tile_id=place)


def quantize_int4(weight: Array, group_size: int = 128) -> Int4Weight:
    """Rounds a (K, N) matrix to 16 levels between the extremes of each `group_size` rows of a column."""
    require_array("weight", weight)
    require(weight.ndim == 2, "weight must have the shape (K, N), but has {}", weight.shape)
    group_size = integer("group_size", group_size, 8, _LARGEST_GROUP)
    require(group_size % 8 == 0, "group_size is {}; use a multiple of 8", group_size)
    k, n = weight.shape
    groups = tg.ceildiv(k, group_size)
    words = new_array(weight, (groups * group_size // 8, n), tg.int32)
    scales, minima = (new_array(weight, (groups, n), tg.float32) for _ in range(2))
    _quantize[groups, tg.ceildiv(n, _COLUMNS)](words, scales, minima, weight, group_size)
    return Int4Weight(words, scales, minima, (k, n), group_size)


@tg.jit
def _group(words: Any, scales: Any, minima: Any, place: Any, rows: Any, columns: Any) -> Any:
    """The packed levels, the scale and the minimum of one group."""
    packed = tg.load(words, [rows // 8, columns], tile_id=place, pad_value=0)
    return packed, *[tg.load(table, [1, columns], tile_id=place, pad_value=0) for table in (scales, minima)]


@tg.jit
def _weights(packed: Any, scale: Any, low: Any) -> Any:
    levels = (packed[:, None, :] >> 4 * tg.arange(8).to(tg.int32)[:, None]) & 15
    return levels.reshape(-1, packed.shape[1]) * scale + low


@tg.jit
def _dequantize(out: Any, words: Any, scales: Any, minima: Any, GROUP: tg.ConstExpr[int]) -> None:
    place = [tg.block_idx(0), tg.block_idx(1)]
    tg.store(_weights(*_group(words, scales, minima, place, GROUP, _COLUMNS)), out, tile_id=place)


@tg.jit
def _row_product(row: Any, packed: Any, scale: Any, low: Any) -> Any:
    """One row uses each weight once, so the levels are never shifted down or scaled: the row is instead."""
    parts = row.reshape(-1, 8)
    terms = parts[:, 7:] * ((packed >> 28) & 15)
    for i in tg.static_range(7):
        terms += parts[:, i : i + 1] * 16.0**-i * (packed & 15 << 4 * i)
    return terms.sum(0) * scale + row.sum() * low


@tg.jit
def _matmul_int4(
    out: Any,
    x: Any,
    words: Any,
    scales: Any,
    minima: Any,
    bias: Any,
    ACTIVATION: tg.ConstExpr[Any],
    TILE: tg.ConstExpr[Any],
) -> None:
    assert out is not x
    M, N, GROUP = TILE
    *batch, i, j = place = tile_of_block(out, [M, N])
    acc: Any = 0.0
    for g in range(scales.shape[0]):
        rows = tg.load(x, [M, GROUP], tile_id=[*batch, i, g]).to(tg.float32)
        group = _group(words, scales, minima, [g, j], GROUP, N)
        acc += _row_product(rows.fill(0), *group) if M == 1 else rows @ _weights(*group)
    tg.store(finish(acc, bias, j, ACTIVATION), out, tile_id=place)


def matmul_int4(
    x: Array, weight: Int4Weight, bias: Array = None, activation: Any = None, *, out: Array = None
) -> Array:
    """`activation(x @ weight + bias)`, as in `matmul`, for a weight from `quantize_int4`."""
    require_array("x", x, 1)
    require(isinstance(weight, Int4Weight), "weight must come from quantize_int4, but is {}", type(weight))
    (k, n), shape = weight.shape, x.shape
    require(shape[-1] == k, "cannot multiply the shapes {} and {}", shape, weight.shape)
    require_shape("bias", bias, (n,))
    activation = function("activation", activation, ACTIVATIONS)
    out = result(out, x, (*shape[:-1], n))
    if len(shape) == 1:
        matmul_int4(x[None], weight, bias, activation, out=out[None])
        return out
    rows, columns = product_tile(math.prod(shape[:-2]), shape[-2], n)
    grid, tile = grid_for(out.shape, (rows, columns)), (rows, columns, weight.group_size)
    return launch(_matmul_int4, grid, out, x, *weight[:3], bias, activation, tile)

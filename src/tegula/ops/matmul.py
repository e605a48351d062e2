"""The matrix product, with a bias and an activation fused in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import tegula as tg
from tegula.ops.activations import activation_function, finish
from tegula.ops.arrays import Array, dtype_of, require, require_array, require_shape, result
from tegula.ops.launch import covering, grid_for, launch, tile_of_block


@tg.jit
def _batch_of(operand: Any, batch: Any) -> Any:
    """An operand's place in the batch, which it may be broadcast along."""
    own = batch[len(batch) - (operand.ndim - 2) :]
    return [min(index, extent - 1) for index, extent in zip(own, operand.shape)]


@tg.jit
def _matmul(
    out: Any, a: Any, b: Any, bias: Any, ACTIVATION: tg.ConstExpr[Any], TILE: tg.ConstExpr[Any]
) -> None:
    assert out is not a and out is not b
    M, N, K = TILE
    *batch, i, j = place = tile_of_block(out, [M, N])
    acc: Any = 0
    for k in range(tg.num_tiles(a, -1, K)):
        left = tg.load(a, [M, K], tile_id=[*_batch_of(a, batch), i, k])
        acc += left @ tg.load(b, [K, N], tile_id=[*_batch_of(b, batch), k, j])
    tg.store(finish(acc, bias, j, ACTIVATION), out, tile_id=place)


@lru_cache(maxsize=1024)
def product_tile(batch: int, m: int, n: int) -> tuple[int, int]:
    """The rows and columns of a result tile: large tiles that threads can share evenly."""
    rows = next((size for size in (1, 4, 16, 64) if m <= size), 512)
    threads = tg.get_num_threads()

    def blocks(tile: tuple[int, int]) -> int:
        return batch * tg.ceildiv(m, tile[0]) * tg.ceildiv(n, tile[1])

    def time(tile: tuple[int, int]) -> float:
        last = tg.ceildiv(blocks(tile), threads) * min(m, tile[0]) * min(n, tile[1])
        # Packing B is shared by a tile's rows, and reading A by its columns.
        return last * (1 + 6 / tile[0] + 4 / tile[1] + 32 * (rows <= 16) / min(n, tile[1]))

    heights = [rows] if rows <= 16 or max(m, n) <= 64 else [rows, rows // 2, rows // 4]
    # Few rows stream B from memory, which wants long runs and an even split.
    widths: Sequence[int] = range(128, 2049, 128) if rows <= 16 else (256, 128, 64)
    widths = [covering(n)] if n <= 64 else widths
    return min(((height, width) for height in heights for width in widths), key=time)


@lru_cache(maxsize=1024)
def _plan(
    a: tuple[int, ...], b: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[int, int, int], tuple[int, ...]]:
    """The result's shape, the tile and the grid."""
    agree = all(x == y or 1 in (x, y) for x, y in zip(reversed(a[:-2]), reversed(b[:-2])))
    require(agree and a[-1] == b[-2], "cannot multiply the shapes {} and {}", a, b)
    batch = np.broadcast_shapes(a[:-2], b[:-2])
    shape, tile = (*batch, a[-2], b[-1]), product_tile(math.prod(batch), a[-2], b[-1])
    return shape, (*tile, 1024), grid_for(shape, tile)


def matmul(a: Array, b: Array, bias: Array = None, activation: Any = None, *, out: Array = None) -> Array:
    """`activation(a @ b + bias)`. Leading axes broadcast, and vectors work as in NumPy.

    `activation` is "relu", "gelu", "gelu_tanh" or a jit function of a tile. Floats are summed in at least
    float32 and keep their dtype. 8-bit integers give int32, or float32 with a float bias or an activation
    other than "relu".
    """
    require_array("a", a, 1, "iuf")
    require_array("b", b, 1, "iuf")
    if a.ndim == 1 or b.ndim == 1:
        return _with_vector(a, b, bias, activation, out)
    shape, tile, grid = _plan(a.shape, b.shape)
    require_shape("bias", bias, shape[-1:])
    function = activation_function(activation)
    out = result(out, a, shape, None if out is not None else product_dtype(a, b, bias, activation))
    return launch(_matmul, grid, out, a, b, bias, function, tile)


def _with_vector(a: Array, b: Array, bias: Array, activation: Any, out: Array) -> Array:
    """A vector is a matrix of one row on the left, and of one column on the right."""
    after = (slice(None),) * (b.ndim > 1)
    a, b = (a[None], b) if after else (a, b[:, None])
    product = matmul(a, b, bias, activation, out=None if out is None else out[..., None, *after])
    return product[..., 0, *after] if out is None else out


def product_dtype(a: Array, b: Array, bias: Array = None, activation: Any = None) -> tg.DType:
    left, right = dtype_of(a.dtype), dtype_of(b.dtype)
    assert left and right
    if left.is_float or right.is_float:
        return left if left is right else tg.float64 if tg.float64 in (left, right) else tg.float32
    if activation not in (None, "relu") or (
        bias is not None and getattr(dtype_of(bias.dtype), "is_float", False)
    ):
        return tg.float32
    return tg.int32 if max(left.bits, right.bits) < 32 or left is right is tg.int32 else tg.int64

"""The matrix product, with a bias and an activation fused in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import tegula as tg
from tegula.ops.activations import ACTIVATIONS, finish
from tegula.ops.arrays import Array, Shape, dtype_of, on_gpu, require, require_array, require_shape, result
from tegula.ops.entry import operation
from tegula.ops.launch import covering, grid_for, launch, power_of_two, product_padding, tile_of_block
from tegula.ops.options import function

# The accumulator stays in the second-level cache.
_MAX_TILE_ELEMENTS = 512 * 256

# A GPU's tiles, largest first. Tensor cores take narrow operands, and wide ones are multiplied in registers.
_TENSOR_CORE_TILES = (128, 256), (128, 128), (64, 128), (64, 64), (64, 32)
_REGISTER_TILES = (64, 64), (32, 64), (32, 32)
# About one for each multiprocessor of a large GPU.
_ENOUGH_BLOCKS = 128
# Blocks that run at once share this many rows of tiles, so that their operands stay in the cache.
_GPU_BAND = 8
# A float32 accumulator takes this many terms, and then goes into a float64 one. A GPU adds term by term.
_CPU_RUN, _GPU_RUN = 8192, 1024


@tg.jit
def _batch_of(operand: Any, batch: Any) -> Any:
    """An operand's place in the batch, which it may be broadcast along."""
    own = batch[len(batch) - (operand.ndim - 2) :]
    return [min(index, extent - 1) for index, extent in zip(own, operand.shape)]


@tg.jit
def _in_bands() -> Any:
    """This block's row and column of tiles, when blocks go down a band of rows before they go across."""
    top, row = tg.block_idx(1) // _GPU_BAND * _GPU_BAND, tg.block_idx(1) % _GPU_BAND
    order, height = row * tg.block_num(0) + tg.block_idx(0), tg.clamp(tg.block_num(1) - top, 1, _GPU_BAND)
    return top + order % height, order // height


@tg.jit
def _added(product: Any, operands: Any, start: Any, stop: Any) -> Any:
    acc: Any = 0
    for step in range(start, stop):
        acc += product(step, *operands)
    return acc


@tg.jit
def sum_of_products(product: Any, operands: Any, steps: Any, run: Any) -> Any:
    """Adds up `product(step, *operands)`, in runs of so many steps unless `run` is None."""
    if run is None:
        return _added(product, operands, 0, steps)
    total: Any = 0.0
    for start in range(0, steps, run):
        total += _added(product, operands, start, min(start + run, steps)).to(tg.float64)
    return total.to(tg.float32)


def steps_of_run(terms: int, depth: int, dtype: tg.DType, gpu_bits: int) -> int | None:
    """The `run` of a sum that takes `depth` terms at a step. Tensor cores leave no registers for one."""
    most = _GPU_RUN if gpu_bits else _CPU_RUN
    is_long = terms > 4 * most and dtype.is_float and dtype.bits <= 32 and gpu_bits in (0, 32)
    return most // depth if is_long else None


@tg.jit
def _product(k: Any, a: Any, b: Any, place: Any, tile: Any) -> Any:
    (*batch, i, j), (M, N, K, GPU) = place, tile
    left = tg.load(a, [M, K], tile_id=[*_batch_of(a, batch), i, k], pad_value=product_padding(GPU))
    return left @ tg.load(b, [K, N], tile_id=[*_batch_of(b, batch), k, j], pad_value=product_padding(GPU))


@tg.jit
def _matmul(
    out: Any, a: Any, b: Any, bias: Any, ACTIVATION: tg.ConstExpr[Any], TILE: tg.ConstExpr[Any]
) -> None:
    assert out is not a and out is not b
    M, N, K, GPU, RUN = TILE
    *batch, i, j = tile_of_block(out, [M, N])
    if GPU and M > 16:
        i, j = _in_bands()
    acc = sum_of_products(_product, (a, b, [*batch, i, j], TILE[:4]), tg.num_tiles(a, -1, K), RUN)
    tg.store(finish(acc, bias, j, ACTIVATION), out, tile_id=[*batch, i, j])


@lru_cache(maxsize=1024)
def product_tile(batch: int, m: int, n: int) -> tuple[int, int]:
    """The rows and columns of a result tile: large tiles that threads can share evenly."""
    rows = next((size for size in (1, 4, 8, 12, 16, 64) if m <= size), 512)
    n, threads = max(n, 1), tg.get_num_threads()

    def blocks(tile: tuple[int, int]) -> int:
        return batch * tg.ceildiv(m, tile[0]) * tg.ceildiv(n, tile[1])

    def time(tile: tuple[int, int]) -> float:
        height, width = min(max(m, 1), tile[0]), min(max(n, 1), tile[1])
        # Packing B is shared by a tile's rows, and reading A by its columns. Tiles side by side share lines.
        overhead = 5 / height + (32 if rows <= 16 else 6) / width
        # Each height is compiled by itself, so an unusual one must be worth that.
        overhead += 0.03 * (tile[0] != power_of_two(tile[0]))
        return tg.ceildiv(blocks(tile), threads) * height * width * (1 + overhead)

    heights: Sequence[int] = (
        [rows] if rows <= 16 or max(m, n) <= 64 else range(rows // 4, rows + 1, max(rows // 16, 16))
    )
    # Few rows stream B from memory, which wants long runs and an even split.
    widths: Sequence[int] = range(128, 2049, 64) if rows <= 16 else (512, 256, 128, 64)
    widths = [8 if 4 < n <= 8 else covering(n)] if n <= 64 else widths
    # Of tiles that do equally well, the smallest wastes the least scratch.
    return min(sorted((h, w) for h in heights for w in widths if h * w <= _MAX_TILE_ELEMENTS), key=time)


@lru_cache(maxsize=1024)
def gpu_product_tile(batch: int, m: int, n: int, bits: int) -> tuple[int, int, int]:
    """The rows, columns and depth of the largest tile that keeps a GPU busy, for operands of `bits`."""
    if m <= 16:
        # Reading B is all that counts, so many narrow blocks take deep steps.
        return 1 if m == 1 else 16, 32, 2048 // bits if m == 1 or bits <= 16 else 32
    for tile in _TENSOR_CORE_TILES if bits <= 16 else _REGISTER_TILES:
        rows, columns = (min(most, max(power_of_two(extent), 16)) for most, extent in zip(tile, (m, n)))
        if batch * tg.ceildiv(m, rows) * tg.ceildiv(n, columns) >= _ENOUGH_BLOCKS:
            break
    return rows, columns, 1024 // bits if bits <= 16 else 16


@lru_cache(maxsize=256)
def operand_bits(left: tg.DType, right: tg.DType) -> int:
    """The width at which a product is computed. Tensor cores take 16-bit floats and signed bytes."""
    is_narrow = left is right and left in (tg.float16, tg.bfloat16, tg.int8)
    return left.bits if is_narrow else max(left.bits, right.bits, 32)


@lru_cache(maxsize=1024)
def _plan(a: Shape, b: Shape, dtype: tg.DType, gpu_bits: int) -> tuple[Shape, tuple[Any, ...], Shape]:
    """The result's shape, the tile and the grid. `gpu_bits` is the `operand_bits`, or 0 on a CPU."""
    m, (k, n) = (1, *a)[-2], b[-2:] if len(b) > 1 else (*b, 1)
    agree = all(x == y or 1 in (x, y) for x, y in zip(reversed(a[:-2]), reversed(b[:-2])))
    require(agree and a[-1] == k, "cannot multiply the shapes {} and {}", a, b)
    batch = np.broadcast_shapes(a[:-2], b[:-2])
    if gpu_bits:
        tile = *gpu_product_tile(math.prod(batch), m, n, gpu_bits), True
    else:
        tile = *product_tile(math.prod(batch), m, n), 1024, False
    run = steps_of_run(k, tile[2], dtype, gpu_bits)
    return (*batch, *a[-2:-1], *b[1:][-1:]), (*tile, run), grid_for((*batch, m, n), tile[:2])


@operation
def matmul(a: Array, b: Array, bias: Array = None, activation: Any = None, *, out: Array = None) -> Array:
    """`activation(a @ b + bias)`. Leading axes broadcast, and vectors work as in NumPy.

    `activation` is "relu", "gelu", "gelu_tanh" or a jit function of a tile. Floats are summed in at least
    float32 and keep their dtype. 8-bit integers give int32, or float32 with a float bias or an activation
    other than "relu".
    """
    left, right = require_array("a", a, 1, "iuf"), require_array("b", b, 1, "iuf")
    activation = function("activation", activation, ACTIVATIONS)
    dtype = product_dtype(left, right)
    shape, tile, grid = _plan(a.shape, b.shape, dtype, operand_bits(left, right) if on_gpu(a) else 0)
    if bias is not None:
        require_shape("bias", bias, b.shape[-1:] if b.ndim > 1 else (1,))
    if not dtype.is_float and (
        activation not in (None, tg.relu)
        or (bias is not None and require_array("bias", bias, kinds="biuf").is_float)
    ):
        dtype = tg.float32
    out = matrices = result(out, a, shape, dtype)
    # A vector is a matrix of one column on the right, and of one row on the left.
    if b.ndim == 1:
        b, matrices = b[:, None], matrices[..., None]
    if a.ndim == 1:
        a, matrices = a[None], matrices[..., None, :]
    launch(_matmul, grid, matrices, a, b, bias, activation, tile)
    return out


@lru_cache(maxsize=256)
def product_dtype(left: tg.DType, right: tg.DType) -> tg.DType:
    if left.is_float != right.is_float:
        real, whole = (left, right) if left.is_float else (right, left)
        # The integers are converted to the floats' dtype.
        require(real.bits > 16 or whole.bits == 8, "cannot multiply {} by {}; convert one", left, right)
    if left.is_float or right.is_float:
        return left if left is right else tg.float64 if tg.float64 in (left, right) else tg.float32
    promoted = dtype_of(np.result_type(left.numpy, right.numpy))
    return promoted if promoted and max(left.bits, right.bits) >= 32 else tg.int32

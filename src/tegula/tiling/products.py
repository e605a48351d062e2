"""Tiles for matrix products. `threads` is 0 for a GPU. It changes a CPU's tile, but never the result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import tegula as tg
from tegula.tiling.grids import Shape, covering, grid_for, power_of_two

# The accumulator stays in the second-level cache.
_CPU_ELEMENTS, _CPU_DEPTH = 512 * 256, 1024
# A GPU's tiles, largest first. Tensor cores take narrow operands, and wide ones are multiplied in registers.
_TENSOR_CORE_TILES = (128, 256), (128, 128), (64, 128), (64, 64), (64, 32)
_REGISTER_TILES = (64, 64), (32, 64), (32, 32)
# About one for each multiprocessor of a large GPU.
_ENOUGH_BLOCKS = 128
# A float32 accumulator takes this many terms, and then goes into a float64 one. A GPU adds term by term.
_CPU_RUN, _GPU_RUN = 8192, 1024
# A tile of four-bit weights is one group tall.
_CPU_INT4_COLUMNS, _GPU_INT4_ELEMENTS = 256, 4096


@lru_cache(maxsize=1024)
def product_tiling(
    shape: Shape, terms: int, left: tg.DType, right: tg.DType, threads: int, channels: int | None = None
) -> tuple[tuple[Any, ...], Shape]:
    """The tile (M, N, K, RUN) and the grid for a result of `shape`. A convolution gives its `channels`.

    A step takes K of the terms. A long sum is made in runs of RUN steps, and otherwise that is None.
    """
    *batch, m, n = shape
    is_narrow = left is right and (left.is_narrow_float or left is tg.int8)
    bits = left.bits if is_narrow else max(left.bits, right.bits, 32)
    if threads:
        (rows, columns), depth = _cpu_tile(math.prod(batch), m, n, threads), _CPU_DEPTH
    else:
        rows, columns, depth = _gpu_tile(math.prod(batch), m, n, bits)
        if channels is not None:
            # The addresses of a patch take registers too.
            columns, depth = min(columns, 128), min(depth, 64, power_of_two(channels, 16))
    run = _CPU_RUN if threads else _GPU_RUN
    sums_float32 = (left.is_float or right.is_float) and tg.float64 not in (left, right)
    # Tensor cores leave no registers for a second accumulator.
    is_long = terms > 4 * run and sums_float32 and (threads or bits == 32)
    return (rows, columns, depth, run // depth if is_long else None), grid_for(shape, (rows, columns))


def int4_weight_tiling(shape: Shape, group_size: int, gpu: bool) -> tuple[Shape, Shape]:
    """The tile for quantising a matrix, and a grid of groups by columns."""
    tile = group_size, _gpu_int4_columns(group_size) if gpu else _CPU_INT4_COLUMNS
    return tile, tuple(map(tg.ceildiv, shape, tile))


@lru_cache(maxsize=1024)
def int4_product_tiling(shape: Shape, group_size: int, dtype: tg.DType, threads: int) -> tuple[Shape, Shape]:
    """The tile (M, N, GROUP, NARROW) and the grid. With NARROW, tensor cores multiply in `dtype`."""
    *batch, m, n = shape
    rows, columns, is_narrow = 1, min(_gpu_int4_columns(group_size), 64), False
    if threads:
        rows, columns = _cpu_tile(math.prod(batch), m, n, threads)
    # A matrix instruction needs 16 columns, for which a tall group leaves no room.
    elif m != 1 and columns >= 16:
        is_narrow = dtype.is_narrow_float
        rows = 64 if m > 16 and is_narrow else 16
    return (rows, columns, group_size, is_narrow), grid_for(shape, (rows, columns))


def _cpu_tile(batch: int, m: int, n: int, threads: int) -> tuple[int, int]:
    """Large tiles that threads can share evenly."""
    rows, n = next((size for size in (1, 4, 8, 12, 16, 64) if m <= size), 512), max(n, 1)

    def time(tile: tuple[int, int]) -> float:
        height, width = min(max(m, 1), tile[0]), min(n, tile[1])
        # Packing B is shared by a tile's rows, and reading A by its columns. Tiles side by side share lines.
        overhead = 5 / height + (32 if rows <= 16 else 6) / width
        # Each height is compiled by itself, so an unusual one must be worth that.
        overhead += 0.03 * (tile[0] != power_of_two(tile[0]))
        return tg.ceildiv(_blocks(batch, m, n, *tile), threads) * height * width * (1 + overhead)

    heights: Sequence[int] = (
        [rows] if rows <= 16 or max(m, n) <= 64 else range(rows // 4, rows + 1, max(rows // 16, 16))
    )
    if rows > 16:
        # A tile of up to 16 rows adds its terms in another order, which must not come with more threads.
        heights = [max(height, 18) for height in heights]
    # Few rows stream B from memory, which wants long runs and an even split.
    widths: Sequence[int] = range(128, 2049, 64) if rows <= 16 else (512, 256, 128, 64)
    widths = [8 if 4 < n <= 8 else covering(n)] if n <= 64 else widths
    # Of tiles that do equally well, the smallest wastes the least scratch.
    return min(sorted((h, w) for h in heights for w in widths if h * w <= _CPU_ELEMENTS), key=time)


def _gpu_tile(batch: int, m: int, n: int, bits: int) -> tuple[int, int, int]:
    """The largest tile that keeps a GPU busy, for operands of `bits`."""
    if m <= 16:
        # Reading B is all that counts, so many narrow blocks take deep steps.
        return 1 if m == 1 else 16, 32, 2048 // bits if m == 1 or bits <= 16 else 32
    for tile in _TENSOR_CORE_TILES if bits <= 16 else _REGISTER_TILES:
        rows, columns = (min(most, power_of_two(extent, 16)) for most, extent in zip(tile, (m, n)))
        if _blocks(batch, m, n, rows, columns) >= _ENOUGH_BLOCKS:
            break
    return rows, columns, 1024 // bits if bits <= 16 else 16


def _blocks(batch: int, m: int, n: int, rows: int, columns: int) -> int:
    return batch * tg.ceildiv(m, rows) * tg.ceildiv(n, columns)


def _gpu_int4_columns(group_size: int) -> int:
    return max(_GPU_INT4_ELEMENTS // power_of_two(group_size), 1)

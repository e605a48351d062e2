"""Cutting arrays of any rank into tiles, and launching a kernel whose output may overlap its inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import tegula as tg
from tegula.ops.arrays import Array, Shape, new_array, on_gpu, require, strides_of

Tiling = tuple[Shape, Shape]
"""The shape of a tile, and the grid whose blocks cover the array."""

# Enough to bury a block's own cost, and few enough to share small arrays between threads.
_TILE_ELEMENTS = 4096
# A row this long is a tile by itself, so that its passes stay in the first-level cache.
_LONG_ROW = 1024
_CROSSING_EXTENT = 64
# Where an array outgrows the caches, a transposed tile is long in the direction that it is read.
_TRANSPOSED_ELEMENTS, _CACHED_ELEMENTS = 32768, 3 << 20
_LOG2_E = math.log2(math.e)
# The language's limits on a tile, less an axis for kernels to add.
_MAX_ELEMENTS, _MAX_RANK = 2**26, 15

# A GPU keeps a tile in registers. This gives each thread a few loads of 16 bytes to overlap.
_GPU_TILE_ELEMENTS = 4096
_GPU_LONGEST_ROW = 16384
# Rows that lie across memory are taken this many at a time, to use all of each 32-byte sector.
_GPU_CROSSING_EXTENT = 16


def covering(extent: int) -> int:
    """A tile extent of at least `extent`, from so few that a new size seldom compiles a new kernel."""
    return 1 << ((max(extent, 1) - 1).bit_length() + 1 & ~1)


def power_of_two(extent: int) -> int:
    """The least that covers `extent`. A GPU pads every tile to these."""
    return 1 << (max(extent, 1) - 1).bit_length()


@lru_cache(maxsize=1024)
def tiling(shape: Shape, *layouts: Shape, whole: int | None = None, gpu: bool = False) -> Tiling:
    """Tiles that follow the memory of arrays with the given strides, and span all of the axis `whole`."""
    require(len(shape) <= _MAX_RANK, "an array can have {} axes, but one has shape {}", _MAX_RANK, shape)
    if whole is not None:
        problem = "a row can have {} elements, but axis {} of the shape {} is longer"
        require(shape[whole] <= _MAX_ELEMENTS, problem, _MAX_ELEMENTS, whole, shape)
    orders = [_fastest_first(shape, strides) for strides in layouts]
    tile = (_gpu_tile if gpu else _cpu_tile)(shape, orders, whole)
    return tuple(tile), grid_for(shape, tile)


@lru_cache(maxsize=1024)
def row_tiling(shape: Shape, strides: Shape, axis: int, gpu: bool) -> tuple[Shape, Shape, bool]:
    """The tile and the grid for rows along `axis`, and whether they are long.

    A long row does not fit in a GPU's registers. Its block gets the first tile, and must loop over the rest.
    """
    tile, grid = tiling(shape, strides, whole=axis, gpu=gpu)
    if not gpu or math.prod(tile) <= _GPU_LONGEST_ROW:
        return tile, grid, False
    step = list(tile)
    step[axis] = _GPU_TILE_ELEMENTS * tile[axis] // math.prod(tile)
    return tuple(step), grid, True


def _fastest_first(shape: Shape, strides: Shape) -> list[int]:
    axes = (axis for axis in range(len(shape)) if shape[axis] > 1)
    return sorted(axes, key=lambda axis: (abs(strides[axis]) or math.inf, -axis))


def _cpu_tile(shape: Shape, orders: list[list[int]], whole: int | None) -> list[int]:
    tile = [1] * len(shape)
    fastest = {order[0] for order in orders if order}
    if whole is not None:
        tile[whole] = covering(shape[whole])
        fastest.add(whole % len(shape))
    if len(fastest) > 1:
        for axis in fastest:
            most = min(_CROSSING_EXTENT, _MAX_ELEMENTS // math.prod(tile))
            tile[axis] = max(tile[axis], min(covering(shape[axis]), most))
    transposed = len({order[0] for order in orders if order}) > 1
    room = _TILE_ELEMENTS * (transposed or math.prod(tile) < _LONG_ROW)
    if transposed and math.prod(shape) > _CACHED_ELEMENTS:
        room = _TRANSPOSED_ELEMENTS
    for axis in orders[0]:
        others = math.prod(tile) // tile[axis]
        tile[axis] = max(tile[axis], min(covering(shape[axis]), room // others))
    return tile


def _gpu_tile(shape: Shape, orders: list[list[int]], whole: int | None) -> list[int]:
    tile = [1] * len(shape)
    fastest = {order[0] for order in orders if order}
    crossing = _CROSSING_EXTENT if whole is None else _GPU_CROSSING_EXTENT
    for axis in fastest:
        tile[axis] = min(power_of_two(shape[axis]), crossing)
    if whole is not None:
        tile[whole] = power_of_two(shape[whole])
    for axis in orders[0]:
        others = math.prod(tile) // tile[axis]
        tile[axis] = max(tile[axis], min(power_of_two(shape[axis]), _GPU_TILE_ELEMENTS // others))
    return tile


def grid_for(shape: Sequence[int], tile: Sequence[int]) -> tuple[int, ...]:
    """One block for each tile, in row-major order. A tile of lower rank spans the last axes."""
    counts = [*shape[: len(shape) - len(tile)], *map(tg.ceildiv, shape[len(shape) - len(tile) :], tile)]
    return *counts[:-3:-1], math.prod(counts[:-2])


@tg.jit
def tile_of_block(tensor: Any, tile: Any) -> Any:
    """The `tile_id` of this block in the grid that `grid_for` gives."""
    rest = tg.block_idx(2)
    place = [tg.block_idx(1), tg.block_idx(0)]
    for axis in tg.static_range(tensor.ndim - 3, 0, -1):
        count = tg.num_tiles(tensor, axis, tile)
        rest, place = rest // count, [rest % count, *place]
    return [rest, *place][max(3 - tensor.ndim, 0) :]


@tg.jit
def moved(place: Any, axis: Any, position: Any) -> Any:
    """A `tile_id` with another position along `axis`."""
    return [position if each == axis % len(place) else place[each] for each in range(len(place))]


@tg.jit
def product_padding(gpu: Any) -> Any:
    """The `pad_value` of a product's operands. A CPU skips absent elements, but a GPU takes whole tiles."""
    return 0 if gpu else None


@tg.jit
def exp_of_gap(gap: Any) -> Any:
    """A GPU's quick `exp`, for a rounded difference. It loses no more than that rounding did."""
    return tg.exp2(gap * _LOG2_E)


@tg.jit
def widened(tile: Any) -> Any:
    """16-bit floats are computed in float32."""
    return tile.to(tg.float32) if tile.dtype in (tg.float16, tg.bfloat16) else tile


@tg.jit
def _copy(out: Any, source: Any, TILE: tg.ConstExpr[tuple[int, ...]]) -> None:
    place = tile_of_block(out, TILE)
    tg.store(tg.load(source, TILE, tile_id=place), out, tile_id=place)


def copy(out: Array, source: Array) -> Array:
    tile, grid = tiling(source.shape, strides_of(source), strides_of(out), gpu=on_gpu(out))
    return launch(_copy, grid, out, source, tile)


def launch(kernel: tg.Kernel, grid: Any, out: Array, *arguments: Any) -> Array:
    """Runs `kernel[grid](out, *arguments)`, through a temporary array if `out` overlaps an input.

    A kernel that cannot update an input in place asserts that `out` is not that input, and so fails to
    compile. Any other mistake is raised again by the second try.
    """
    try:
        kernel[grid](out, *arguments)
        return out
    except (tg.OverlapError, tg.CompileError):
        temporary = new_array(out, out.shape)
    kernel[grid](temporary, *arguments)
    return copy(out, temporary)

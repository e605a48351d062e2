"""Tiles that follow the memory of arrays of any rank, for elementwise kernels and those that reduce rows."""

from __future__ import annotations

import math
from functools import lru_cache

import tegula as tg
from tegula.language.limits import MAX_TILE_ELEMENTS, MAX_TILE_RANK
from tegula.tiling.grids import Shape, covering, grid_for, power_of_two

# On a CPU, enough to bury a block's own cost, and few enough to share small arrays between threads.
# A GPU keeps a tile in registers, and this gives each thread a few loads of 16 bytes to overlap.
_ELEMENTS = 4096
# A row this long is a tile by itself, so that its passes stay in the first-level cache.
_LONG_ROW = 1024
_CROSSING_EXTENT = 64
# Where an array outgrows the caches, a transposed tile is long in the direction that it is read.
_TRANSPOSED_ELEMENTS, _CACHED_ELEMENTS = 32768, 3 << 20
# A GPU's registers hold one row of the first length, or the five of a norm's gradient of the second.
_GPU_LONGEST_ROW, _GPU_LONGEST_GRADIENT_ROW = 16384, 4096
# Rows that lie across memory are taken this many at a time, to use all of each 32-byte sector.
_GPU_CROSSING_EXTENT = 16


@lru_cache(maxsize=1024)
def array_tiling(shape: Shape, *layouts: Shape, whole: int | None = None, gpu: bool) -> tuple[Shape, Shape]:
    """The tile and the grid for arrays with the given strides. The tile spans all of the axis `whole`."""
    # Kernels may add an axis.
    if len(shape) >= MAX_TILE_RANK:
        raise tg.LaunchError(f"an array can have {MAX_TILE_RANK - 1} axes, but one has shape {tuple(shape)}")
    if whole is not None and shape[whole] > MAX_TILE_ELEMENTS:
        problem = f"axis {whole} of the shape {tuple(shape)} is longer"
        raise tg.LaunchError(f"a row can have {MAX_TILE_ELEMENTS} elements, but {problem}")
    orders = [_fastest_first(shape, strides) for strides in layouts]
    most = list(map(power_of_two if gpu else covering, shape))
    tile, room = (_gpu_start if gpu else _cpu_start)(shape, most, {each[0] for each in orders if each}, whole)
    for axis in orders[0]:
        tile[axis] = max(tile[axis], min(most[axis], room * tile[axis] // math.prod(tile)))
    return tuple(tile), grid_for(shape, tile)


@lru_cache(maxsize=1024)
def row_tiling(shape: Shape, strides: Shape, axis: int, gpu: bool) -> tuple[Shape, Shape, bool]:
    """The tile and the grid for rows along `axis`, and whether they are long.

    A long row does not fit in a GPU's registers. Its block gets the first tile, and must loop over the rest.
    """
    tile, grid = array_tiling(shape, strides, whole=axis, gpu=gpu)
    if not gpu or math.prod(tile) <= _GPU_LONGEST_ROW:
        return tile, grid, False
    step = list(tile)
    step[axis] = _ELEMENTS * tile[axis] // math.prod(tile)
    return tuple(step), grid, True


def norm_gradient_tiling(shape: Shape, strides: Shape, gpu: bool) -> tuple[Shape, Shape, bool]:
    """As `row_tiling` for a matrix, but each tile of a long row has a block of its own."""
    tile, grid = array_tiling(shape, strides, whole=1, gpu=gpu)
    if gpu and math.prod(tile) > _GPU_LONGEST_GRADIENT_ROW:
        return *array_tiling(shape, strides, gpu=True), True
    return tile, grid, False


def _fastest_first(shape: Shape, strides: Shape) -> list[int]:
    axes = (axis for axis in range(len(shape)) if shape[axis] > 1)
    return sorted(axes, key=lambda axis: (abs(strides[axis]) or math.inf, -axis))


def _cpu_start(shape: Shape, most: list[int], fastest: set[int], whole: int | None) -> tuple[list[int], int]:
    """The least tile that suits each array's `fastest` axis, and the elements to which it may grow."""
    tile, is_transposed = [1] * len(shape), len(fastest) > 1
    if whole is not None:
        tile[whole] = most[whole]
        fastest.add(whole % len(shape))
    for axis in fastest if len(fastest) > 1 else ():
        tile[axis] = max(tile[axis], min(most[axis], _CROSSING_EXTENT, MAX_TILE_ELEMENTS // math.prod(tile)))
    if is_transposed:
        return tile, _TRANSPOSED_ELEMENTS if math.prod(shape) > _CACHED_ELEMENTS else _ELEMENTS
    return tile, _ELEMENTS if math.prod(tile) < _LONG_ROW else 0


def _gpu_start(shape: Shape, most: list[int], fastest: set[int], whole: int | None) -> tuple[list[int], int]:
    crossing = _CROSSING_EXTENT if whole is None else _GPU_CROSSING_EXTENT
    tile = [min(most[axis], crossing) if axis in fastest else 1 for axis in range(len(shape))]
    if whole is not None:
        tile[whole] = most[whole]
    return tile, _ELEMENTS

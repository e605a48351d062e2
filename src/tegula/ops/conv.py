"""Convolution, as a matrix product over a view of the image."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import tegula as tg
from tegula.ops.arrays import Array, require, require_array, result
from tegula.ops.launch import launch
from tegula.ops.matmul import product_dtype, sum_of_products
from tegula.ops.options import integer
from tegula.tiling.devices import threads_for
from tegula.tiling.grids import tile_of_block
from tegula.tiling.products import product_tiling

_FEW_CHANNELS = 32
_LARGEST_STEP = 2**24

Pair = tuple[int, int]


@tg.jit
def _product(k: Any, patches: Any, filters: Any, i: Any, j: Any, M: Any, N: Any, K: Any) -> Any:
    return tg.load(patches, [M, K], tile_id=[i, k]) @ tg.load(filters, [K, N], tile_id=[k, j])


@tg.jit
def _conv2d(
    out: tg.NoAlias,
    x: Any,
    weight: Any,
    stride_h: int,
    stride_w: int,
    padding_h: int,
    padding_w: int,
    dilation_h: int,
    dilation_w: int,
    WHOLE_ROWS: tg.ConstExpr[bool],
    TILE: tg.ConstExpr[Any],
) -> None:
    M, N, K, RUN = TILE
    if WHOLE_ROWS:
        # A row of a filter then covers adjacent elements, which are copied in one run.
        channels = x.shape[3]
        rows = x.merge(2, 3).pad([0, padding_h, padding_w * channels])
        windows = rows.windows(2, weight.shape[1] * channels, stride_w * channels)
    else:
        padded = x.pad([0, padding_h, padding_w, 0])
        windows = padded.windows(2, weight.shape[1], stride_w, dilation_w).merge(3, 4)
    # From (image, row, tap row, column, rest of the filter) to a row for each pixel of the result.
    patches = windows.windows(1, weight.shape[0], stride_h, dilation_h).merge(0, 1, 3).merge(1, 2)
    filters, pixels = weight.merge(0, 1, 2), out.merge(0, 1, 2)

    i, j = tile_of_block(pixels, [M, N])
    acc = sum_of_products(_product, (patches, filters, i, j, M, N, K), tg.num_tiles(patches, 1, K), RUN)
    tg.store(acc, pixels, tile_id=[i, j])


@tg.jit
def _tap_product(step: Any, patches: Any, weight: Any, depth: Any, i: Any, j: Any, tile: Any) -> Any:
    (M, N, K), tap = tile, step // depth
    place = [tap // weight.shape[1], tap % weight.shape[1], step % depth]
    left = tg.load(patches, [M, 1, 1, K], tile_id=[i, *place], pad_value=0).reshape(M, K)
    return left @ tg.load(weight, [K, N], tile_id=[*place, j], pad_value=0)


@tg.jit
def _conv2d_by_taps(
    out: tg.NoAlias,
    x: Any,
    weight: Any,
    stride_h: int,
    stride_w: int,
    padding_h: int,
    padding_w: int,
    dilation_h: int,
    dilation_w: int,
    TILE: tg.ConstExpr[Any],
) -> None:
    """A GPU loads 16 bytes at once only if a whole tile shows it can, so each step stays within one tap."""
    M, N, K, RUN = TILE
    windows = x.pad([0, padding_h, padding_w, 0]).windows(2, weight.shape[1], stride_w, dilation_w)
    # (pixel of the result, tap row, tap column, channel)
    patches = windows.windows(1, weight.shape[0], stride_h, dilation_h).merge(0, 1, 3)
    pixels, depth = out.merge(0, 1, 2), tg.num_tiles(x, 3, K)

    i, j = tile_of_block(pixels, [M, N])
    steps = weight.shape[0] * weight.shape[1] * depth
    acc = sum_of_products(_tap_product, (patches, weight, depth, i, j, (M, N, K)), steps, RUN)
    tg.store(acc, pixels, tile_id=[i, j])


def _pair(name: str, value: Any, least: int) -> Pair:
    if not isinstance(value, list | tuple):
        both = integer(name, value, least, _LARGEST_STEP)
        return both, both
    require(len(value) == 2, "{} is {}; use one integer or a pair", name, value)
    return integer(name, value[0], least, _LARGEST_STEP), integer(name, value[1], least, _LARGEST_STEP)


@lru_cache(maxsize=1024)
def _result_shape(
    x: tuple[int, ...], weight: tuple[int, ...], stride: Pair, padding: Pair, dilation: Pair
) -> tuple[int, ...]:
    layouts = "x must be (images, height, width, in) and weight (height, width, in, out)"
    require(len(x) == len(weight) == 4 and x[3] == weight[2], layouts + ", but they are {} and {}", x, weight)
    rooms = [x[1 + axis] + 2 * padding[axis] - (weight[axis] - 1) * dilation[axis] - 1 for axis in (0, 1)]
    problem = "a filter of {} with dilation {} does not fit an image of {} with padding {}"
    require(min(rooms) >= 0 and min(weight[:2]) > 0, problem, weight[:2], dilation, x[1:3], padding)
    return x[0], *(room // step + 1 for room, step in zip(rooms, stride)), weight[3]


@tg.host_function
def conv2d(
    x: Array,
    weight: Array,
    stride: int | Pair = 1,
    padding: int | Pair = 0,
    dilation: int | Pair = 1,
    *,
    out: Array = None,
) -> Array:
    """Correlates images `x` (NHWC) with the filters `weight` (HWIO), as torch's `conv2d` does.

    `stride`, `padding` and `dilation` are each one integer or a (height, width) pair. Padding holds zeros.
    The result is NHWC, with the dtype that `matmul` would give.
    """
    dtypes = require_array("x", x, 0, "iuf"), require_array("weight", weight, 0, "iuf")
    dtype = product_dtype(*dtypes)
    steps = _pair("stride", stride, 1), _pair("padding", padding, 0), _pair("dilation", dilation, 1)
    shape = _result_shape(x.shape, weight.shape, *steps)
    out, numbers = result(out, x, shape, dtype), (number for pair in steps for number in pair)
    matrix, threads = (math.prod(shape[:3]), shape[3]), threads_for(x)
    tile, grid = product_tiling(matrix, math.prod(weight.shape[:3]), *dtypes, threads, x.shape[3])
    if not threads:
        return launch(_conv2d_by_taps, grid, out, x, weight, *numbers, tile)
    whole_rows = steps[2][1] == 1 and 0 < x.shape[3] < _FEW_CHANNELS
    return launch(_conv2d, grid, out, x, weight, *numbers, whole_rows, tile)

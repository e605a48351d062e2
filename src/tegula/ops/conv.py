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
def _product(k: Any, patches: Any, filters: Any, i: Any, j: Any, tile: Any) -> Any:
    M, N, K = tile
    return tg.load(patches, [M, K], tile_id=[i, k]) @ tg.load(filters, [K, N], tile_id=[k, j])


@tg.jit
def _tap_product(step: Any, patches: Any, weight: Any, depth: Any, i: Any, j: Any, tile: Any) -> Any:
    """A GPU loads 16 bytes at once only if a whole tile shows it can, so each step stays within one tap."""
    (M, N, K), tap = tile, step // depth
    place = [tap // weight.shape[1], tap % weight.shape[1], step % depth]
    left = tg.load(patches, [M, 1, 1, K], tile_id=[i, *place], pad_value=0).reshape(M, K)
    return left @ tg.load(weight, [K, N], tile_id=[*place, j], pad_value=0)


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
    METHOD: tg.ConstExpr[str],
    TILE: tg.ConstExpr[Any],
) -> None:
    M, N, K, RUN = TILE
    (height, width, _, _), channels, pixels = weight.shape, x.shape[3], out.merge(0, 1, 2)
    if METHOD == "rows":
        # A row of a filter then covers adjacent elements, which are copied in one run.
        rows = x.merge(2, 3).pad([0, padding_h, padding_w * channels])
        windows = rows.windows(2, width * channels, stride_w * channels)
    else:
        windows = x.pad([0, padding_h, padding_w, 0]).windows(2, width, stride_w, dilation_w)
        windows = windows if METHOD == "taps" else windows.merge(3, 4)
    # From (image, row, tap row, column, rest of the filter) to (pixel of the result, tap row, the rest).
    patches = windows.windows(1, height, stride_h, dilation_h).merge(0, 1, 3)

    place = tile_of_block(pixels, [M, N])
    block = *place, (M, N, K)
    if METHOD == "taps":
        depth = tg.num_tiles(x, 3, K)
        acc = sum_of_products(_tap_product, (patches, weight, depth, *block), height * width * depth, RUN)
    else:
        patches, filters = patches.merge(1, 2), weight.merge(0, 1, 2)
        acc = sum_of_products(_product, (patches, filters, *block), tg.num_tiles(patches, 1, K), RUN)
    tg.store(acc, pixels, tile_id=place)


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
    has_whole_rows = steps[2][1] == 1 and 0 < x.shape[3] < _FEW_CHANNELS
    method = "taps" if not threads else "rows" if has_whole_rows else "patches"
    return launch(_conv2d, grid, out, x, weight, *numbers, method, tile)

"""What the kernels share, and launching one whose output may overlap its inputs."""

from __future__ import annotations

import math
from typing import Any

import tegula as tg
from tegula.ops.arrays import Array, new_array, strides_of
from tegula.tiling.devices import on_gpu
from tegula.tiling.grids import tile_of_block
from tegula.tiling.layouts import array_tiling

_LOG2_E = math.log2(math.e)


@tg.jit
def product_padding(gpu: Any) -> Any:
    """The `pad_value` of a product's operands. A CPU skips absent elements, but a GPU takes whole tiles."""
    return 0 if gpu else None


@tg.jit
def exp_of_gap(gap: Any) -> Any:
    """A GPU's quick `exp`, for a rounded difference. It loses no more than that rounding did."""
    return tg.exp2(gap * _LOG2_E)


@tg.jit
def normal_exp2(exponent: Any) -> Any:
    """`exp2`, but 0 below 2^-126. A GPU has one instruction for this."""
    return tg.where(exponent < -126, 0, tg.exp2(exponent))


@tg.jit
def normal_exp_of_gap(gap: Any) -> Any:
    """For the terms of a sum that holds a 1."""
    return normal_exp2(gap * _LOG2_E)


@tg.jit
def widened(tile: Any) -> Any:
    """Narrow floats are computed in float32."""
    return tile.to(tile.dtype.compute_type)


@tg.jit
def _copy(out: Any, source: Any, TILE: tg.ConstExpr[tuple[int, ...]]) -> None:
    place = tile_of_block(out, TILE)
    tg.store(tg.load(source, TILE, tile_id=place), out, tile_id=place)


def copy(out: Array, source: Array) -> Array:
    tile, grid = array_tiling(source.shape, strides_of(source), strides_of(out), gpu=on_gpu(out))
    return launch(_copy, grid, out, source, tile)


def launch(kernel: tg.Kernel, grid: Any, out: Array, *arguments: Any) -> Array:
    """Runs `kernel[grid](out, *arguments)`, through a temporary array if `out` overlaps an input.

    A kernel that cannot update an input in place says so with `tg.NoAlias`.
    """
    try:
        kernel[grid](out, *arguments)
        return out
    except tg.OverlapError:
        temporary = new_array(out, out.shape)
    kernel[grid](temporary, *arguments)
    return copy(out, temporary)

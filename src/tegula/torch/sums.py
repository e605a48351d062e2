"""Gradients of parameters that all rows share: a block sums a group of rows, and another kernel the groups.

The groups depend on the shape alone and nothing is added atomically, so every run gives the same bits.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import tegula as tg
from tegula.ops.arrays import on_gpu
from tegula.ops.launch import covering, widened

# A group has enough rows to make its sums a small part of the traffic. A GPU needs more blocks.
_CPU_LEAST_ROWS, _CPU_MOST_GROUPS = 32, 256
_GPU_LEAST_ROWS, _GPU_MOST_GROUPS = 8, 1024


def as_matrix(tensor: Tensor) -> Tensor:
    """All axes but the last as one. It is a view if the strides allow, as a contiguous tensor's do."""
    return tensor.flatten(0, -2) if tensor.ndim > 1 else tensor.reshape(1, tensor.numel())


def wide_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype that kernels compute in."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def new_gradient(tensor: Tensor | None, is_needed: bool = True) -> Tensor | None:
    return tensor.new_empty(tensor.shape) if tensor is not None and is_needed else None


def group_count(matrix: Tensor, tile_rows: int) -> int:
    least, most = (
        (_GPU_LEAST_ROWS, _GPU_MOST_GROUPS) if on_gpu(matrix) else (_CPU_LEAST_ROWS, _CPU_MOST_GROUPS)
    )
    return min(-(-matrix.shape[0] // max(least, tile_rows)), most)


def new_sums(matrix: Tensor, groups: int) -> Tensor:
    return matrix.new_empty((groups, matrix.shape[1]), dtype=wide_dtype(matrix))


@tg.jit
def group_of_block(matrix: Any, tile: Any) -> Any:
    """Where this block's group starts and stops, in rows of tiles. Groups run along grid axis 0."""
    count, group, groups = tg.num_tiles(matrix, 0, tile), tg.block_idx(0), tg.block_num(0)
    return count * group // groups, count * (group + 1) // groups


@tg.jit
def _sum_groups(sums: Any, matrix: Any, TILE: tg.ConstExpr[Any]) -> None:
    first, stop = group_of_block(matrix, TILE)
    total: Any = 0.0
    for row in range(first, stop):
        total += widened(tg.load(matrix, TILE, tile_id=[row, tg.block_idx(1)])).sum(0).to(tg.float64)
    tg.store(total, sums, tile_id=[tg.block_idx(0), tg.block_idx(1)])


def sum_rows(out: Tensor, matrix: Tensor) -> None:
    gpu = on_gpu(matrix)
    height = min(covering(matrix.shape[0]), 64) if gpu else _CPU_LEAST_ROWS
    tile = height, min(covering(matrix.shape[1]), 2048 // height if gpu else 1024)
    columns = -(-matrix.shape[1] // tile[1])
    if matrix.shape[0] > (_GPU_MOST_GROUPS if gpu else _CPU_MOST_GROUPS):
        groups = group_count(matrix, tile[0])
        sums = new_sums(matrix, groups)
        _sum_groups[groups, columns](sums, matrix, tile)
        matrix = sums
    _sum_groups[1, columns](out[None], matrix, tile)

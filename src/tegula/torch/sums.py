"""Gradients of parameters that all rows share: a block sums a group of rows, and another kernel the groups.

The groups depend on the shape alone and nothing is added atomically, so every run gives the same bits.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import tegula as tg
from tegula.ops.launch import widened
from tegula.tiling.devices import on_gpu
from tegula.tiling.groups import group_of_block, sum_tiling


def as_matrix(tensor: Tensor) -> Tensor:
    """All axes but the last as one. It is a view if the strides allow, as a contiguous tensor's do."""
    return tensor.flatten(0, -2) if tensor.ndim > 1 else tensor.reshape(1, tensor.numel())


def wide_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype that kernels compute in."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def new_gradient(tensor: Tensor | None, is_needed: bool = True) -> Tensor | None:
    return tensor.new_empty(tensor.shape) if tensor is not None and is_needed else None


def new_sums(matrix: Tensor, groups: int) -> Tensor:
    return matrix.new_empty((groups, matrix.shape[1]), dtype=wide_dtype(matrix))


@tg.jit
def _sum_groups(sums: Any, matrix: Any, TILE: tg.ConstExpr[Any]) -> None:
    total: Any = 0.0
    for row in group_of_block(matrix, TILE):
        total += widened(tg.load(matrix, TILE, tile_id=[row, tg.block_idx(1)])).sum(0).to(tg.float64)
    tg.store(total, sums, tile_id=[tg.block_idx(0), tg.block_idx(1)])


def sum_rows(out: Tensor, matrix: Tensor) -> None:
    tile, (groups, columns) = sum_tiling(matrix.shape, on_gpu(matrix))
    if groups > 1:
        sums = new_sums(matrix, groups)
        _sum_groups[groups, columns](sums, matrix, tile)
        matrix = sums
    _sum_groups[1, columns](out[None], matrix, tile)

"""Differentiable softmax and cross-entropy."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import tegula as tg
from tegula import ops
from tegula.ops.launch import widened
from tegula.ops.long_rows import peak_and_total, step_sum
from tegula.tiling.devices import on_gpu
from tegula.tiling.grids import moved, steps_along, tile_of_block
from tegula.tiling.layouts import row_tiling
from tegula.torch.autocast import autocast_like
from tegula.torch.operators import op
from tegula.torch.shapes import launcher
from tegula.torch.sums import as_matrix, new_gradient

_softmax, _cross_entropy = launcher(ops.softmax), launcher(ops.cross_entropy)


@tg.jit
def _softmax_backward(
    dx: Any, grad: Any, y: Any, TILE: tg.ConstExpr[Any], AXIS: tg.ConstExpr[int], LONG: tg.ConstExpr[bool]
) -> None:
    first, steps = tile_of_block(y, TILE), steps_along(y, AXIS, TILE, LONG)
    average: Any = 0.0
    for step in steps:
        place = moved(first, AXIS, step)
        weighted = widened(tg.load(y, TILE, tile_id=place)) * tg.load(grad, TILE, tile_id=place)
        average += step_sum(weighted, AXIS)
    for step in steps:
        place = moved(first, AXIS, step)
        chances = widened(tg.load(y, TILE, tile_id=place))
        excess = tg.load(grad, TILE, tile_id=place) - average.to(chances.dtype)
        tg.store(chances * excess, dx, tile_id=place)


@launcher
def _launch_softmax_backward(dx: Tensor, grad: Tensor, y: Tensor, axis: int) -> None:
    tile, grid, is_long = row_tiling(y.shape, y.stride(), axis, on_gpu(y))
    _softmax_backward[grid](dx, grad, y, tile, axis, is_long)


def _softmax_gradient(grad: Tensor, output: Tensor, axis: int) -> Tensor:
    dx = torch.empty_like(output)
    _launch_softmax_backward(dx, grad, output, axis)
    return dx


@autocast_like("softmax.int", torch.float32)
@op("tegula::softmax", backward=_softmax_gradient)
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`. A row of nothing but -inf gives zeros."""
    out = torch.empty_like(x)
    _softmax(x, axis, out=out)
    return out


@tg.jit
def _cross_entropy_backward(
    dlogits: Any, grad: Any, logits: Any, labels: Any, TILE: tg.ConstExpr[Any], LONG: tg.ConstExpr[bool]
) -> None:
    ROWS, CLASSES = TILE
    row = tg.block_idx(1)
    label = tg.load(labels, ROWS, tile_id=row)[:, None]
    weight = tg.load(grad, ROWS, tile_id=row)[:, None]
    if LONG:
        peak, total = peak_and_total(logits, [row, 0], TILE, 1)
    for step in steps_along(logits, 1, TILE, LONG):
        scores = widened(tg.load(logits, TILE, tile_id=[row, step]))
        chances = tg.exp(scores - peak) * (1 / total) if LONG else tg.softmax(scores)
        # Comparing in 32 bits takes half the vectors.
        is_label = tg.arange(CLASSES).to(tg.int32) == (label.to(tg.int64) - step * CLASSES).to(tg.int32)
        tg.store(tg.where(is_label, chances - 1, chances) * weight, dlogits, tile_id=[row, step])


@launcher
def _launch_cross_entropy_backward(dlogits: Tensor, grad: Tensor, logits: Tensor, labels: Tensor) -> None:
    logits = as_matrix(logits)
    tile, grid, is_long = row_tiling(logits.shape, logits.stride(), 1, on_gpu(logits))
    _cross_entropy_backward[grid](as_matrix(dlogits), grad.flatten(), logits, labels.flatten(), tile, is_long)


def _cross_entropy_gradients(grad: Tensor, logits: Tensor, labels: Tensor) -> Any:
    dlogits = new_gradient(logits)
    _launch_cross_entropy_backward(dlogits, grad, logits, labels)
    return dlogits, None


@autocast_like("nll_loss", torch.float32)
@op("tegula::cross_entropy", backward=_cross_entropy_gradients)
def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """`-log(softmax(logits)[label])` for each row. A label that names no class is a `LaunchError`."""
    out = logits.new_empty(logits.shape[:-1])
    _cross_entropy(logits, labels, out=out)
    return out

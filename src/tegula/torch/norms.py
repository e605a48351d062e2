"""Differentiable norms. The backward pass finds each row's statistics again, while the row is in cache."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import tegula as tg
from tegula import ops
from tegula.ops.variance import norm_operands, two_pass_statistics
from tegula.tiling.devices import on_gpu
from tegula.tiling.groups import group_count, group_of_block
from tegula.tiling.layouts import norm_gradient_tiling
from tegula.torch.autocast import autocast_like
from tegula.torch.operators import op
from tegula.torch.shapes import launcher
from tegula.torch.sums import as_matrix, new_gradient, new_sums, sum_rows, wide_dtype

_layer_norm, _rms_norm = launcher(ops.layer_norm), launcher(ops.rms_norm)


@tg.jit
def _long_statistics(
    found: Any,
    grad: Any,
    x: Any,
    residual: Any,
    weight: Any,
    eps: float,
    TILE: tg.ConstExpr[Any],
    CENTRE: tg.ConstExpr[bool],
) -> None:
    row, steps = tg.block_idx(), range(tg.num_tiles(x, 1, TILE))
    values = two_pass_statistics((grad, x, residual, weight), eps, [row], steps, TILE, CENTRE)
    for each in tg.static_range(4):
        tg.store(values[each], found, tile_id=[row, each])


@tg.jit
def _norm_backward(
    dx: Any,
    dresidual: Any,
    weight_sums: Any,
    bias_sums: Any,
    found: Any,
    grad: Any,
    x: Any,
    residual: Any,
    weight: Any,
    eps: float,
    TILE: tg.ConstExpr[Any],
    CENTRE: tg.ConstExpr[bool],
) -> None:
    inputs, column = (grad, x, residual, weight), 0 if found is None else tg.block_idx(1)
    dweight: Any = 0.0
    dbias: Any = 0.0
    for row in group_of_block(x, TILE):
        if found is None:
            gain, mean, drift, stretch = two_pass_statistics(inputs, eps, [row], [0], TILE, CENTRE)
        else:
            gain, mean, drift, stretch = [tg.load(found, [TILE[0], 1], tile_id=[row, i]) for i in range(4)]
        rows, outer, inner = norm_operands(inputs, [row, column], TILE)
        normal = (rows - mean if CENTRE else rows) * gain
        change = ((inner - drift if CENTRE else inner) - normal * stretch) * gain
        if weight_sums is not None:
            dweight += (outer * normal).sum(0)
        if bias_sums is not None:
            dbias += outer.sum(0)
        for target in dx, dresidual:
            if target is not None:
                tg.store(change, target, tile_id=[row, column])
    for total, sums in (dweight, weight_sums), (dbias, bias_sums):
        if sums is not None:
            tg.store(total, sums, tile_id=[tg.block_idx(0), column])


@launcher
def _launch_backward(
    gradients: list[Any], grad: Tensor, x: Tensor, residual: Any, weight: Any, eps: float, centre: bool
) -> None:
    """Fills the gradients of `x`, the residual, the weight and the bias, where they are not None."""
    dx, dresidual, grad, x, residual = (
        None if each is None else as_matrix(each) for each in (*gradients[:2], grad, x, residual)
    )
    gpu, found, inputs = on_gpu(x), None, (grad, x, residual, weight, eps)
    tile, (columns, rows, _), is_long = norm_gradient_tiling(x.shape, x.stride(), gpu)
    if is_long:
        found = x.new_empty((len(x), 4), dtype=wide_dtype(x))
        _long_statistics[rows](found, *inputs, tile, centre)
    groups = group_count(x.shape[0], tile, gpu)
    sums = [None if each is None else new_sums(x, groups) for each in gradients[2:]]
    _norm_backward[groups, columns](dx, dresidual, *sums, found, *inputs, tile, centre)
    for gradient, matrix in zip(gradients[2:], sums):
        if gradient is not None:
            sum_rows(gradient, matrix)


def _layer_norm_gradients(
    grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor, eps: float, needs_grad: list[bool]
) -> Any:
    dx, dweight, dbias = map(new_gradient, (x, weight, bias), needs_grad)
    _launch_backward([dx, None, dweight, dbias], grad, x, None, weight, eps, True)
    return dx, dweight, dbias


@autocast_like("layer_norm", torch.float32)
@op("tegula::layer_norm", backward=_layer_norm_gradients)
def layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float = 1e-5) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis. The last two may be None."""
    out = torch.empty_like(x)
    _layer_norm(x, weight, bias, eps, out=out)
    return out


def _rms_norm_gradients(
    grad: Tensor, x: Tensor, weight: Tensor, eps: float, residual: Tensor, needs_grad: list[bool]
) -> Any:
    dx, dweight, dresidual = map(new_gradient, (x, weight, residual), needs_grad)
    _launch_backward([dx, dresidual, dweight, None], grad, x, residual, weight, eps, False)
    return dx, dweight, dresidual


@autocast_like("rms_norm", torch.float32)
@op("tegula::rms_norm", backward=_rms_norm_gradients)
def rms_norm(x: Tensor, weight: Tensor | None, eps: float = 1e-5, residual: Tensor | None = None) -> Tensor:
    """`h / sqrt(mean(h * h) + eps) * weight` along the last axis, where `h` is `x` plus any `residual`."""
    out = torch.empty_like(x)
    _rms_norm(x, weight, eps, residual, out=out)
    return out

"""Differentiable elementwise activations."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

import tegula as tg
from tegula import ops
from tegula.ops.activations import TANH_CUBIC, TANH_SCALE, finish
from tegula.ops.launch import widened
from tegula.tiling.devices import on_gpu
from tegula.tiling.grids import tile_of_block
from tegula.tiling.groups import group_count, group_of_block
from tegula.tiling.layouts import array_tiling
from tegula.torch.operators import op
from tegula.torch.shapes import launcher
from tegula.torch.sums import as_matrix, new_gradient, new_sums, sum_rows

_gelu, _swiglu = launcher(ops.gelu), launcher(ops.swiglu)


@tg.jit
def _gelu_erf_slope(x: Any) -> Any:
    return 0.5 * tg.erf(x * 0.5**0.5) + 0.5 + x * (2 * math.pi) ** -0.5 * tg.exp(-0.5 * x * x)


@tg.jit
def _gelu_tanh_slope(x: Any) -> Any:
    square = x * x
    t = tg.tanh(x * (square * (TANH_CUBIC * TANH_SCALE) + TANH_SCALE))
    # Once tanh is flat, the other factor may overflow.
    inner = tg.where(square > 1e4, 0, x * (square * (1.5 * TANH_CUBIC * TANH_SCALE) + 0.5 * TANH_SCALE))
    return (1 - t * t) * inner + (0.5 * t + 0.5)


_SLOPES = {"none": _gelu_erf_slope, "tanh": _gelu_tanh_slope}


@tg.jit
def _gelu_backward(
    dx: Any, bias_sums: Any, grad: Any, x: Any, bias: Any, SLOPE: tg.ConstExpr[Any], TILE: tg.ConstExpr[Any]
) -> None:
    column = tg.block_idx(1)
    total: Any = 0.0
    for row in group_of_block(x, TILE):
        slope = finish(widened(tg.load(x, TILE, tile_id=[row, column])), bias, column, SLOPE)
        change = slope * tg.load(grad, TILE, tile_id=[row, column])
        tg.store(change, dx, tile_id=[row, column])
        if bias_sums is not None:
            total += change.sum(0)
    if bias_sums is not None:
        tg.store(total, bias_sums, tile_id=[tg.block_idx(0), column])


@launcher
def _launch_gelu_backward(
    dx: Tensor, dbias: Tensor | None, grad: Tensor, x: Tensor, bias: Tensor | None, approximate: str
) -> None:
    x = as_matrix(x)
    tile, (columns, groups, _) = array_tiling(x.shape, x.stride(), gpu=on_gpu(x))
    sums = None
    if dbias is not None:
        groups = group_count(x.shape[0], tile, on_gpu(x))
        sums = new_sums(x, groups)
    _gelu_backward[groups, columns](as_matrix(dx), sums, as_matrix(grad), x, bias, _SLOPES[approximate], tile)
    if dbias is not None:
        sum_rows(dbias, sums)


def _gelu_gradients(grad: Tensor, x: Tensor, bias: Tensor, approximate: str, needs_grad: list[bool]) -> Any:
    gradients = new_gradient(x), new_gradient(bias, needs_grad[1])
    _launch_gelu_backward(*gradients, grad, x, bias, approximate)
    return gradients


@op("tegula::gelu", backward=_gelu_gradients)
def gelu(x: Tensor, bias: Tensor | None = None, approximate: str = "none") -> Tensor:
    """The GELU of `x + bias`, with `bias` along the last axis. `approximate` is "none" or "tanh"."""
    out = torch.empty_like(x)
    _gelu(x, bias, approximate, out=out)
    return out


@tg.jit
def _swiglu_backward(dgate: Any, dup: Any, grad: Any, gate: Any, up: Any, TILE: tg.ConstExpr[Any]) -> None:
    place = tile_of_block(gate, TILE)
    g = widened(tg.load(gate, TILE, tile_id=place))
    opening = tg.sigmoid(g)
    passed = opening * tg.load(grad, TILE, tile_id=place)
    tg.store(passed * g, dup, tile_id=place)
    tg.store(passed * (g * (1 - opening) + 1) * tg.load(up, TILE, tile_id=place), dgate, tile_id=place)


@launcher
def _launch_swiglu_backward(dgate: Tensor, dup: Tensor, grad: Tensor, gate: Tensor, up: Tensor) -> None:
    tile, grid = array_tiling(gate.shape, gate.stride(), up.stride(), grad.stride(), gpu=on_gpu(gate))
    _swiglu_backward[grid](dgate, dup, grad, gate, up, tile)


def _swiglu_gradients(grad: Tensor, gate: Tensor, up: Tensor) -> Any:
    gradients = torch.empty_like(gate), torch.empty_like(up)
    _launch_swiglu_backward(*gradients, grad, gate, up)
    return gradients


@op("tegula::swiglu", backward=_swiglu_gradients)
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`gate * sigmoid(gate) * up`."""
    out = torch.empty_like(gate)
    _swiglu(gate, up, out=out)
    return out

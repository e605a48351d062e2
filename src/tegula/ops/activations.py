"""Elementwise activations."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import tegula as tg
from tegula.ops.arrays import Array, require_array, require_shape, result, strides_of
from tegula.ops.launch import launch, normal_exp2, widened
from tegula.ops.options import choice
from tegula.tiling.devices import on_gpu
from tegula.tiling.grids import tile_of_block
from tegula.tiling.layouts import array_tiling

TANH_SCALE, TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715
# 2 to the power of this polynomial is within 5e-8 of the normal distribution's tail beyond any x >= 0.
_LOG2_TAIL = (
    *(-1.0, -1.1511093, -0.45916042, -0.052672185, 0.0073549626),
    *(-3.8234287e-4, -7.818429e-5, 1.5940861e-5, -8.7658435e-7),
)


@tg.jit
def gelu_erf(x: Any) -> Any:
    half = 0.5 * x
    return half * tg.erf(x * 0.5**0.5) + half


@tg.jit
def gelu_tanh(x: Any) -> Any:
    """(1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which is cheaper, and keeps its digits for negative x."""
    rate = -2 * math.log2(math.e) * TANH_SCALE
    return x / (1 + tg.exp2(x * (x * x * (TANH_CUBIC * rate) + rate)))


@tg.jit
def _gpu_gelu_erf(x: Any) -> Any:
    """Half the work of `erf`, which needs a second polynomial to keep its digits near 0."""
    if x.dtype is not tg.float32:
        return gelu_erf(x)
    exponent = abs(x) * _LOG2_TAIL[-1] + _LOG2_TAIL[-2]
    for coefficient in _LOG2_TAIL[-3::-1]:
        exponent = exponent * abs(x) + coefficient
    tail = normal_exp2(exponent)
    return x * tg.where(x < 0, tail, 1 - tail)


@tg.jit
def _gpu_gelu_tanh(x: Any) -> Any:
    """An exact division costs a GPU a branch for each element."""
    return x * tg.sigmoid(x * (x * x * (2 * TANH_CUBIC * TANH_SCALE) + 2 * TANH_SCALE))


_ACTIVATIONS = {"relu": tg.relu, "gelu": gelu_erf, "gelu_tanh": gelu_tanh}
_GPU_ACTIVATIONS = {**_ACTIVATIONS, "gelu": _gpu_gelu_erf, "gelu_tanh": _gpu_gelu_tanh}
_APPROXIMATIONS = {"none": "gelu", "tanh": "gelu_tanh"}


def activations(gpu: bool) -> Mapping[str, Any]:
    return _GPU_ACTIVATIONS if gpu else _ACTIVATIONS


@tg.jit
def finish(tile: Any, bias: Any, column_tile: Any, activation: Any) -> Any:
    """Adds a bias along the last axis and applies an activation; either may be None."""
    if bias is not None:
        tile += tg.load(bias, tile.shape[-1], tile_id=column_tile)
    return tile if activation is None else activation(tile)


@tg.jit
def _activate(out: Any, x: Any, bias: Any, ACTIVATION: tg.ConstExpr[Any], TILE: tg.ConstExpr[Any]) -> None:
    place = tile_of_block(x, TILE)
    tg.store(
        finish(widened(tg.load(x, TILE, tile_id=place)), bias, place[-1:], ACTIVATION), out, tile_id=place
    )


@tg.host_function(operator="tegula.torch.gelu")
def gelu(x: Array, bias: Array = None, approximate: str = "none", *, out: Array = None) -> Array:
    """The GELU of `x + bias`, with `bias` along the last axis. `approximate` is "none" or "tanh"."""
    require_array("x", x, bias is not None)
    gpu = on_gpu(x)
    activation = activations(gpu)[choice("approximate", approximate, _APPROXIMATIONS)]
    require_shape("bias", bias, x.shape[-1:])
    tile, grid = array_tiling(x.shape, strides_of(x), gpu=gpu)
    return launch(_activate, grid, result(out, x), x, bias, activation, tile)


@tg.jit
def _swiglu(out: Any, gate: Any, up: Any, TILE: tg.ConstExpr[Any]) -> None:
    place = tile_of_block(gate, TILE)
    g = widened(tg.load(gate, TILE, tile_id=place))
    tg.store(g * tg.sigmoid(g) * tg.load(up, TILE, tile_id=place), out, tile_id=place)


@tg.host_function(operator="tegula.torch.swiglu")
def swiglu(gate: Array, up: Array, *, out: Array = None) -> Array:
    """`gate * sigmoid(gate) * up`."""
    require_array("gate", gate)
    require_array("up", up)
    require_shape("up", up, gate.shape)
    tile, grid = array_tiling(gate.shape, strides_of(gate), strides_of(up), gpu=on_gpu(gate))
    return launch(_swiglu, grid, result(out, gate), gate, up, tile)

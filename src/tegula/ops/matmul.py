"""The matrix product, with a bias and an activation fused in."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

import tegula as tg
from tegula.ops.activations import activations, finish
from tegula.ops.arrays import Array, dtype_of, require, require_array, require_shape, result
from tegula.ops.launch import launch, product_padding
from tegula.ops.options import function
from tegula.tiling.devices import threads_for
from tegula.tiling.grids import Shape, in_bands, tile_of_block
from tegula.tiling.products import product_tiling


@tg.jit
def _batch_of(operand: Any, batch: Any) -> Any:
    """An operand's place in the batch, which it may be broadcast along."""
    own = batch[len(batch) - (operand.ndim - 2) :]
    return [min(index, extent - 1) for index, extent in zip(own, operand.shape)]


@tg.jit
def _added(product: Any, operands: Any, start: Any, stop: Any) -> Any:
    acc: Any = 0
    for step in range(start, stop):
        acc += product(step, *operands)
    return acc


@tg.jit
def sum_of_products(product: Any, operands: Any, steps: Any, run: Any) -> Any:
    """Adds up `product(step, *operands)`, in runs of so many steps unless `run` is None."""
    if run is None:
        return _added(product, operands, 0, steps)
    total: Any = 0.0
    for start in range(0, steps, run):
        total += _added(product, operands, start, min(start + run, steps)).to(tg.float64)
    return total.to(tg.float32)


@tg.jit
def _product(k: Any, a: Any, b: Any, place: Any, tile: Any) -> Any:
    (*batch, i, j), (M, N, K, GPU) = place, tile
    left = tg.load(a, [M, K], tile_id=[*_batch_of(a, batch), i, k], pad_value=product_padding(GPU))
    return left @ tg.load(b, [K, N], tile_id=[*_batch_of(b, batch), k, j], pad_value=product_padding(GPU))


@tg.jit
def _matmul(
    out: tg.NoAlias, a: Any, b: Any, bias: Any, ACTIVATION: tg.ConstExpr[Any], TILE: tg.ConstExpr[Any]
) -> None:
    M, N, K, RUN, GPU = TILE
    *batch, i, j = tile_of_block(out, [M, N])
    if GPU and M > 16:
        i, j = in_bands()
    acc = sum_of_products(_product, (a, b, [*batch, i, j], (M, N, K, GPU)), tg.num_tiles(a, -1, K), RUN)
    tg.store(finish(acc, bias, j, ACTIVATION), out, tile_id=[*batch, i, j])


@lru_cache(maxsize=1024)
def _plan(a: Shape, b: Shape, left: tg.DType, right: tg.DType, threads: int) -> tuple[Any, ...]:
    """The result's dtype and shape, the tile and the grid."""
    dtype = product_dtype(left, right)
    m, (k, n) = (1, *a)[-2], b[-2:] if len(b) > 1 else (*b, 1)
    agree = all(x == y or 1 in (x, y) for x, y in zip(reversed(a[:-2]), reversed(b[:-2])))
    require(agree and a[-1] == k, "cannot multiply the shapes {} and {}", a, b)
    batch = np.broadcast_shapes(a[:-2], b[:-2])
    tile, grid = product_tiling((*batch, m, n), k, left, right, threads)
    return dtype, (*batch, *a[-2:-1], *b[1:][-1:]), (*tile, not threads), grid


@tg.host_function(operator="tegula.torch.matmul")
def matmul(a: Array, b: Array, bias: Array = None, activation: Any = None, *, out: Array = None) -> Array:
    """`activation(a @ b + bias)`. Leading axes broadcast, and vectors work as in NumPy.

    `activation` is "relu", "gelu", "gelu_tanh" or a jit function of a tile. Floats are summed in at least
    float32 and keep their dtype. 8-bit integers give int32, or float32 with a float bias or an activation
    other than "relu".
    """
    left, right = require_array("a", a, 1, "iuf"), require_array("b", b, 1, "iuf")
    threads = threads_for(a)
    activation = function("activation", activation, activations(not threads))
    dtype, shape, tile, grid = _plan(a.shape, b.shape, left, right, threads)
    if bias is not None:
        require_shape("bias", bias, b.shape[-1:] if b.ndim > 1 else (1,))
    if not dtype.is_float and (
        activation not in (None, tg.relu)
        or (bias is not None and require_array("bias", bias, kinds="biuf").is_float)
    ):
        dtype = tg.float32
    out = matrices = result(out, a, shape, dtype)
    # A vector is a matrix of one column on the right, and of one row on the left.
    if b.ndim == 1:
        b, matrices = b[:, None], matrices[..., None]
    if a.ndim == 1:
        a, matrices = a[None], matrices[..., None, :]
    launch(_matmul, grid, matrices, a, b, bias, activation, tile)
    return out


@lru_cache(maxsize=256)
def product_dtype(left: tg.DType, right: tg.DType) -> tg.DType:
    if left.is_float != right.is_float:
        real, whole = (left, right) if left.is_float else (right, left)
        # The integers are converted to the floats' dtype.
        fits = whole.bits == 8 or not real.is_narrow_float
        require(fits, "cannot multiply {} by {}; convert one", left, right)
    if left.is_float or right.is_float:
        return left if left is right else tg.float64 if tg.float64 in (left, right) else tg.float32
    promoted = dtype_of(np.result_type(left.numpy, right.numpy))
    return promoted if promoted and max(left.bits, right.bits) >= 32 else tg.int32

"""The differentiable matrix product. Its backward pass is two more of the same."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from tegula import ops
from tegula.ops.arrays import require, require_array
from tegula.torch.autocast import autocast_like
from tegula.torch.operators import op
from tegula.torch.shapes import launcher
from tegula.torch.sums import as_matrix, new_gradient, sum_rows

_sum_rows = launcher(sum_rows)


@launcher
def _multiply(out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None = None) -> None:
    require_array("a", a)
    require_array("b", b)
    # One tall product packs `b` less often than a batch of short ones.
    if a.ndim > 2 and b.ndim == 2 and a.shape[-1] == b.shape[0] and a.is_contiguous() and out.is_contiguous():
        a, out = as_matrix(a), as_matrix(out)
    ops.matmul(a, b, bias, out=out)


@launcher
def _contract(out: Tensor, left: Tensor, right: Tensor) -> None:
    """`left @ right`, summed over the batch axes along which `out` was broadcast."""
    if out.stride(-1) > out.stride(-2):
        out, left, right = out.mT, right.mT, left.mT
    rank = max(left.ndim, right.ndim) - 2
    batch = (1,) * (rank + 2 - out.ndim) + out.shape[:-2]
    whole = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2]) if any(batch) and rank else batch
    summed = [axis for axis in range(rank) if batch[axis] != whole[axis]]
    if summed or out.ndim < rank + 2:
        # Those axes join the inner one, so that the sum is made once and in full precision.
        kept = [axis for axis in range(rank) if axis not in summed]
        inner = math.prod(whole[axis] for axis in summed) * left.shape[-1]
        left = left.expand(*whole, -1, -1).permute(*kept, rank, *summed, rank + 1)
        right = right.expand(*whole, -1, -1).permute(*kept, *summed, rank, rank + 1)
        left, right = (
            left.reshape(*out.shape[:-1], inner),
            right.reshape(*out.shape[:-2], inner, out.shape[-1]),
        )
    _multiply(out, left, right)


def _gradients(grad: Tensor, a: Tensor, b: Tensor, bias: Tensor, needs_grad: list[bool]) -> Any:
    # Autograd would copy a parameter's gradient that was laid out in another way.
    da, db = (torch.empty_like(each) if is_needed else None for each, is_needed in zip((a, b), needs_grad))
    if da is not None:
        _contract(da, grad, b.mT)
    if db is not None:
        _contract(db, a.mT, grad)
    if (dbias := new_gradient(bias, needs_grad[2])) is not None:
        _sum_rows(dbias, as_matrix(grad))
    return da, db, dbias


@autocast_like("linear")
@op("tegula::matmul", backward=_gradients)
def _matmul(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    require(a.ndim > 1 and b.ndim > 1, "cannot multiply the shapes {} and {}", a.shape, b.shape)
    rank = max(a.ndim, b.ndim) - 2
    left, right = ((1,) * (rank + 2 - each.ndim) + each.shape[:-2] for each in (a, b))
    batch = [y if x == 1 else x for x, y in zip(left, right)]
    out = a.new_empty((*batch, a.shape[-2], b.shape[-1]), dtype=torch.promote_types(a.dtype, b.dtype))
    _multiply(out, a, b, bias)
    return out


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`a @ b + bias`, for floats. Leading axes broadcast, and vectors work as in `torch.matmul`."""
    if b.ndim == 1:
        return matmul(a, b[:, None], bias).squeeze(-1)
    return _matmul(a[None], b, bias).squeeze(-2) if a.ndim == 1 else _matmul(a, b, bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, as in `torch.nn.functional.linear`."""
    return matmul(x, weight.t(), bias)

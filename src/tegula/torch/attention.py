"""Differentiable attention."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import tegula as tg
from tegula import ops
from tegula.torch.attention_backward import attention_backward
from tegula.torch.autocast import autocast_like
from tegula.torch.operators import op
from tegula.torch.shapes import launcher
from tegula.torch.sums import wide_dtype


def _named(name: str | None) -> tg.Kernel | None:
    if name is None:
        return None
    from tegula.torch.score_mods import named

    return named(name)


_launch, _launch_backward = launcher(ops.attention), launcher(attention_backward)


def _gradients(
    grad: Tensor,
    log_sum_exp_grad: Tensor,
    output0: Tensor,
    output1: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    window: int | None,
    scale: float | None,
    score_mod: str | None,
    derivative: str | None,
) -> Any:
    gradients = torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)
    functions = _named(score_mod), _named(derivative)
    results = (output0, output1), (grad, log_sum_exp_grad)
    _launch_backward(gradients, (q, k, v), *results, causal, window, scale, *functions)
    return gradients


@autocast_like("scaled_dot_product_attention")
@op("tegula::attention", backward=_gradients)
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    window: int | None,
    scale: float | None,
    score_mod: str | None,
    derivative: str | None,
) -> tuple[Tensor, Tensor]:
    # With the layout of `q`, heads that were split from one axis merge again without a copy.
    out = torch.empty_like(q) if q.shape[-1:] == v.shape[-1:] else q.new_empty(q.shape[:-1] + v.shape[-1:])
    log_sum_exp = q.new_empty(q.shape[:-1], dtype=wide_dtype(q))
    _launch(q, k, v, causal, window, scale, _named(score_mod), out=out, log_sum_exp=log_sum_exp)
    return out, log_sum_exp


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    score_mod: Any = None,
    *,
    score_mod_derivative: Any = None,
) -> Tensor:
    """`softmax(q @ k.T * scale) @ v` on tensors of shape (batch, heads, length, dim), as in `tegula.ops`.

    Gradients through `score_mod` need `score_mod_derivative`: a jit function with the same parameters, which
    gives the derivative of each modified score by the score.
    """
    names: tuple[str | None, str | None] = None, None
    if score_mod is not None:
        # It imports torch's compiler, which takes seconds.
        from tegula.torch.score_mods import name_of

        names = name_of("score_mod", score_mod), name_of("score_mod_derivative", score_mod_derivative)
    return _attention(q, k, v, causal, window, scale, *names)[0]

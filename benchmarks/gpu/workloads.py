"""What is measured on a GPU, each with its peer in torch. Arrays hold bfloat16."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import tegula as tg
from benchmarks.gpu import by_hand
from tegula import ops


class Workload(NamedTuple):
    name: str
    inputs: Callable[[], list[torch.Tensor]]
    ours: Callable[..., torch.Tensor]
    peer: Callable[..., torch.Tensor]
    peer_name: str = "eager"
    least_speedup: float | None = None
    operations: float = 0
    """A workload without a count is bound by memory, and is held against the bandwidth of a copy."""
    by_hand: Callable[..., tuple] | None = None
    only_loop: bool = False
    """Only the first loop's instructions count. Attention has another, for values that are not finite."""


@tg.jit
def alibi(scores, head, query_index, key_index):
    return scores - (query_index - key_index).to(tg.float32) * tg.exp2(-1.0 - head / 4).to(tg.float32)


def _flex_alibi(length, device, is_compiled):
    def modify(score, batch, head, query, key):
        return score - (query - key) * torch.exp2(-1.0 - head / 4)

    @functools.cache
    def mask():
        return create_block_mask(
            lambda batch, head, query, key: key <= query, None, None, length, length, device
        )

    attend = torch.compile(flex_attention, dynamic=False) if is_compiled else flex_attention
    return lambda q, k, v: attend(q, k, v, score_mod=modify, block_mask=mask())


def _flash(causal):
    def attend(q, k, v):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    return attend


def _eager_rope(x, cos, sin):
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def workloads(device, is_tiny, make=torch.randn):
    rows, width, side, length = (4, 64, 64, 64) if is_tiny else (32768, 4096, 8192, 4096)
    batch, heads = (1, 2) if is_tiny else (4, 32)
    x, vector = (rows, width), (width,)

    def normal(*shapes):
        return lambda: [make(shape, dtype=torch.bfloat16, device=device) for shape in shapes]

    def fused(name, shapes, ours, peer):
        return Workload(name, normal(*shapes), ours, peer, least_speedup=2)

    yield Workload("softmax", normal(x), ops.softmax, lambda x: x.softmax(-1), by_hand=by_hand.softmax)
    yield Workload(
        "layer_norm",
        normal(x, vector, vector),
        ops.layer_norm,
        lambda x, weight, bias: functional.layer_norm(x, vector, weight, bias),
    )
    yield fused(
        "rms_norm + residual",
        [x, vector, x],
        lambda x, weight, residual: ops.rms_norm(x, weight, residual=residual),
        lambda x, weight, residual: functional.rms_norm(x + residual, vector, weight, 1e-5),
    )
    yield fused("gelu + bias", [x, vector], ops.gelu, lambda x, bias: functional.gelu(x + bias))
    yield fused("swiglu", [x, x], ops.swiglu, lambda gate, up: functional.silu(gate) * up)
    yield fused("rope", [(2 * batch, heads, length, 128), (length, 64), (length, 64)], ops.rope, _eager_rope)
    yield Workload("transpose", normal(x), ops.transpose, lambda x: x.T.contiguous())
    for classes in 50304, 50257:
        yield Workload(
            f"cross_entropy {classes}",
            lambda n=classes: [*normal((rows // 4, n))(), torch.randint(n, (rows // 4,), device=device)],
            ops.cross_entropy,
            lambda logits, labels: functional.cross_entropy(logits, labels, reduction="none"),
            least_speedup=2,
        )

    square = side, side
    yield Workload(
        f"matmul {side}³", normal(square, square), ops.matmul, torch.mm, "cuBLAS", 0.9, 2 * side**3
    )
    yield Workload(
        "matmul + bias + gelu",
        normal((side, side // 8), (side // 8, side), (side,)),
        functools.partial(ops.matmul, activation="gelu_tanh"),
        lambda a, b, bias: functional.gelu(torch.addmm(bias, a, b), approximate="tanh"),
        least_speedup=1,
        operations=2 * side**3 / 8,
        by_hand=by_hand.matmul_gelu,
    )
    for dim, causal in (128, False), (128, True), (64, True):
        yield Workload(
            f"attention {dim}{' causal' * causal}",
            normal(*3 * [(batch, heads, length, dim)]),
            functools.partial(ops.attention, causal=causal),
            _flash(causal),
            "flash SDPA",
            1,
            4 * batch * heads * length**2 * dim / (1 + causal),
            by_hand.causal_attention if causal else None,
            only_loop=True,
        )
    yield Workload(
        "attention 128 causal ALiBi",
        normal(*3 * [(batch, heads, length, 128)]),
        functools.partial(ops.attention, causal=True, score_mod=alibi),
        _flex_alibi(length, device, not is_tiny),
        "flex_attention",
        1,
        2 * batch * heads * length**2 * 128,
    )

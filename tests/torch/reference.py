"""The same functions in plain torch, and a comparison of results and gradients with theirs in float64."""

import math

import torch
from torch.nn import functional

DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}


def layer_norm(x, weight, bias, eps=1e-5):
    normal = functional.layer_norm(x, x.shape[-1:], eps=eps)
    return normal * (1 if weight is None else weight) + (0 if bias is None else bias)


def rms_norm(x, weight, eps=1e-5, residual=None):
    return functional.rms_norm(x if residual is None else x + residual, x.shape[-1:], weight, eps)


def gelu(x, bias=None, approximate="none"):
    return functional.gelu(x if bias is None else x + bias, approximate=approximate)


def swiglu(gate, up):
    return functional.silu(gate) * up


def softmax(x, axis=-1):
    is_hidden = (x == -math.inf).all(axis, keepdim=True)
    return x.masked_fill(is_hidden, 0).softmax(axis).masked_fill(is_hidden, 0)


def cross_entropy(logits, labels):
    return -logits.log_softmax(-1).gather(-1, labels[..., None].long()).squeeze(-1)


def attention(q, k, v, causal=False, window=None, scale=None, score_mod=None):
    k, v = (each.repeat_interleave(q.shape[1] // max(k.shape[1], 1), 1) for each in (k, v))
    scores = q @ k.mT * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    key = torch.arange(k.shape[2])
    query = torch.arange(q.shape[2])[:, None] + k.shape[2] - q.shape[2]
    if score_mod:
        scores = score_mod(scores, torch.arange(q.shape[1])[:, None, None], query, key)
    if causal or window:
        scores = scores.masked_fill((key > query) | (query - key >= (window or math.inf)), -math.inf)
    return softmax(scores) @ v


def matmul(a, b, bias=None):
    return a @ b if bias is None else a @ b + bias


linear = functional.linear

LAYOUTS = {
    "packed": lambda x: x,
    "transposed": lambda x: x.permute(*range(x.ndim)[::-1]).contiguous().permute(*range(x.ndim)[::-1]),
    "stepped": lambda x: torch.stack([x, x], -1)[..., 1],
    "broadcast": lambda x: x[:1].expand(x.shape),
}


def sample(*shape, dtype=torch.float32, layout="packed"):
    return LAYOUTS[layout](torch.randn(shape, dtype=torch.float64).to(dtype)).detach().requires_grad_()


def assert_close(actual, expected, dtype):
    """Within the dtype's tolerance of the largest element, or of 1."""
    bound = TOLERANCES[dtype] * max(expected.abs().max().item() if expected.numel() else 0, 1)
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=bound)


def check(ours, *args, reference=None, layout="packed", **options):
    """Compares with the function of the same name here. `layout` is that of the result's gradient."""
    leaves = [each for each in args if getattr(each, "requires_grad", False)]
    wide = {
        id(each): each.detach().double().requires_grad_(each.requires_grad)
        for each in args
        if isinstance(each, torch.Tensor) and each.is_floating_point()
    }
    expected = (reference or globals()[ours.__name__])(
        *[wide.get(id(each), each) for each in args], **options
    )
    result = ours(*args, **options)
    coarsest = max((each.dtype for each in leaves), key=TOLERANCES.get)
    assert_close(result, expected, coarsest)

    grad = sample(*result.shape, dtype=result.dtype, layout=layout).detach()
    gradients = torch.autograd.grad(result, leaves, grad)
    wanted = torch.autograd.grad(expected, [wide[id(each)] for each in leaves], grad.double())
    for gradient, exact in zip(gradients, wanted):
        assert_close(gradient, exact, coarsest)
    return result

"""Matrix products with work fused around them."""

import numpy as np

from benchmarks.everyday.inputs import normal, token_ids

CHOSEN = 4


def _silu(x):
    return x / (1 + np.exp(-x))


def matmul_epilogue(random, shrink=1):
    """A product with a bias, SiLU and a residual."""
    m, k, n = 509 // shrink, 600, 760 // shrink
    a, b = normal(random, m, k), normal(random, k, n, scale=k**-0.5)
    bias, residual = normal(random, n), normal(random, m, n)
    return [a, b, bias, residual], _silu(a.astype(float) @ b + bias) + residual


def router(random, shrink=1):
    """The four largest of 60 logits for each token: their softmax, and their experts."""
    # On a grid, so that sums are exact in any order. The bias breaks ties.
    x, weight = (
        np.round(normal(random, 4001 // shrink, 256) * 8) / 8,
        np.round(normal(random, 256, 60) * 8) / 128,
    )
    bias = random.permutation(60).astype(np.float32) / 2**16
    logits = x.astype(float) @ weight + bias
    experts = np.argsort(-logits)[:, :CHOSEN]
    gates = np.exp(np.take_along_axis(logits, experts, 1))
    return [x, weight, bias], (gates / gates.sum(1, keepdims=True), experts)


def moe(random, shrink=1):
    """Eight two-layer experts, two to a token. `tokens` and `gates` are sorted by expert."""
    x = normal(random, 601 // shrink, 256)
    up, down = normal(random, 8, 256, 352, scale=1 / 16), normal(random, 8, 352, 256, scale=1 / 19)
    experts = np.argsort(normal(random, len(x), 8) + np.linspace(0, 1, 8))[:, :2].ravel()
    order = np.argsort(experts, stable=True)
    tokens, starts = order // 2, np.searchsorted(experts[order], np.arange(9))
    gates, out = random.random(len(tokens), np.float32), np.zeros(x.shape)
    for e in range(8):
        mine = slice(starts[e], starts[e + 1])
        out[tokens[mine]] += gates[mine, None] * (_silu(x[tokens[mine]].astype(float) @ up[e]) @ down[e])
    return [x, up, down, tokens, gates, starts], out


def linear_cross_entropy(random, shrink=1):
    """Each token's loss, and the gradients of their sum for the inputs and the weights."""
    x, weight = normal(random, 381 // shrink, 128), normal(random, 2003 // shrink, 128, scale=0.15)
    targets = token_ids(random, len(weight), len(x))
    p, chosen = np.exp(x.astype(float) @ weight.T), (np.arange(len(x)), targets)
    p /= p.sum(1, keepdims=True)
    loss = -np.log(p[chosen])
    p[chosen] -= 1
    return [x, weight, targets], (loss, p @ weight, p.T @ x)

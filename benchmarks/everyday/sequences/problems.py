"""Layers that mix the tokens of a sequence."""

import numpy as np

from benchmarks.everyday.inputs import normal


def _heads(random, shrink):
    q, k, v = normal(random, 3, 8, 1003 // shrink, 64)
    return q / 8, k / np.linalg.norm(k, axis=2, keepdims=True), v


def _recurrence(q, k, written):
    """Reads with `q` from a state to which each step adds `k` times `written(state, step)`."""
    state, out = np.zeros((len(q), 64, 64)), np.empty(q.shape)
    for t in range(q.shape[1]):
        state += k[:, t, :, None] * written(state, t)[:, None]
        out[:, t] = np.vecmat(q[:, t], state)
    return out


def linear_attention(random, shrink=1):
    """Causal, in chunks, on heads x length x 64."""
    q, k, v = _heads(random, shrink)
    return [q, k, v], _recurrence(q, k, lambda state, t: v[:, t])


def delta_rule(random, shrink=1):
    """DeltaNet's forward pass, in chunks with a triangular solve."""
    q, k, v = _heads(random, shrink)
    beta = random.random(q.shape[:2], np.float32)
    out = _recurrence(q, k, lambda state, t: beta[:, t, None] * (v[:, t] - np.vecmat(k[:, t], state)))
    return [q, k, v, beta], out


def causal_conv(random, shrink=1):
    """Mamba's depthwise convolution of four taps and SiLU, on batch x length x channels."""
    x = normal(random, 3, 1003 // shrink, 600)
    weight, bias = normal(random, 600, 4, scale=0.5), normal(random, 600)
    padded = np.pad(x, [(0, 0), (3, 0), (0, 0)]).astype(np.float64)
    y = bias + sum(padded[:, k : k + x.shape[1]] * weight[:, k] for k in range(4))
    return [x, weight, bias], y / (1 + np.exp(-y))


def rotary(random, shrink=1):
    """Rotary embedding of interleaved pairs, on length x heads x 128."""
    x = normal(random, 1501 // shrink, 12, 128)
    turns = np.exp(1j * np.arange(len(x))[:, None] * 1e4 ** -(np.arange(64) / 64))
    out = (x.view(np.complex64) * turns[:, None]).view(np.float64)
    return [x, turns.real.astype(np.float32), turns.imag.astype(np.float32)], out


def paged_attention(random, shrink=1):
    """One step of decoding, with 4 queries to a head, from pages x heads x 16 x 64."""
    lengths = random.integers(300 // shrink, 800 // shrink, 13, np.int32)
    pages = random.permutation(13 * (52 // shrink + 1)).astype(np.int32).reshape(13, -1)
    q, (keys, values) = normal(random, 13, 4, 4, 64), normal(random, 2, pages.size, 4, 16, 64)
    out = np.empty(q.shape)
    for s, length in enumerate(lengths):
        k, v = (np.concatenate(cache[pages[s]], 1, dtype=float)[:, :length] for cache in (keys, values))
        weights = np.exp(q[s] @ k.mT / 8)
        out[s] = weights @ v / weights.sum(2, keepdims=True)
    return [q, keys, values, pages, lengths], out

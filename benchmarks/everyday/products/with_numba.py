import numpy as np
from numba import float32, prange

from benchmarks.everyday.numba_tools import (
    PARTS,
    THREADS,
    exp,
    from_bits,
    kernel,
    serial,
    share,
    silu,
    to_bits,
)

from .problems import CHOSEN


@kernel
def _matmul_epilogue(a, b, bias, residual, parts):
    out = np.empty_like(residual)
    for part in prange(parts):
        start, stop = share(len(a), np.int64(part), parts)
        np.dot(a[start:stop], b, out[start:stop])
        for i in range(start, stop):
            row, skipped = out[i], residual[i]
            for j in range(len(row)):
                row[j] = silu(row[j] + bias[j]) + skipped[j]
    return out


def matmul_epilogue(a, b, bias, residual):
    return _matmul_epilogue(a, b, bias, residual, THREADS)


@serial
def _choose(gates, experts, logits, bias):
    """Integer keys hold each logit's order and its expert, so that one vector maximum finds both."""
    keys = np.empty(len(bias), np.int64)
    for t in range(len(logits)):
        row = logits[t]
        for e in range(len(row)):
            row[e] += bias[e]
            bits = to_bits(row[e])
            keys[e] = (bits ^ (bits >> 31) & 0x7FFFFFFF) << 8 | e
        total = float32(0)
        for c in range(CHOSEN):
            best = -(2**62)
            for e in range(len(keys)):
                best = max(best, keys[e])
            experts[t, c], keys[best & 255] = best & 255, -(2**62)
            gates[t, c] = exp(row[best & 255] - row[experts[t, 0]])
            total += gates[t, c]
        for c in range(CHOSEN):
            gates[t, c] /= total


@kernel
def router(x, weight, bias):
    gates, experts = np.empty((len(x), CHOSEN), np.float32), np.empty((len(x), CHOSEN), np.int64)
    for part in prange(PARTS):
        start, stop = share(len(x), np.int64(part), PARTS)
        _choose(gates[start:stop], experts[start:stop], np.dot(x[start:stop], weight), bias)
    return gates, experts


@serial
def _expert(out, x, up, down, tokens):
    rows = np.empty((len(tokens), x.shape[1]), np.float32)
    for i in range(len(tokens)):
        row = x[tokens[i]]
        for d in range(len(row)):
            rows[i, d] = row[d]
    hidden = np.dot(rows, up)
    flat = hidden.ravel()
    for i in range(len(flat)):
        flat[i] = silu(flat[i])
    np.dot(hidden, down, out)


@kernel
def _moe(x, up, down, tokens, gates, starts, parts):
    """Threads take equal shares of the sorted tokens, whatever their experts."""
    results, out = np.empty((len(tokens), x.shape[1]), np.float32), np.zeros_like(x)
    for part in prange(parts):
        first, last = share(len(tokens), np.int64(part), parts)
        for e in range(len(up)):
            start, stop = max(first, starts[e]), min(last, starts[e + 1])
            if start < stop:
                _expert(results[start:stop], x, up[e], down[e], tokens[start:stop])
    for i in range(len(tokens)):
        to, gate = out[tokens[i]], gates[i]
        for d in range(len(to)):
            to[d] += gate * results[i, d]
    return out


def moe(*arrays):
    return _moe(*arrays, THREADS)


@serial
def _to_slopes(logits, target):
    """Gives the loss, and leaves its gradient in place of the logits."""
    bits, picked, top, total = logits.view(np.int32), logits[target], np.int32(0), float32(0)
    # A maximum of integers vectorises. It finds the largest logit, or 0 if all are negative.
    for v in range(len(bits)):
        top = max(top, bits[v])
    peak = from_bits(top)
    for v in range(len(logits)):
        logits[v] = exp(logits[v] - peak)
        total += logits[v]
    for v in range(len(logits)):
        logits[v] *= float32(1) / total
    logits[target] -= 1
    return peak + np.log(total) - picked


@kernel
def _linear_cross_entropy(x, weight, targets, parts):
    loss, dx, dw = np.empty(len(x), np.float32), np.empty_like(x), np.empty_like(weight)
    slopes = np.empty((len(x), len(weight)), np.float32)
    dws = np.empty((parts, *weight.shape), np.float32)
    for part in prange(parts):
        start, stop = share(len(x), np.int64(part), parts)
        np.dot(x[start:stop], weight.T, slopes[start:stop])
        for i in range(start, stop):
            loss[i] = _to_slopes(slopes[i], targets[i])
        np.dot(slopes[start:stop], weight, dx[start:stop])
        np.dot(slopes[start:stop].T, x[start:stop], dws[part])
    for v in prange(len(weight)):
        dw[v] = 0
        for part in range(parts):
            for d in range(dw.shape[1]):
                dw[v, d] += dws[part, v, d]
    return loss, dx, dw


def linear_cross_entropy(x, weight, targets):
    return _linear_cross_entropy(x, weight, targets, THREADS)

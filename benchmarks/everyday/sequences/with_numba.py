import numpy as np
from numba import float32, prange

from benchmarks.everyday.numba_tools import exp, kernel, serial, silu

_CHUNK = 32


@serial
def _add(total, part):
    total, part = total.ravel(), part.ravel()
    for i in range(len(total)):
        total[i] += part[i]


@serial
def _attend_to_chunk(out, state, q, k, v):
    scores = np.dot(q, k.T)
    for i in range(len(q)):
        scores[i, i + 1 :] = 0
    np.dot(q, state, out)
    _add(out, np.dot(scores, v))
    _add(state, np.dot(k.T, v))


@kernel
def linear_attention(q, k, v):
    out = np.empty_like(v)
    for h in prange(len(q)):
        state = np.zeros((64, 64), np.float32)
        for at in range(0, q.shape[1], _CHUNK):
            chunk = slice(at, at + _CHUNK)
            _attend_to_chunk(out[h][chunk], state, q[h][chunk], k[h][chunk], v[h][chunk])
    return out


@serial
def _solve_chunk(state, k, v, beta):
    overlaps, written = np.dot(k, k.T), np.dot(k, state)
    for i in range(len(k)):
        row = written[i]
        for d in range(len(row)):
            row[d] = v[i, d] - row[d]
        for j in range(i):
            overlap, earlier = overlaps[i, j], written[j]
            for d in range(len(row)):
                row[d] -= overlap * earlier[d]
        for d in range(len(row)):
            row[d] *= beta[i]
    return written


@kernel
def delta_rule(q, k, v, beta):
    out = np.empty_like(v)
    for h in prange(len(q)):
        state = np.zeros((64, 64), np.float32)
        for at in range(0, q.shape[1], _CHUNK // 2):
            chunk = slice(at, at + _CHUNK // 2)
            written = _solve_chunk(state, k[h][chunk], v[h][chunk], beta[h][chunk])
            _attend_to_chunk(out[h][chunk], state, q[h][chunk], k[h][chunk], written)
    return out


@kernel
def causal_conv(x, weight, bias):
    out, w, zeros = np.empty_like(x), weight.T.copy(), np.zeros(len(bias), np.float32)
    for row in prange(len(x) * x.shape[1]):
        s, t = divmod(np.int64(row), x.shape[1])
        a, b = x[s, t - 3] if t >= 3 else zeros, x[s, t - 2] if t >= 2 else zeros
        c, d, to = x[s, t - 1] if t >= 1 else zeros, x[s, t], out[s, t]
        for i in range(len(bias)):
            to[i] = bias[i] + w[0, i] * a[i] + w[1, i] * b[i] + w[2, i] * c[i] + w[3, i] * d[i]
        for i in range(len(bias)):
            to[i] = silu(to[i])
    return out


@kernel
def rotary(x, cosines, sines):
    out = np.empty_like(x)
    for t in prange(len(x)):
        for h in range(x.shape[1]):
            row, to, cos, sin = x[t, h], out[t, h], cosines[t], sines[t]
            for i in range(len(cos)):
                even, odd = row[2 * i], row[2 * i + 1]
                to[2 * i], to[2 * i + 1] = even * cos[i] - odd * sin[i], even * sin[i] + odd * cos[i]
    return out


@serial
def _decode(out, q, keys, values, pages, head, length):
    """The four queries share each load."""
    scores = np.empty((4, length), np.float32)
    for t in range(length):
        k = keys[pages[t >> 4], head, t & 15]
        a = b = c = d = float32(0)
        for i in range(64):
            a, b, c, d = a + q[0, i] * k[i], b + q[1, i] * k[i], c + q[2, i] * k[i], d + q[3, i] * k[i]
        scores[0, t], scores[1, t], scores[2, t], scores[3, t] = a, b, c, d
    for g in range(4):
        row, total = scores[g], float32(0)
        peak = row.max()
        for t in range(length):
            row[t] = exp((row[t] - peak) * float32(0.125))
            total += row[t]
        for t in range(length):
            row[t] *= float32(1) / total
    acc = np.zeros(256, np.float32)
    for t in range(length):
        v = values[pages[t >> 4], head, t & 15]
        a, b, c, d = scores[0, t], scores[1, t], scores[2, t], scores[3, t]
        for i in range(len(v)):
            value = v[i]
            acc[i] += a * value
            acc[i + 64] += b * value
            acc[i + 128] += c * value
            acc[i + 192] += d * value
    out[:] = acc.reshape(4, 64)


@kernel
def paged_attention(q, keys, values, pages, lengths):
    out = np.empty_like(q)
    for job in prange(len(q) * q.shape[1]):
        head, s = divmod(np.int64(job), len(q))
        _decode(out[s, head], q[s, head], keys, values, pages[s], head, lengths[s])
    return out

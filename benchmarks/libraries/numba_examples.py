"""The examples in Numba, with the same algorithms and signatures."""

import numpy as np
from numba import float32, prange

from benchmarks.libraries.numba_kernels import helper, kernel

_CHUNK = 256
_CHANNELS = 128


@helper
def _exp(x):
    """For x <= 0. Without Intel's SVML, `math.exp` is a call for each element, which would flatter Tegula."""
    y = max(x * float32(1.442695), float32(-127))
    whole = np.rint(y)
    r = (y - whole) * float32(0.6931472)
    tail = float32(1 / 6) + r * (float32(1 / 24) + r * (float32(1 / 120) + r * float32(1 / 720)))
    scale = np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    return scale * (float32(1) + r * (float32(1) + r * (float32(0.5) + r * tail)))


@helper
def _draw(weights, total):
    target, last = np.random.random() * total, 0
    for i in range(len(weights)):
        if weights[i] > 0:
            target, last = target - weights[i], i
            if target < 0:
                break
    return last


@kernel
def top_p(logits, p, temperature):
    tokens, coldness = np.empty(len(logits), np.int64), float32(1 / temperature)
    for row in prange(len(logits)):
        x, peak = logits[row], logits[row, 0]
        for i in range(len(x)):
            peak = max(peak, x[i])
        weights, masses = np.empty(len(x), np.float32), np.empty(-(-len(x) // _CHUNK), np.float32)
        for chunk in range(len(masses)):
            xs, ws, mass = x[chunk * _CHUNK :][:_CHUNK], weights[chunk * _CHUNK :], float32(0)
            for i in range(len(xs)):
                ws[i] = _exp((xs[i] - peak) * coldness)
                mass += ws[i]
            masses[chunk] = mass
        left = total = masses.sum()
        while True:
            chunk = _draw(masses, left)
            tokens[row] = chunk * _CHUNK + _draw(weights[chunk * _CHUNK :][:_CHUNK], masses[chunk])
            floor, left = weights[tokens[row]], float32(0)
            for chunk in range(len(masses)):
                ws, mass = weights[chunk * _CHUNK :][:_CHUNK], float32(0)
                for i in range(len(ws)):
                    ws[i] = ws[i] if ws[i] > floor else float32(0)
                    mass += ws[i]
                masses[chunk] = mass
                left += mass
            if left <= p * total:
                break
    return tokens


@kernel
def selective_scan(x, delta, A, B, C, D):
    y, strips = np.empty_like(x), -(-x.shape[2] // _CHANNELS)
    for job in prange(len(x) * strips):
        batch, first = np.int64(job) // strips, np.int64(job) % strips * _CHANNELS
        last = min(first + _CHANNELS, x.shape[2])
        rates, skip = np.ascontiguousarray(A[first:last].T), D[first:last]
        states = np.zeros_like(rates)
        for t in range(x.shape[1]):
            value, step, out = x[batch, t, first:last], delta[batch, t, first:last], y[batch, t, first:last]
            for i in range(len(out)):
                out[i] = skip[i] * value[i]
            for n in range(len(rates)):
                b, c, rate, state = B[batch, t, n], C[batch, t, n], rates[n], states[n]
                for i in range(len(out)):
                    state[i] = _exp(step[i] * rate[i]) * state[i] + step[i] * value[i] * b
                    out[i] += state[i] * c
    return y


@kernel
def heat_step(new, old, rate):
    for i in prange(len(old) - 2):
        up, row, down, out = old[i], old[i + 1], old[i + 2], new[i + 1]
        for j in range(len(row) - 2):
            centre = row[j + 1]
            out[j + 1] = centre + rate * (up[j + 1] + down[j + 1] + row[j] + row[j + 2] - 4 * centre)

"""Kernels written in Triton itself, as a measure of the code that Tegula generates.

They take contiguous arrays with any count of rows, and use Triton's own approximate `exp` and division.
Each function gives a kernel, its grid and its arguments, of which the first is the result.
"""

import math

import torch
import triton
import triton.language as tl


@triton.jit
def _softmax(out, x, width, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    places = tl.program_id(0) * width + columns
    row = tl.load(x + places, columns < width, -float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    tl.store(out + places, weights / tl.sum(weights), columns < width)


def softmax(x, tile):
    out = torch.empty_like(x)
    return _softmax, (len(x),), (out, x, x.shape[1], tile[1])


@triton.jit
def _matmul_gelu(out, a, b, bias, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    band, order = tl.program_id(0) // (8 * tl.cdiv(n, N)), tl.program_id(0) % (8 * tl.cdiv(n, N))
    height = min(tl.cdiv(m, M) - band * 8, 8)
    rows = ((band * 8 + order % height) * M + tl.arange(0, M))[:, None]
    columns, terms = (order // height * N + tl.arange(0, N))[None], tl.arange(0, K)
    left, right = a + rows * k + terms[None], b + terms[:, None] * n + columns
    acc = tl.zeros((M, N), tl.float32)
    for start in range(0, k, K):
        acc = tl.dot(
            tl.load(left, (rows < m) & (terms[None] < k - start), 0),
            tl.load(right, (terms[:, None] < k - start) & (columns < n), 0),
            acc,
        )
        left, right = left + K, right + K * n
    x = acc + tl.load(bias + columns, columns < n)
    gelu = x * tl.sigmoid(x * (x * x * (1.5957691216 * 0.044715) + 1.5957691216))
    tl.store(out + rows * n + columns, gelu, (rows < m) & (columns < n))


def matmul_gelu(a, b, bias, tile):
    (m, k), n = a.shape, b.shape[1]
    out, grid = a.new_empty(m, n), (triton.cdiv(m, tile[0]) * triton.cdiv(n, tile[1]),)
    return _matmul_gelu, grid, (out, a, b, bias, m, n, k, *tile[:3])


@triton.jit
def _attention(out, q, k, v, length, scale, QUERIES: tl.constexpr, KEYS: tl.constexpr, DIM: tl.constexpr):
    first = (tl.num_programs(0) - 1 - tl.program_id(0)) * QUERIES
    rows = first + tl.arange(0, QUERIES)[:, None]
    head = tl.program_id(1) * length * DIM + tl.arange(0, DIM)[None]
    queries = tl.load(q + head + rows * DIM, rows < length, 0)
    peak, total = tl.full((QUERIES,), -float("inf"), tl.float32), tl.zeros((QUERIES,), tl.float32)
    acc = tl.zeros((QUERIES, DIM), tl.float32)
    for key in range(0, min(first + QUERIES, length), KEYS):
        seen = key + tl.arange(0, KEYS)
        keys = tl.load(k + head + seen[:, None] * DIM, seen[:, None] < length, 0)
        values = tl.load(v + head + seen[:, None] * DIM, seen[:, None] < length, 0)
        scores = tl.dot(queries, keys.T)
        if key + KEYS - 1 > first:
            scores = tl.where(seen[None] <= rows, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights, decay = tl.exp2(scores * scale - higher[:, None]), tl.exp2(peak - higher)
        peak, total = higher, total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(values.dtype), values, acc * decay[:, None])
    tl.store(out + head + rows * DIM, acc / total[:, None], rows < length)


def causal_attention(q, k, v, tile):
    out, (batch, heads, length, dim) = torch.empty_like(q), q.shape
    grid, scale = (triton.cdiv(length, tile[0]), batch * heads), math.log2(math.e) / dim**0.5
    return _attention, grid, (out, q, k, v, length, scale, *tile[:3])

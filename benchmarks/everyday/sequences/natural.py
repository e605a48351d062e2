import numpy as np

import tegula as tg


@tg.jit
def linear_attention_kernel(out, queries, keys, values, C: tg.ConstExpr, D: tg.ConstExpr):
    head, state = tg.block_idx(), tg.zeros([D, D])
    is_causal = tg.arange(C)[:, None] >= tg.arange(C)
    for at in range(0, out.shape[1], C):
        q, k, v = [tg.load(x, [C, D], offsets=[head, at, 0], pad_value=0) for x in (queries, keys, values)]
        scores = tg.where(is_causal, q @ k.transpose(), 0)
        tg.store(q @ state + scores @ v, out, offsets=[head, at, 0])
        state += k.transpose() @ v


def linear_attention(q, k, v, chunk=64):
    out = np.empty_like(v)
    linear_attention_kernel[len(q)](out, q, k, v, chunk, q.shape[2])
    return out


@tg.jit
def invert_by_masks(a):
    """The inverse of 1 - a, for a strictly lower triangle."""
    rows = tg.arange(a.shape[0])[:, None]
    for i in range(1, a.shape[0]):
        row = tg.where(rows == i, a, 0).sum(0)
        a = tg.where(rows == i, row + (row[:, None] * a).sum(0), a)
    return a + (rows == tg.arange(a.shape[0]))


@tg.jit
def delta_rule_kernel(out, queries, keys, values, betas, C: tg.ConstExpr, invert: tg.ConstExpr):
    head, state = tg.block_idx(), tg.zeros([64, 64])
    rows, columns = tg.arange(C)[:, None], tg.arange(C)
    for at in range(0, out.shape[1], C):
        q, k, v = [tg.load(x, [C, 64], offsets=[head, at, 0], pad_value=0) for x in (queries, keys, values)]
        beta = tg.load(betas, [C], offsets=[head, at], pad_value=0)[:, None]
        inverse = invert(tg.where(rows > columns, -(k * beta) @ k.transpose(), 0))
        written = inverse @ (beta * (v - k @ state))
        scores = tg.where(rows >= columns, q @ k.transpose(), 0)
        tg.store(q @ state + scores @ written, out, offsets=[head, at, 0])
        state += k.transpose() @ written


def delta_rule(q, k, v, beta, chunk=64, invert=invert_by_masks):
    out = np.empty_like(v)
    delta_rule_kernel[len(q)](out, q, k, v, beta, chunk, invert)
    return out


@tg.jit
def causal_conv_kernel(out, x, weight, bias, T: tg.ConstExpr, C: tg.ConstExpr):
    channel, time, batch = tg.block_idx(0) * C, tg.block_idx(1) * T, tg.block_idx(2)
    w = tg.load(weight, [C, 4], offsets=[channel, 0])
    y = tg.load(bias, [C], offsets=[channel])
    for k in tg.static_range(4):
        y = y + w[:, k] * tg.load(x, [T, C], offsets=[batch, time + k - 3, channel], pad_value=0)
    tg.store(y * tg.sigmoid(y), out, offsets=[batch, time, channel])


def causal_conv(x, weight, bias, steps=64, channels=64):
    out = np.empty_like(x)
    grid = tg.ceildiv(x.shape[2], channels), tg.ceildiv(x.shape[1], steps), len(x)
    causal_conv_kernel[grid](out, x, weight, bias, steps, channels)
    return out


@tg.jit
def rotary_kernel(out, x, cosines, sines, HEADS: tg.ConstExpr, D: tg.ConstExpr):
    token = tg.block_idx()
    t = tg.load(x, [HEADS, D], offsets=[token, 0, 0])
    cos, sin = tg.load(cosines, [D // 2], offsets=[token, 0]), tg.load(sines, [D // 2], offsets=[token, 0])
    even, odd = t[:, 0::2], t[:, 1::2]
    tg.store(tg.interleave(even * cos - odd * sin, even * sin + odd * cos), out, offsets=[token, 0, 0])


def rotary(x, cosines, sines, kernel=rotary_kernel):
    out = np.empty_like(x)
    kernel[len(x)](out, x, cosines, sines, *x.shape[1:])
    return out


@tg.jit
def paged_attention_kernel(out, queries, keys, values, pages, lengths, G: tg.ConstExpr, D: tg.ConstExpr):
    head, sequence = tg.block_idx(0), tg.block_idx(1)
    q = tg.load(queries, [G, D], offsets=[sequence, head, 0, 0]) * D**-0.5
    peak, total, acc = tg.full([G, 1], -np.inf, dtype=tg.float32), tg.zeros([G, 1]), tg.zeros([G, D])
    for i in range(tg.ceildiv(lengths[sequence], 16)):
        at = [pages[sequence, i], head, 0, 0]
        scores = q @ tg.load(keys, [16, D], offsets=at).transpose()
        scores = tg.where(i * 16 + tg.arange(16) < lengths[sequence], scores, -np.inf)
        new_peak = tg.maximum(peak, scores.max(1, keepdims=True))
        weights, decay = tg.exp(scores - new_peak), tg.exp(peak - new_peak)
        total = total * decay + weights.sum(1, keepdims=True)
        acc = acc * decay + weights @ tg.load(values, [16, D], offsets=at)
        peak = new_peak
    tg.store(acc / total, out, offsets=[sequence, head, 0, 0])


def paged_attention(q, keys, values, pages, lengths, kernel=paged_attention_kernel):
    out = np.empty_like(q)
    kernel[q.shape[1], len(q)](out, q, keys, values, pages, lengths, *q.shape[2:])
    return out

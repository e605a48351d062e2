"""Smaller chunks, rows picked by index in place of masks, and wide tiles."""

from functools import partial

import tegula as tg

from . import natural


@tg.jit
def _invert_by_rows(a):
    for i in range(1, a.shape[0]):
        a = a.at[i].set(a[i] + (a[i][:, None] * a).sum(0))
    return a + (tg.arange(a.shape[0])[:, None] == tg.arange(a.shape[0]))


@tg.jit
def _rotary_kernel(out, x, cosines, sines, HEADS: tg.ConstExpr, D: tg.ConstExpr):
    token = tg.block_idx()
    cos, sin = [tg.load(each, [D // 2], offsets=[token, 0], pad_value=0) for each in (cosines, sines)]
    cos, sin = tg.interleave(cos, cos), tg.interleave(-sin, sin)
    t = tg.load(x, [HEADS, D], offsets=[token, 0, 0], pad_value=0)
    pairs = tg.load(tg.tensor(x, [x.size]), [HEADS * D + 2], offsets=[token * HEADS * D - 1], pad_value=0)
    swapped = tg.where(tg.arange(D) & 1 == 0, pairs[2:].reshape(HEADS, D), pairs[:-2].reshape(HEADS, D))
    tg.store(t * cos + swapped * sin, out, offsets=[token, 0, 0])


@tg.jit
def _paged_attention_kernel(out, queries, keys, values, pages, lengths, G: tg.ConstExpr, D: tg.ConstExpr):
    """Two passes, with no transposes and one softmax over at most 64 pages."""
    head, s = tg.block_idx(0), tg.block_idx(1)
    q = tg.load(queries, [G, D], offsets=[s, head, 0, 0], pad_value=0) * D**-0.5
    scores, count, acc = tg.zeros([64, G, 16]), tg.ceildiv(lengths[s], 16), tg.zeros([G, D])
    for i in range(count):
        k = tg.load(keys, [16, D], offsets=[pages[s, i], head, 0, 0], pad_value=0)
        scores = scores.at[i].set((q[:, None] * k).sum(2))
    scores = tg.where(tg.arange(1024).reshape(64, 1, 16) < lengths[s], scores, -1e30)
    weights = tg.exp(scores - scores.max(0).max(1, keepdims=True))
    for i in range(count):
        acc += weights[i] @ tg.load(values, [16, D], offsets=[pages[s, i], head, 0, 0], pad_value=0)
    tg.store(acc / weights.sum(0).sum(1, keepdims=True), out, offsets=[s, head, 0, 0])


linear_attention = {f"chunks of {size}": partial(natural.linear_attention, chunk=size) for size in (16, 32)}
delta_rule = {
    f"t[i], chunks of {size}": partial(natural.delta_rule, chunk=size, invert=_invert_by_rows)
    for size in (16, 32, 64)
}
causal_conv = {
    f"{t}x{c}": partial(natural.causal_conv, steps=t, channels=c) for t, c in ((16, 600), (64, 600))
}
rotary = {"shifted loads": partial(natural.rotary, kernel=_rotary_kernel)}
paged_attention = {"two passes": partial(natural.paged_attention, kernel=_paged_attention_kernel)}

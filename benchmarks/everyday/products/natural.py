import numpy as np

import tegula as tg

from .problems import CHOSEN


@tg.jit
def matmul_epilogue_kernel(out, a, b, bias, residual, M: tg.ConstExpr, N: tg.ConstExpr, K: tg.ConstExpr):
    i, j = tg.block_idx(0), tg.block_idx(1)
    acc = tg.zeros([M, N])
    for k in range(tg.ceildiv(a.shape[1], K)):
        acc += tg.load(a, [M, K], tile_id=[i, k]) @ tg.load(b, [K, N], tile_id=[k, j])
    acc += tg.load(bias, [N], tile_id=[j])
    tg.store(acc * tg.sigmoid(acc) + tg.load(residual, [M, N], tile_id=[i, j]), out, tile_id=[i, j])


def matmul_epilogue(a, b, bias, residual, tile=(64, 64, 32)):
    out = np.empty_like(residual)
    grid = tg.ceildiv(out.shape[0], tile[0]), tg.ceildiv(out.shape[1], tile[1])
    matmul_epilogue_kernel[grid](out, a, b, bias, residual, *tile)
    return out


@tg.jit
def router_kernel(gates, experts, x, weight, bias, M: tg.ConstExpr, K: tg.ConstExpr):
    i, logits = tg.block_idx(), tg.zeros([M, 64])
    for k in range(tg.ceildiv(x.shape[1], K)):
        logits += tg.load(x, [M, K], tile_id=[i, k]) @ tg.load(weight, [K, 64], tile_id=[k, 0])
    best, which = (logits + tg.load(bias, [64], offsets=[0])).topk(CHOSEN)
    tg.store(best.softmax(), gates, tile_id=[i, 0])
    tg.store(which, experts, tile_id=[i, 0])


def router(x, weight, bias, kernel=router_kernel, tile=(64, 32)):
    gates, experts = np.empty((len(x), CHOSEN), np.float32), np.empty((len(x), CHOSEN), np.int64)
    kernel[tg.ceildiv(len(x), tile[0])](gates, experts, x, weight, bias, *tile)
    return gates, experts


@tg.jit
def moe_kernel(out, x, up, down, tokens, gates, starts, M: tg.ConstExpr, F: tg.ConstExpr, D: tg.ConstExpr):
    expert = tg.block_idx(1)
    at, stop = starts[expert] + tg.block_idx(0) * M, starts[expert + 1]
    if at >= stop:
        return
    where = [tg.load(tokens[:stop], [M], offsets=[at])[:, None], tg.arange(D)]
    rows, acc = tg.gather(x, where), tg.zeros([M, D])
    for f in range(0, up.shape[2], F):
        hidden = rows @ tg.load(up, [D, F], offsets=[expert, 0, f])
        acc += (hidden * tg.sigmoid(hidden)) @ tg.load(down, [F, D], offsets=[expert, f, 0])
    tg.scatter_add(acc * tg.load(gates[:stop], [M], offsets=[at])[:, None], out, where)


def moe(x, up, down, tokens, gates, starts, tile=(32, 64)):
    out = np.zeros_like(x)
    moe_kernel[tg.ceildiv(len(x), tile[0]), len(up)](
        out, x, up, down, tokens, gates, starts, *tile, x.shape[1]
    )
    return out


@tg.jit
def linear_cross_entropy_kernel(
    loss, dx, dw, inputs, weight, targets, M: tg.ConstExpr, V: tg.ConstExpr, D: tg.ConstExpr
):
    i = tg.block_idx()
    x, target = tg.load(inputs, [M, D], tile_id=[i, 0]), tg.load(targets, [M], tile_id=[i])[:, None]
    peak, total, picked = tg.full([M], -np.inf, dtype=tg.float32), tg.zeros([M]), tg.zeros([M])
    for v in range(0, weight.shape[0], V):
        logits = x @ tg.load(weight, [V, D], offsets=[v, 0]).transpose()
        new_peak = tg.maximum(peak, logits.max(1))
        total = total * tg.exp(peak - new_peak) + tg.exp(logits - new_peak[:, None]).sum(1)
        picked += tg.where(v + tg.arange(V) == target, logits, 0).sum(1)
        peak = new_peak
    normaliser, acc = peak + tg.log(total), tg.zeros([M, D])
    tg.store(normaliser - picked, loss, tile_id=[i])
    for v in range(0, weight.shape[0], V):
        w = tg.load(weight, [V, D], offsets=[v, 0])
        slope = tg.exp(x @ w.transpose() - normaliser[:, None]) - (v + tg.arange(V) == target)
        acc += slope @ w
        tg.atomic_add(slope.transpose() @ x, dw, offsets=[v, 0])
    tg.store(acc, dx, tile_id=[i, 0])


def linear_cross_entropy(x, weight, targets, tile=(32, 64)):
    outputs = np.empty(len(x), np.float32), np.empty_like(x), np.zeros_like(weight)
    linear_cross_entropy_kernel[tg.ceildiv(len(x), tile[0])](*outputs, x, weight, targets, *tile, x.shape[1])
    return outputs

import numpy as np

import tegula as tg

from .problems import FP4, MIDPOINTS


@tg.jit
def w8a8_kernel(out, x, weight, x_scales, weight_scales, M: tg.ConstExpr, N: tg.ConstExpr, K: tg.ConstExpr):
    i, j = tg.block_idx(0), tg.block_idx(1)
    acc = tg.zeros([M, N], dtype=tg.int32)
    for k in range(tg.ceildiv(x.shape[1], K)):
        acc += tg.load(x, [M, K], tile_id=[i, k]) @ tg.load(weight, [N, K], tile_id=[j, k]).transpose()
    scales = tg.load(x_scales, [M], tile_id=[i])[:, None] * tg.load(weight_scales, [N], tile_id=[j])
    tg.store(acc.to(tg.float32) * scales, out, tile_id=[i, j])


def w8a8(x, weight, x_scales, weight_scales, tile=(64, 64, 64)):
    out = np.empty((len(x), len(weight)), np.float32)
    grid = tg.ceildiv(len(x), tile[0]), tg.ceildiv(len(weight), tile[1])
    w8a8_kernel[grid](out, x, weight, x_scales, weight_scales, *tile)
    return out


@tg.jit
def mxfp4_quantize_kernel(packed, exponents, x, M: tg.ConstExpr, G: tg.ConstExpr):
    tile = [tg.block_idx(1), tg.block_idx(0)]
    groups = tg.load(x, [M, G * 32], tile_id=tile, pad_value=0).reshape(M, G, 32)
    exponent = tg.maximum((abs(groups).max(2).bitcast(tg.int32) >> 23) - 2, 0)
    scaled = abs(groups) * tg.exp2((127 - exponent).to(tg.float32))[:, :, None]
    codes = sum([(scaled > midpoint).to(tg.uint8) for midpoint in MIDPOINTS])
    codes = tg.where(groups < 0, codes | 8, codes).reshape(M, G * 32)
    tg.store(codes[:, 0::2] | (codes[:, 1::2] << 4), packed, tile_id=tile)
    tg.store(exponent, exponents, tile_id=tile)


def mxfp4_quantize(x, kernel=mxfp4_quantize_kernel, rows=32, groups=4):
    packed, exponents = (np.empty((len(x), x.shape[1] // each), np.uint8) for each in (2, 32))
    kernel[tg.ceildiv(exponents.shape[1], groups), tg.ceildiv(len(x), rows)](
        packed, exponents, x, rows, groups
    )
    return packed, exponents


@tg.jit
def mxfp4_matmul_kernel(out, x, packed, exponents, M: tg.ConstExpr, N: tg.ConstExpr, K: tg.ConstExpr):
    i, j = tg.block_idx(0), tg.block_idx(1)
    table, acc = tg.array(FP4, dtype=tg.float32), tg.zeros([M, N])
    for k in range(tg.ceildiv(x.shape[1], K)):
        pairs = tg.load(packed, [N, K // 2], tile_id=[j, k])
        scales = tg.exp2(tg.load(exponents, [N, K // 32], tile_id=[j, k]).to(tg.float32) - 127)
        weight = table[tg.interleave(pairs & 15, pairs >> 4)].reshape(N, K // 32, 32) * scales[:, :, None]
        acc += tg.load(x, [M, K], tile_id=[i, k]) @ weight.reshape(N, K).transpose()
    tg.store(acc, out, tile_id=[i, j])


def mxfp4_matmul(x, packed, exponents, kernel=mxfp4_matmul_kernel, tile=(16, 64, 64)):
    out = np.empty((len(x), len(packed)), np.float32)
    kernel[tg.ceildiv(len(x), tile[0]), tg.ceildiv(len(packed), tile[1])](out, x, packed, exponents, *tile)
    return out

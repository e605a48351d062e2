"""Larger tiles, bit tricks in place of tables and `exp2`, and no interleaving."""

from functools import partial

import numpy as np

import tegula as tg

from . import natural
from .problems import MIDPOINTS


@tg.jit
def _quantize_kernel(packed, exponents, x, M: tg.ConstExpr, G: tg.ConstExpr):
    tile = [tg.block_idx(1), tg.block_idx(0)]
    bits = tg.load(x, [M, G * 32], tile_id=tile, pad_value=0).reshape(M, G, 32).bitcast(tg.int32)
    exponent = tg.maximum(((bits & 0x7FFFFFFF).max(2) >> 23) - 2, 0)
    scaled = abs(bits.bitcast(tg.float32)) * ((254 - exponent) << 23).bitcast(tg.float32)[:, :, None]
    codes = sum([(scaled > midpoint).to(tg.int32) for midpoint in MIDPOINTS]) | (bits >> 28) & 8
    codes = codes.reshape(M, G * 32)
    tg.store(codes[:, 0::2] | (codes[:, 1::2] << 4), packed, tile_id=tile)
    tg.store(exponent, exponents, tile_id=tile)


@tg.jit
def _decode(codes):
    size = codes & 7
    bits = tg.where(size < 2, size * (126 << 23), (size + 252) << 22)
    return (bits | (codes & 8) << 28).bitcast(tg.float32)


@tg.jit
def _matmul_kernel(out, x, packed, exponents, M: tg.ConstExpr, N: tg.ConstExpr, K: tg.ConstExpr):
    """The weights are on the left, and even and odd columns each have a product."""
    i, j, acc = tg.block_idx(0), tg.block_idx(1), tg.zeros([N, M])
    for k in range(tg.ceildiv(packed.shape[1], K // 2)):
        pairs = tg.load(packed, [N, K // 2], tile_id=[j, k], pad_value=0).to(tg.int32).reshape(N, K // 32, 16)
        scales = tg.load(exponents, [N, K // 32], tile_id=[j, k], pad_value=0).to(tg.int32) << 23
        for half in tg.static_range(2):
            weight = (_decode(pairs >> 4 * half) * scales.bitcast(tg.float32)[:, :, None]).reshape(N, K // 2)
            acc += weight @ tg.load(x[half], [K // 2, M], tile_id=[k, i], pad_value=0)
    tg.store(acc.transpose(), out, tile_id=[i, j])


def _split_matmul(tile, x, packed, exponents):
    out, halves = np.empty((len(x), len(packed)), np.float32), x.reshape(len(x), -1, 2).T.copy()
    _matmul_kernel[tg.ceildiv(len(x), tile[0]), tg.ceildiv(len(packed), tile[1])](
        out, halves, packed, exponents, *tile
    )
    return out


w8a8 = {
    "x".join(map(str, tile)): partial(natural.w8a8, tile=tile) for tile in ((256, 128, 1024), (128, 256, 256))
}
mxfp4_quantize = {
    "whole rows": partial(natural.mxfp4_quantize, rows=1, groups=90),
    "bits, whole rows": partial(natural.mxfp4_quantize, kernel=_quantize_kernel, rows=1, groups=90),
}
mxfp4_matmul = {
    "bits, split columns": partial(_split_matmul, (16, 48, 320)),
    "16x128x320": partial(natural.mxfp4_matmul, tile=(16, 128, 320)),
}

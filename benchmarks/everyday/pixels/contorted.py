"""Flat arrays, narrow integers, padded gathers and private sums."""

from functools import partial

import numpy as np

import tegula as tg

from . import natural
from .weights import yuv_weights

_PIXELS = 512
_WEIGHTS = yuv_weights(_PIXELS)


@tg.jit
def _yuv_kernel(out, pixels, N: tg.ConstExpr):
    t = tg.load(pixels, [3 * N], tile_id=[tg.block_idx()], pad_value=0).to(tg.uint16)
    r, g, b = t[0::3], t[1::3], t[2::3]
    yuv = (
        66 * r + 129 * g + 25 * b + 4224,
        112 * b - 38 * r - 74 * g + 32896,
        112 * r - 94 * g - 18 * b + 32896,
    )
    tg.store(
        tg.stack([(each >> 8).to(tg.uint8) for each in yuv], axis=1).reshape(-1),
        out,
        tile_id=[tg.block_idx()],
    )


@tg.jit
def _yuv_by_shifts_kernel(out, pixels, weights, N: tg.ConstExpr):
    """Each output byte weighs its five neighbours, with weights that repeat every three."""
    at, w = tg.block_idx() * 3 * N, tg.load(weights, [6, 3 * N], offsets=[0, 0], pad_value=0)
    taps = [tg.load(pixels, [3 * N], offsets=[at + k - 2], pad_value=0) * w[k] for k in range(5)]
    tg.store((sum(taps) + w[5]) >> 8, out, offsets=[at])


def _over_bytes(kernel, image, *tables):
    out = np.empty_like(image)
    kernel[tg.ceildiv(image.size, 3 * _PIXELS)](out.reshape(-1), image.reshape(-1), *tables, _PIXELS)
    return out


@tg.jit
def _warp_kernel(out, flat, m, H: tg.ConstExpr, W: tg.ConstExpr):
    y, x = tg.block_idx(1) * H + tg.arange(H)[:, None], tg.block_idx(0) * W + tg.arange(W)
    y, x, (height, width) = y.to(tg.int32).to(tg.float32), x.to(tg.int32).to(tg.float32), out.shape
    u = tg.clamp(m[0, 0] * x + m[0, 1] * y + m[0, 2], 0, width - 1)
    v = tg.clamp(m[1, 0] * x + m[1, 1] * y + m[1, 2], 0, height - 1)
    left, top = tg.minimum(u.to(tg.int32), width - 2), tg.minimum(v.to(tg.int32), height - 2)
    rows = [tg.gather(flat, [(top + k) * width + left], pad_value=0).to(tg.int32) for k in (0, 1)]
    a, b, c, d = [each.to(tg.float32) for pair in rows for each in (pair & 255, pair >> 8)]
    a, c = a + (b - a) * (u - left), c + (d - c) * (u - left)
    tg.store((a + (c - a) * (v - top) + 0.5).to(tg.uint8), out, tile_id=[tg.block_idx(1), tg.block_idx(0)])


def _warp_by_pairs(image, matrix):
    out, pairs = np.empty_like(image), np.ndarray(image.size - 1, np.uint16, image, strides=[1])
    _warp_kernel[natural.tiles_of(image, 4, 256)](out, pairs, matrix, 4, 256)
    return out


@tg.jit
def _lookup_kernel(out, pixels, curves, N: tg.ConstExpr):
    values = tg.load(pixels, [3 * N], tile_id=[tg.block_idx()]).to(tg.int32)
    channels = tg.broadcast_to(tg.arange(3).to(tg.int32), [N, 3]).reshape(-1)
    tg.store(tg.gather(curves, [3 * values + channels], pad_value=0), out, tile_id=[tg.block_idx()])


@tg.jit
def _scalar_lookup_kernel(out, pixels, curves, N: tg.ConstExpr):
    for at in range(tg.block_idx() * 3 * N, min((tg.block_idx() + 1) * 3 * N, pixels.shape[0]), 3):
        for c in tg.static_range(3):
            out[at + c] = curves[pixels[at + c], c]


@tg.jit
def _histogram_kernel(counts, a, b, N: tg.ConstExpr):
    part = tg.block_idx()
    for i in range(part, tg.ceildiv(a.shape[0], N), tg.block_num(0)):
        bins = (tg.load(a, [N], tile_id=[i]) >> 2).to(tg.int32) * 64 + (tg.load(b, [N], tile_id=[i]) >> 2)
        for k in range(min(N, a.shape[0] - i * N)):
            counts[part, bins[k]] += 1


def _private_histogram(a, b):
    counts = np.zeros((8, 4096), np.int32)
    _histogram_kernel[8](counts, a.reshape(-1), b.reshape(-1), 2048)
    return counts.sum(0, np.int32).reshape(64, 64)


yuv = {
    "flat uint16": partial(_over_bytes, _yuv_kernel),
    "shifted loads": lambda image: _over_bytes(_yuv_by_shifts_kernel, image, _WEIGHTS),
}
warp = {"pairs of bytes": _warp_by_pairs, "4x256": partial(natural.warp, rows=4, columns=256)}
lookup = {
    "flat int32 table": lambda image, curves: _over_bytes(
        _lookup_kernel, image, curves.astype(np.int32).ravel()
    ),
    "scalar loop": partial(_over_bytes, _scalar_lookup_kernel),
}
histogram = {"private sums": _private_histogram}

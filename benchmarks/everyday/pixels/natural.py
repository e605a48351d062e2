import numpy as np

import tegula as tg


def tiles_of(image, rows, columns):
    return tg.ceildiv(image.shape[1], columns), tg.ceildiv(image.shape[0], rows)


@tg.jit
def yuv_kernel(out, image, H: tg.ConstExpr, W: tg.ConstExpr):
    tile = [tg.block_idx(1), tg.block_idx(0), 0]
    rgb = tg.load(image, [H, W, 3], tile_id=tile).to(tg.int32)
    r, g, b = rgb[:, :, 0], rgb[:, :, 1], rgb[:, :, 2]
    y = ((66 * r + 129 * g + 25 * b + 128) >> 8) + 16
    u = ((-38 * r - 74 * g + 112 * b + 128) >> 8) + 128
    v = ((112 * r - 94 * g - 18 * b + 128) >> 8) + 128
    tg.store(tg.stack([y, u, v], axis=2), out, tile_id=tile)


def yuv(image, rows=16, columns=128):
    out = np.empty_like(image)
    yuv_kernel[tiles_of(image, rows, columns)](out, image, rows, columns)
    return out


@tg.jit
def warp_kernel(out, image, m, H: tg.ConstExpr, W: tg.ConstExpr):
    y, x = tg.block_idx(1) * H + tg.arange(H)[:, None], tg.block_idx(0) * W + tg.arange(W)
    y, x, (height, width) = y.to(tg.float32), x.to(tg.float32), image.shape
    u = tg.clamp(m[0, 0] * x + m[0, 1] * y + m[0, 2], 0, width - 1)
    v = tg.clamp(m[1, 0] * x + m[1, 1] * y + m[1, 2], 0, height - 1)
    x0, y0 = u.to(tg.int32), v.to(tg.int32)
    x1, y1 = tg.minimum(x0 + 1, width - 1), tg.minimum(y0 + 1, height - 1)
    fx, fy = u - x0, v - y0
    upper = tg.gather(image, [y0, x0]) * (1 - fx) + tg.gather(image, [y0, x1]) * fx
    lower = tg.gather(image, [y1, x0]) * (1 - fx) + tg.gather(image, [y1, x1]) * fx
    value = upper * (1 - fy) + lower * fy
    tg.store((value + 0.5).to(tg.uint8), out, tile_id=[tg.block_idx(1), tg.block_idx(0)])


def warp(image, matrix, rows=32, columns=64):
    out = np.empty_like(image)
    warp_kernel[tiles_of(image, rows, columns)](out, image, matrix, rows, columns)
    return out


@tg.jit
def lookup_kernel(out, image, curves, H: tg.ConstExpr, W: tg.ConstExpr):
    tile = [tg.block_idx(1), tg.block_idx(0), 0]
    tg.store(tg.gather(curves, [tg.load(image, [H, W, 3], tile_id=tile), tg.arange(3)]), out, tile_id=tile)


def lookup(image, curves, rows=16, columns=128):
    out = np.empty_like(image)
    lookup_kernel[tiles_of(image, rows, columns)](out, image, curves, rows, columns)
    return out


@tg.jit
def histogram_kernel(counts, a, b, H: tg.ConstExpr, W: tg.ConstExpr):
    tile = [tg.block_idx(1), tg.block_idx(0)]
    tg.scatter_add(1, counts, [tg.load(a, [H, W], tile_id=tile) // 4, tg.load(b, [H, W], tile_id=tile) // 4])


def histogram(a, b):
    counts = np.zeros((64, 64), np.int32)
    histogram_kernel[tiles_of(a, 32, 128)](counts, a, b, 32, 128)
    return counts

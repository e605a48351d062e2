"""Max pooling: a reduction over the taps of a windowed view."""

import math

import numpy as np

import tegula as tg


@tg.jit
def max_pool_kernel(out, x, size, stride, padding, TILE: tg.ConstExpr):
    windows = x.pad([0, padding, padding, 0]).windows(2, size, stride).windows(1, size, stride)
    # From (image, row, tap row, column, tap column, channel) to (tap, pixel, channel).
    taps = windows.merge(2, 4).merge(0, 1, 3).permute(1, 0, 2)
    place = [tg.block_idx(0), tg.block_idx(1)]
    peak = tg.full(TILE, -math.inf, x.dtype)
    for tap in range(len(taps)):
        peak = tg.maximum(peak, tg.load(taps, TILE, tile_id=[tap, *place], pad_value=-math.inf))
    tg.store(peak, out.merge(0, 1, 2), tile_id=place)


def max_pool(x, size, stride, padding=0):
    """`x` holds floats, and is (images, height, width, channels)."""
    rows, columns = ((extent + 2 * padding - size) // stride + 1 for extent in x.shape[1:3])
    out = np.empty((len(x), rows, columns, x.shape[3]), x.dtype)
    tile = 32, 64
    grid = tg.ceildiv(len(x) * rows * columns, tile[0]), tg.ceildiv(x.shape[3], tile[1])
    max_pool_kernel[grid](out, x, size, stride, padding, tile)
    return out


if __name__ == "__main__":
    print(max_pool(-np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1), 3, 2, 1)[0, :, :, 0])

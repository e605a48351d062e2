"""Colour, geometry and statistics of images."""

import numpy as np

from benchmarks.everyday.checks import within_one
from benchmarks.everyday.inputs import photo

CHECKS = {"warp": within_one}


def yuv(random, shrink=1):
    """RGB bytes to interleaved YUV bytes, in BT.601's fixed point."""
    image = photo(random, 1201 // shrink, 1603 // shrink, 3)
    weights = np.array([[66, 129, 25], [-38, -74, 112], [112, -94, -18]], np.int32)
    return [image], (((image @ weights.T + 128) >> 8) + np.int32([16, 128, 128])).astype(np.uint8)


def warp(random, shrink=1):
    """A bilinear affine warp of grey bytes, with clamped borders."""
    image = photo(random, 1013 // shrink, 1531 // shrink)
    matrix = np.float32([[0.93, -0.21, 120.3 / shrink], [0.21, 0.93, -90.7 / shrink]])
    (height, width), (y, x) = image.shape, np.indices(image.shape)
    u, v = (np.clip(a * x + b * y + c, 0, n - 1) for (a, b, c), n in zip(matrix, (width, height)))
    x, y, padded = u.astype(int), v.astype(int), np.pad(image, (0, 1), "edge")
    upper, lower = (padded[row, x] * (1 - (u - x)) + padded[row, x + 1] * (u - x) for row in (y, y + 1))
    return [image, matrix], (upper + (lower - upper) * (v - y) + 0.5).astype(np.uint8)


def lookup(random, shrink=1):
    """A tone curve for each channel of RGB bytes."""
    image = photo(random, 1013 // shrink, 1531 // shrink, 3)
    curves = (255 * np.linspace(0, 1, 256)[:, None] ** [0.45, 0.5, 0.6]).astype(np.uint8)
    return [image, curves], curves[image, np.arange(3)]


def histogram(random, shrink=1):
    """The joint histogram of two grey images, in 64x64 bins."""
    a, b = (photo(random, 1213 // shrink, 1777 // shrink) for _ in range(2))
    return [a, b], np.bincount((a // 4 * np.int64(64) + b // 4).ravel(), minlength=4096).reshape(64, 64)

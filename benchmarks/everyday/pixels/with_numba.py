import numpy as np
from numba import float32, int32, prange, uint32, uint64

from benchmarks.everyday.numba_tools import PARTS, kernel, share

from .weights import yuv_weights


@kernel
def _yuv(image, weights):
    """Each byte weighs its five neighbours, which is faster than separating the channels."""
    out, n = np.empty_like(image), image.shape[1] * 3
    for part in prange(PARTS):
        p = np.zeros(n + 4, np.uint8)
        a, b, c, d, e, bias = weights[0], weights[1], weights[2], weights[3], weights[4], weights[5]
        for y in range(*share(len(image), np.int64(part), PARTS)):
            row, to = image[y].ravel(), out[y].ravel()
            for x in range(n):
                p[x + 2] = row[x]
            for x in range(n):
                total = a[x] * p[x] + b[x] * p[x + 1] + c[x] * p[x + 2] + d[x] * p[x + 3] + e[x] * p[x + 4]
                to[x] = np.uint16(total + bias[x]) >> 8
    return out


def yuv(image):
    return _yuv(image, yuv_weights(image.shape[1]))


@kernel
def warp(image, m):
    """Only the middle loop, which fetches pairs of pixels, is scalar."""
    out, flat, (height, width) = np.empty_like(image), image.ravel(), image.shape
    for part in prange(PARTS):
        fx, fy, places = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.uint32)
        upper, lower, below = np.empty(width, np.uint16), np.empty(width, np.uint16), flat[width:]
        for y in range(*share(height, np.int64(part), PARTS)):
            u0, v0, du, dv = m[0, 1] * float32(y) + m[0, 2], m[1, 1] * float32(y) + m[1, 2], m[0, 0], m[1, 0]
            for x in range(width):
                u = min(max(du * float32(int32(x)) + u0, float32(0)), float32(width - 1))
                v = min(max(dv * float32(int32(x)) + v0, float32(0)), float32(height - 1))
                left, top = min(int32(u), int32(width - 2)), min(int32(v), int32(height - 2))
                fx[x], fy[x], places[x] = u - float32(left), v - float32(top), top * width + left
            for x in range(width):
                at = uint64(places[x])
                upper[x] = flat[at] | flat[at + uint64(1)] << 8
                lower[x] = below[at] | below[at + uint64(1)] << 8
            to = out[y]
            for x in range(width):
                a, b = float32(upper[x] & 255), float32(upper[x] >> 8)
                c, d = float32(lower[x] & 255), float32(lower[x] >> 8)
                a, c = a + (b - a) * fx[x], c + (d - c) * fx[x]
                to[x] = int32(a + (c - a) * fy[x] + float32(0.5))
    return out


@kernel
def lookup(image, curves):
    out, planes = np.empty_like(image), curves.T.copy()
    for y in prange(len(image)):
        row, to, red, green, blue = image[y].ravel(), out[y].ravel(), planes[0], planes[1], planes[2]
        for x in range(image.shape[1]):
            r, g, b = red[row[3 * x]], green[row[3 * x + 1]], blue[row[3 * x + 2]]
            to[3 * x], to[3 * x + 1], to[3 * x + 2] = r, g, b
    return out


@kernel
def _partial_histograms(a, b):
    counts = np.empty((PARTS, 4096), np.int32)
    for part in prange(PARTS):
        mine, bins = counts[part], np.empty(a.shape[1], np.uint16)
        mine[:] = 0
        for y in range(*share(len(a), np.int64(part), PARTS)):
            p, q = a[y], b[y]
            for x in range(len(bins)):
                bins[x] = (p[x] >> 2) * 64 + (q[x] >> 2)
            for x in range(len(bins)):
                mine[uint32(bins[x])] += 1
    return counts


def histogram(a, b):
    return _partial_histograms(a, b).sum(0, np.int32).reshape(64, 64)

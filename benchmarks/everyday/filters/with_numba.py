import numpy as np
from numba import float32, int32, prange, uint8, uint16, uint32

from benchmarks.everyday.numba_tools import PARTS, helper, kernel, share

from .problems import TAPS


@helper
def _row(image, y):
    return image[min(max(y, 0), len(image) - 1)]


@helper
def _repeat_ends(line, reach, channels):
    margin = reach * channels
    for x in range(margin):
        line[x] = line[margin + x % channels]
        line[len(line) - margin + x] = line[len(line) - margin - channels + x % channels]


@kernel
def gaussian(image):
    height, n = len(image), image.shape[1] * 3
    rows, out = image.reshape(height, n), np.empty((height, n), np.uint8)
    t0, t1, t2, t3 = float32(TAPS[0]), float32(TAPS[1]), float32(TAPS[2]), float32(TAPS[3])
    for part in prange(PARTS):
        line = np.empty(n + 18, np.float32)
        for y in range(*share(height, np.int64(part), PARTS)):
            a, b, c, d = _row(rows, y - 3), _row(rows, y - 2), _row(rows, y - 1), rows[y]
            e, f, g, to = _row(rows, y + 1), _row(rows, y + 2), _row(rows, y + 3), out[y]
            for x in range(n):
                far = t0 * float32(a[x] + g[x]) + t1 * float32(b[x] + f[x])
                line[x + 9] = far + t2 * float32(c[x] + e[x]) + t3 * float32(d[x])
            _repeat_ends(line, 3, 3)
            for x in range(n):
                far = t0 * (line[x] + line[x + 18]) + t1 * (line[x + 3] + line[x + 15])
                to[x] = int32(far + t2 * (line[x + 6] + line[x + 12]) + t3 * line[x + 9] + float32(0.5))
    return out.reshape(image.shape)


@helper
def _gradient(a, b, c, left, x, right):
    gx = a[right] - a[left] + float32(2) * (b[right] - b[left]) + c[right] - c[left]
    gy = c[left] - a[left] + float32(2) * (c[x] - a[x]) + c[right] - a[right]
    return np.sqrt(gx * gx + gy * gy)


@kernel
def sobel(image):
    out, (height, width) = np.empty_like(image), image.shape
    for row in prange(height):
        y = np.int64(row)
        a, b, c, to = image[abs(y - 1)], image[y], image[y + 1 if y + 1 < height else y - 1], out[y]
        for x in range(width - 2):
            to[x + 1] = _gradient(a, b, c, x, x + 1, x + 2)
        to[0], to[-1] = _gradient(a, b, c, 1, 0, 1), _gradient(a, b, c, -2, -1, -2)
    return out


@helper
def _middle(a, b, c):
    return max(min(a, b), min(max(a, b), c))


@kernel
def median(image):
    out, (height, width) = np.empty_like(image), image.shape
    for part in prange(PARTS):
        columns = np.empty((3, width + 2), np.uint8)
        low, mid, high = columns[0], columns[1], columns[2]
        for y in range(*share(height, np.int64(part), PARTS)):
            a, b, c, to = _row(image, y - 1), image[y], _row(image, y + 1), out[y]
            for x in range(width):
                p, q, r = a[x], b[x], c[x]
                low[x + 1], mid[x + 1], high[x + 1] = min(p, q, r), _middle(p, q, r), max(p, q, r)
            for k in range(3):
                _repeat_ends(columns[k], 1, 1)
            for x in range(width):
                p, r = max(low[x], low[x + 1], low[x + 2]), min(high[x], high[x + 1], high[x + 2])
                to[x] = _middle(p, _middle(mid[x], mid[x + 1], mid[x + 2]), r)
    return out


@kernel
def erosion(image):
    out, (height, width) = np.empty_like(image), image.shape
    for part in prange(PARTS):
        line = np.full(width + 4, 65535, np.uint16)
        for y in range(*share(height, np.int64(part), PARTS)):
            a, b, c, d, e = (
                _row(image, y - 2),
                _row(image, y - 1),
                image[y],
                _row(image, y + 1),
                _row(image, y + 2),
            )
            for x in range(width):
                line[x + 2] = min(a[x], b[x], c[x], d[x], e[x])
            to = out[y]
            for x in range(width):
                to[x] = min(line[x], line[x + 1], line[x + 2], line[x + 3], line[x + 4])
    return out


@kernel
def box(image):
    height, n = len(image), image.shape[1] * 3
    rows, out = image.reshape(height, n), np.empty((height, n), np.uint8)
    for part in prange(PARTS):
        line = np.empty(n + 6, np.uint16)
        for y in range(*share(height, np.int64(part), PARTS)):
            a, b, c, to = _row(rows, y - 1), rows[y], _row(rows, y + 1), out[y]
            for x in range(n):
                line[x + 3] = a[x] + b[x] + c[x]
            _repeat_ends(line, 1, 3)
            for x in range(n):
                to[x] = uint8(uint32(uint16(line[x] + line[x + 3] + line[x + 6] + 4) * uint32(7282)) >> 16)
    return out.reshape(image.shape)

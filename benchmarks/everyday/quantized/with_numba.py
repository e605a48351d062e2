import numpy as np
from numba import float32, int32, prange

from benchmarks.everyday.numba_tools import PARTS, THREADS, from_bits, helper, kernel, serial, share

from .problems import FP4, MIDPOINTS

_PAIRS = np.float32([[FP4[byte & 15], FP4[byte >> 4]] for byte in range(256)]).view(np.uint64).ravel()
_MIDPOINTS = tuple(np.float32(MIDPOINTS))
_STRIP = 32


@serial
def _widened(x):
    out = np.empty(x.shape, np.float32)
    for i in range(len(x)):
        for k in range(x.shape[1]):
            out[i, k] = x[i, k]
    return out


@kernel
def _w8a8(x, weight, x_scales, weight_scales, parts):
    """BLAS on floats, which hold these sums almost exactly."""
    out, rows = np.empty((len(x), len(weight)), np.float32), _widened(x)
    for part in prange(parts):
        start, stop = share(len(weight), np.int64(part), parts)
        sums, scales = np.dot(rows, _widened(weight[start:stop]).T), weight_scales[start:stop]
        for i in range(len(x)):
            to = out[i, start:stop]
            for j in range(len(to)):
                to[j] = sums[i, j] * x_scales[i] * scales[j]
    return out


def w8a8(*arrays):
    return _w8a8(*arrays, THREADS)


@helper
def _code(value):
    """Counted in floats, since Numba's integers have 64 bits."""
    code = float32(8) if value < 0 else float32(0)
    for midpoint in _MIDPOINTS:
        code += float32(1) if abs(value) > midpoint else float32(0)
    return int32(code)


@serial
def _scale_groups(scaled, exponents, groups):
    """Loops of a constant 32 would be unrolled, and not vectorised."""
    bits = groups.view(np.int32)
    for g in range(len(groups)):
        top = int32(0)
        for k in range(groups.shape[1]):
            top = max(top, int32(bits[g, k] & 0x7FFFFFFF))
        exponents[g] = max((top >> 23) - 2, 0)
    for g in range(len(groups)):
        scale = from_bits((254 - exponents[g]) << 23)
        for k in range(groups.shape[1]):
            scaled[g, k] = groups[g, k] * scale


@kernel
def mxfp4_quantize(x):
    height, width = x.shape
    packed, exponents = np.empty((height, width // 2), np.uint8), np.empty((height, width // 32), np.uint8)
    groups = x.reshape(height, width // 32, -1)
    for part in prange(PARTS):
        scaled, codes = np.empty(groups.shape[1:], np.float32), np.empty(width, np.uint8)
        flat, pairs = scaled.ravel(), codes.view(np.uint16)
        for i in range(*share(height, np.int64(part), PARTS)):
            _scale_groups(scaled, exponents[i], groups[i])
            for k in range(width):
                codes[k] = _code(flat[k])
            to = packed[i]
            for k in range(len(to)):
                to[k] = pairs[k] | pairs[k] >> 4
    return packed, exponents


@serial
def _decode(weight, packed, exponents):
    for j in range(len(packed)):
        row, codes = weight[j], packed[j]
        pairs, groups = row.view(np.uint64), row.reshape(exponents.shape[1], -1)
        for k in range(len(codes)):
            pairs[k] = _PAIRS[codes[k]]
        for g in range(exponents.shape[1]):
            scale = from_bits(int32(exponents[j, g]) << 23)
            for k in range(groups.shape[1]):
                groups[g, k] *= scale


@kernel
def mxfp4_matmul(x, packed, exponents):
    out = np.empty((len(packed), len(x)), np.float32)
    for part in prange(PARTS):
        weight, (first, last) = (
            np.empty((_STRIP, x.shape[1]), np.float32),
            share(len(out), np.int64(part), PARTS),
        )
        for start in range(first, last, _STRIP):
            stop = min(start + _STRIP, last)
            _decode(weight, packed[start:stop], exponents[start:stop])
            np.dot(weight[: stop - start], x.T, out[start:stop])
    return out.T.copy()

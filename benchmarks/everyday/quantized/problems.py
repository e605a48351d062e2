"""Eight-bit integers, and MXFP4: pairs of 4-bit floats in a byte, with a power of two for each 32."""

import numpy as np

from benchmarks.everyday.inputs import normal

FP4 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0)
MIDPOINTS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)


def _to_int8(x):
    scales = np.abs(x).max(1) / 127
    return np.round(x / scales[:, None]).astype(np.int8), scales


def _to_mxfp4(x):
    groups = x.reshape(len(x), -1, 32)
    exponents = np.frexp(np.abs(groups).max(2))[1] - 3
    codes = np.searchsorted(MIDPOINTS, np.ldexp(np.abs(groups), -exponents[..., None])) + 8 * (groups < 0)
    packed = codes[..., 0::2] | codes[..., 1::2] << 4
    return packed.reshape(len(x), -1).astype(np.uint8), (exponents + 127).astype(np.uint8)


def w8a8(random, shrink=1):
    """An int8 linear layer, with a scale for each token and for each output."""
    x, x_scales = _to_int8(normal(random, 251 // shrink, 1024))
    weight, weight_scales = _to_int8(normal(random, 1000 // shrink, 1024, scale=0.03))
    return [x, weight, x_scales, weight_scales], x.astype(float) @ weight.T * x_scales[
        :, None
    ] * weight_scales


def mxfp4_quantize(random, shrink=1):
    """Floats to codes and exponents. Ties round toward zero."""
    x = normal(random, 701 // shrink, 2880)
    return [x], _to_mxfp4(x)


def mxfp4_matmul(random, shrink=1):
    """A few float32 tokens through a linear layer of MXFP4 weights."""
    x = normal(random, 13, 2880)
    packed, exponents = _to_mxfp4(normal(random, 1000 // shrink, 2880, scale=0.02))
    values = np.array(FP4)[np.stack([packed & 15, packed >> 4], 2)].reshape(len(packed), -1)
    return [x, packed, exponents], x @ (values * np.repeat(2 ** (exponents - 127.0), 32, 1)).T

"""Filters over a neighbourhood of each pixel."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.everyday.checks import within_one
from benchmarks.everyday.inputs import photo

_BELL = np.exp(-(np.arange(-3, 4) ** 2) / (2 * 1.5**2))
TAPS = tuple((_BELL / _BELL.sum()).tolist())
CHECKS = {"gaussian": within_one}


def _windows(image, size, mode):
    padding = [(size // 2, size // 2)] * 2 + [(0, 0)] * (image.ndim - 2)
    return sliding_window_view(np.pad(image, padding, mode), (size, size), (0, 1))


def gaussian(random, shrink=1):
    """Seven separable taps on RGB bytes, with clamped borders."""
    image = photo(random, 1013 // shrink, 1531 // shrink, 3)
    blurred = np.pad(image, [(3, 3), (3, 3), (0, 0)], "edge")
    for axis in 0, 1:
        blurred = sliding_window_view(blurred, len(TAPS), axis) @ np.array(TAPS)
    return [image], (blurred + 0.5).astype(np.uint8)


def sobel(random, shrink=1):
    """The size of the gradient of a float image, with mirrored borders."""
    image = photo(random, 1213 // shrink, 1777 // shrink).astype(np.float32) / 255
    windows, weights = _windows(image, 3, "reflect"), np.outer([1.0, 2, 1], [-1, 0, 1])
    return [image], np.hypot(*(np.einsum("yxij,ij->yx", windows, each) for each in (weights, weights.T)))


def median(random, shrink=1):
    """3x3 on grey bytes, with clamped borders."""
    image = photo(random, 2011 // shrink, 3001 // shrink)
    return [image], np.sort(_windows(image, 3, "edge").reshape(*image.shape, 9))[..., 4]


def erosion(random, shrink=1):
    """The least of 5x5 16-bit pixels, of those that exist."""
    image = photo(random, 1499 // shrink, 2203 // shrink).astype(np.uint16) * 16
    windows = _windows(image, 5, "edge")
    return [image], np.minimum.reduce([windows[..., i, j] for i in range(5) for j in range(5)])


def box(random, shrink=1):
    """The mean of 3x3 RGB bytes, rounded, with clamped borders."""
    image = photo(random, 1201 // shrink, 1603 // shrink, 3)
    windows = _windows(image.astype(np.uint16), 3, "edge")
    return [image], ((sum(windows[..., i, j] for i in range(3) for j in range(3)) + 4) // 9).astype(np.uint8)

from functools import reduce

import torch
from torch.nn import functional

from .problems import TAPS


def _clamped(image, reach):
    """An image with its border repeated. `functional.pad` does this only for channels first."""
    for axis in 0, 1:
        image = torch.cat(
            [image.narrow(axis, 0, 1)] * reach + [image] + [image.narrow(axis, -1, 1)] * reach, axis
        )
    return image


def _shifts(padded, size, axis):
    return [padded.narrow(axis, k, padded.shape[axis] - size + 1) for k in range(size)]


def _gaussian_by_shifts(image):
    x = _clamped(image, 3).flatten(1)
    x = sum(tap * each for tap, each in zip(TAPS, _shifts(x, 7, 0)))
    x = sum(tap * x[:, 3 * k : 3 * (k + image.shape[1])] for k, tap in enumerate(TAPS))
    return (x + 0.5).to(torch.uint8).view(image.shape)


def _gaussian_by_convolution(image):
    x, taps = _clamped(image, 3).permute(2, 0, 1).contiguous().float()[None], torch.tensor(TAPS).repeat(3)
    x = functional.conv2d(x, taps.view(3, 1, 7, 1), groups=3)
    x = functional.conv2d(x, taps.view(3, 1, 1, 7), groups=3)
    return x.add_(0.5).to(torch.uint8)[0].permute(1, 2, 0).contiguous()


gaussian = {"shifts": _gaussian_by_shifts, "eager conv2d": _gaussian_by_convolution}


def sobel(image):
    p = functional.pad(image[None], (1, 1, 1, 1), "reflect")[0]
    dx, dy = p[:, 2:] - p[:, :-2], p[2:] - p[:-2]
    gx, gy = dx[:-2] + 2 * dx[1:-1] + dx[2:], dy[:, :-2] + 2 * dy[:, 1:-1] + dy[:, 2:]
    return torch.sqrt(gx * gx + gy * gy)


def _sort_three(a, b, c):
    low, high = torch.minimum(a, b), torch.maximum(a, b)
    return torch.minimum(low, c), torch.maximum(low, torch.minimum(high, c)), torch.maximum(high, c)


def median(image):
    low, middle, high = (_shifts(each, 3, 1) for each in _sort_three(*_shifts(_clamped(image, 1), 3, 0)))
    return _sort_three(reduce(torch.maximum, low), _sort_three(*middle)[1], reduce(torch.minimum, high))[1]


def erosion(image):
    # torch has no minimum of uint16, and these pixels have 12 bits.
    x = _clamped(image.view(torch.int16), 2)
    for axis in 0, 1:
        x = reduce(torch.minimum, _shifts(x, 5, axis))
    return x.view(torch.uint16)


def box(image):
    x = sum(_shifts(_clamped(image, 1).flatten(1).to(torch.int16), 3, 0))
    # torch divides floats much faster than integers.
    return ((x[:, :-6] + x[:, 3:-3] + x[:, 6:]) * (1 / 9) + 0.5).to(torch.uint8).view(image.shape)

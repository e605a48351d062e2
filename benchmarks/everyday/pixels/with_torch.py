import torch
from torch.nn import functional


def yuv(image):
    r, g, b = image.int().unbind(2)
    y = ((66 * r + 129 * g + 25 * b + 128) >> 8) + 16
    u = ((-38 * r - 74 * g + 112 * b + 128) >> 8) + 128
    v = ((112 * r - 94 * g - 18 * b + 128) >> 8) + 128
    return torch.stack([each.to(torch.uint8) for each in (y, u, v)], 2)


def warp(image, m):
    height, width = image.shape
    y, x = torch.arange(float(height))[:, None], torch.arange(float(width))
    grid = [(row[0] * x + row[1] * y + row[2]) * (2 / (n - 1)) - 1 for row, n in zip(m, (width, height))]
    out = functional.grid_sample(
        image.float()[None, None], torch.stack(grid, 2)[None], padding_mode="border", align_corners=True
    )
    return (out[0, 0] + 0.5).to(torch.uint8)


def lookup(image, curves):
    return curves.gather(0, image.view(-1, 3).long()).view(image.shape)


def histogram(a, b):
    return torch.bincount(((a >> 2).short() * 64 + (b >> 2)).view(-1), minlength=4096).view(64, 64)

"""Padded loads in place of gathers, channels flattened into rows, narrow integers and wide tiles."""

from functools import partial

import numpy as np

import tegula as tg

from . import natural
from .problems import TAPS

_TILES = (2, 2048), (32, 256)


def _at_each_tile(label, launch):
    return {
        f"{label}, {rows}x{columns}": partial(launch, rows=rows, columns=columns) for rows, columns in _TILES
    }


@tg.jit
def _flat_rgb_kernel(out, flat, H: tg.ConstExpr, W: tg.ConstExpr, R: tg.ConstExpr, blur: tg.ConstExpr):
    top, left = tg.block_idx(1) * H, tg.block_idx(0) * W * 3
    patch = tg.load(flat, [H + 2 * R, 3 * (W + 2 * R)], offsets=[top, left], pad_value=0)
    tg.store(blur(patch, H, 3 * W), out, offsets=[top + R, left + 3 * R])


@tg.jit
def _rim_kernel(out, image, H: tg.ConstExpr, W: tg.ConstExpr, R: tg.ConstExpr, blur: tg.ConstExpr):
    along, side = tg.block_idx(0), tg.block_idx(1)
    top = side * (image.shape[0] - H) if H == R else along * H
    left = along * W if H == R else side * (image.shape[1] - W)
    patch = tg.load(image, [H + 2 * R, W + 2 * R, 3], offsets=[top - R, left - R, 0], pad_mode="edge")
    tg.store(blur(patch.reshape(H + 2 * R, -1), H, 3 * W).reshape(H, W, 3), out, offsets=[top, left, 0])


def _flat_rgb(blur, reach, image, rows, columns):
    """Flat rows cannot be clamped by pixel, so further launches do the rim."""
    out, (height, width, _) = np.empty_like(image), image.shape
    columns = min(columns, width - 2 * reach)
    grid = tg.ceildiv(width - 2 * reach, columns), tg.ceildiv(height - 2 * reach, rows)
    _flat_rgb_kernel[grid](out.reshape(height, -1), image.reshape(height, -1), rows, columns, reach, blur)
    _rim_kernel[tg.ceildiv(width, 64), 2](out, image, reach, 64, reach, blur)
    _rim_kernel[tg.ceildiv(height, 64), 2](out, image, 64, reach, reach, blur)
    return out


@tg.jit
def _gaussian(patch, rows, size):
    """A run-time loop keeps the first pass from being computed again for each tap of the second."""
    taps, t = tg.array(TAPS, dtype=tg.float32), TAPS[3] * patch[3:-3].to(tg.float32)
    for k in range(3):
        t += taps[k] * (patch[k : k + rows].to(tg.int32) + patch[6 - k : 6 - k + rows]).to(tg.float32)
    return (sum([TAPS[k] * t[:, 3 * k : 3 * k + size] for k in range(7)]) + 0.5).to(tg.int32)


@tg.jit
def _box(patch, rows, size):
    p = patch.to(tg.uint16)
    t = p[:-2] + p[1:-1] + p[2:]
    return (((t[:, :-6] + t[:, 3:-3] + t[:, 6:] + 4).to(tg.uint32) * 7282) >> 16).to(tg.uint8)


@tg.jit
def _patch(image, rows, columns, reach, mode):
    at = [tg.block_idx(1) * rows - reach, tg.block_idx(0) * columns - reach]
    return tg.load(image, [rows + 2 * reach, columns + 2 * reach], offsets=at, pad_mode=mode)


@tg.jit
def _store(tile, out):
    tg.store(tile, out, tile_id=[tg.block_idx(1), tg.block_idx(0)])


@tg.jit
def _sobel_kernel(out, image, H: tg.ConstExpr, W: tg.ConstExpr):
    p = _patch(image, H, W, 1, "reflect")
    dx, dy = p[:, 2:] - p[:, :-2], p[2:] - p[:-2]
    gx, gy = dx[:-2] + 2 * dx[1:-1] + dx[2:], dy[:, :-2] + 2 * dy[:, 1:-1] + dy[:, 2:]
    _store(tg.sqrt(gx * gx + gy * gy), out)


@tg.jit
def _median_kernel(out, image, H: tg.ConstExpr, W: tg.ConstExpr):
    p = _patch(image, H, W, 1, "edge")
    _store(natural.median_of_nine([p[i : i + H, j : j + W] for j in range(3) for i in range(3)]), out)


@tg.jit
def _least_of_five(t):
    return tg.minimum(tg.minimum(tg.minimum(t[0], t[1]), tg.minimum(t[2], t[3])), t[4])


@tg.jit
def _erosion_kernel(out, image, H: tg.ConstExpr, W: tg.ConstExpr):
    p = _patch(image, H, W, 2, "edge")
    p = _least_of_five([p[k : k + H] for k in range(5)])
    _store(_least_of_five([p[:, k : k + W] for k in range(5)]), out)


gaussian = _at_each_tile("flat channels", partial(_flat_rgb, _gaussian, 3))
sobel = _at_each_tile("pad_mode", partial(natural.over_image, _sobel_kernel))
median = _at_each_tile("one padded load", partial(natural.over_image, _median_kernel))
erosion = _at_each_tile("separable", partial(natural.over_image, _erosion_kernel))
box = _at_each_tile("flat channels", partial(_flat_rgb, _box, 1))

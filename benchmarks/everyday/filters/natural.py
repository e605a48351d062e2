import numpy as np

import tegula as tg

from .problems import TAPS


def over_image(kernel, image, rows=32, columns=64):
    out = np.empty_like(image)
    grid = tg.ceildiv(image.shape[1], columns), tg.ceildiv(image.shape[0], rows)
    kernel[grid](out, image, rows, columns)
    return out


@tg.jit
def gaussian_kernel(out, image, H: tg.ConstExpr, W: tg.ConstExpr):
    top, left = tg.block_idx(1) * H, tg.block_idx(0) * W
    y = tg.clamp(top + tg.arange(H + 6) - 3, 0, image.shape[0] - 1)
    x = tg.clamp(left + tg.arange(W + 6) - 3, 0, image.shape[1] - 1)
    patch = tg.gather(image, [y[:, None, None], x[None, :, None], tg.arange(3)]).to(tg.float32)
    across = sum([TAPS[k] * patch[:, k : k + W] for k in range(7)])
    down = sum([TAPS[k] * across[k : k + H] for k in range(7)])
    tg.store((down + 0.5).to(tg.uint8), out, offsets=[top, left, 0])


def gaussian(image):
    return over_image(gaussian_kernel, image)


@tg.jit
def mirror(i, n):
    i = abs(i)
    return tg.where(i >= n, 2 * n - 2 - i, i)


@tg.jit
def sobel_kernel(out, image, H: tg.ConstExpr, W: tg.ConstExpr):
    top, left = tg.block_idx(1) * H, tg.block_idx(0) * W
    y = mirror(top - 1 + tg.arange(H + 2), image.shape[0])
    x = mirror(left - 1 + tg.arange(W + 2), image.shape[1])
    p = tg.gather(image, [y[:, None], x[None, :]])
    dx, dy = p[:, 2:] - p[:, :-2], p[2:] - p[:-2]
    gx, gy = dx[:-2] + 2 * dx[1:-1] + dx[2:], dy[:, :-2] + 2 * dy[:, 1:-1] + dy[:, 2:]
    tg.store(tg.sqrt(gx * gx + gy * gy), out, offsets=[top, left])


def sobel(image):
    return over_image(sobel_kernel, image)


@tg.jit
def sort_three(a, b, c):
    low, high = tg.minimum(a, b), tg.maximum(a, b)
    return tg.minimum(low, c), tg.maximum(low, tg.minimum(high, c)), tg.maximum(high, c)


@tg.jit
def median_of_nine(p):
    a, b, c = sort_three(p[0], p[1], p[2]), sort_three(p[3], p[4], p[5]), sort_three(p[6], p[7], p[8])
    low, high = tg.maximum(tg.maximum(a[0], b[0]), c[0]), tg.minimum(tg.minimum(a[2], b[2]), c[2])
    return sort_three(low, sort_three(a[1], b[1], c[1])[1], high)[1]


@tg.jit
def median_kernel(out, image, H: tg.ConstExpr, W: tg.ConstExpr):
    y, x = tg.block_idx(1) * H + tg.arange(H)[:, None], tg.block_idx(0) * W + tg.arange(W)[None, :]
    height, width = image.shape
    pixels = [
        tg.gather(image, [tg.clamp(y + dy, 0, height - 1), tg.clamp(x + dx, 0, width - 1)])
        for dy in (-1, 0, 1)
        for dx in (-1, 0, 1)
    ]
    tg.store(median_of_nine(pixels), out, tile_id=[tg.block_idx(1), tg.block_idx(0)])


def median(image):
    return over_image(median_kernel, image)


@tg.jit
def erosion_kernel(out, image, H: tg.ConstExpr, W: tg.ConstExpr):
    top, left = tg.block_idx(1) * H, tg.block_idx(0) * W
    least = tg.full([H, W], 65535, dtype=tg.uint16)
    for dy in range(-2, 3):
        for dx in range(-2, 3):
            least = tg.minimum(least, tg.load(image, [H, W], offsets=[top + dy, left + dx], pad_value=65535))
    tg.store(least, out, offsets=[top, left])


def erosion(image):
    return over_image(erosion_kernel, image)


@tg.jit
def box_kernel(out, image, H: tg.ConstExpr, W: tg.ConstExpr):
    top, left = tg.block_idx(1) * H, tg.block_idx(0) * W
    total = 0
    for dy in (-1, 0, 1):
        for dx in (-1, 0, 1):
            total += tg.load(image, [H, W, 3], offsets=[top + dy, left + dx, 0], pad_mode="edge").to(tg.int32)
    tg.store((total + 4) // 9, out, offsets=[top, left, 0])


def box(image):
    return over_image(box_kernel, image)

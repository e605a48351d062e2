"""A convolution as a plain matmul loop over an im2col view. No im2col buffer ever exists."""

import numpy as np

import tegula as tg


@tg.jit
def im2col(x, height, width, stride, padding, dilation):
    """NHWC images as a matrix with a row for each output pixel, and a column for each tap and channel."""
    padded = x.pad([0, padding, padding, 0])
    windows = padded.windows(2, width, stride, dilation).windows(1, height, stride, dilation)
    # The axes are now (image, row, tap row, column, tap column, channel).
    return windows.merge(0, 1, 3).merge(1, 2, 3)


@tg.jit
def conv2d_kernel(out, x, weight, stride, padding, dilation, TILE: tg.ConstExpr):
    M, N, K = TILE
    a = im2col(x, weight.shape[0], weight.shape[1], stride, padding, dilation)
    b, c = weight.merge(0, 1, 2), out.merge(0, 1, 2)
    i, j = tg.block_idx(0), tg.block_idx(1)
    acc = tg.zeros([M, N])
    for k in range(tg.num_tiles(a, 1, K)):
        acc += tg.load(a, [M, K], tile_id=[i, k]) @ tg.load(b, [K, N], tile_id=[k, j])
    tg.store(acc, c, tile_id=[i, j])


def conv2d(x, weight, stride=1, padding=0, dilation=1, tile=(256, 64, 1024)):
    """`x` is (images, height, width, in), and `weight` is (height, width, in, out). The tile suits a CPU."""
    rows, columns = (
        (size + 2 * padding - (taps - 1) * dilation - 1) // stride + 1
        for size, taps in zip(x.shape[1:3], weight.shape)
    )
    out = np.empty((len(x), rows, columns, weight.shape[3]), np.float32)
    grid = tg.ceildiv(len(x) * rows * columns, tile[0]), tg.ceildiv(weight.shape[3], tile[1])
    conv2d_kernel[grid](out, x, weight, stride, padding, dilation, tile)
    return out


if __name__ == "__main__":
    image = np.arange(1, 10, dtype=np.float32).reshape(1, 3, 3, 1)
    print(conv2d(image, np.ones((2, 2, 1, 1), np.float32), stride=2, padding=1)[0, :, :, 0])

"""Random chains of transforms, each with an independent NumPy model.

The model is the array of every position's offset, with -1 for padding and -2 - n for a copy of offset n.
It is rearranged by NumPy's own padding, reshaping and slicing, and so shares no formula with the transforms.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from tegula import views
from tegula.views import PassThrough, TensorDescriptor

_LARGEST = 400


class Chain(NamedTuple):
    descriptor: TensorDescriptor
    offsets: np.ndarray


def _windows(draw, grid):
    n = len(grid)
    size, dilation, stride = draw(1, min(n, 3)), 1, draw(1, 3)
    dilation += 2 * size - 1 <= n and draw(0, 1)
    found = np.lib.stride_tricks.sliding_window_view(grid, (size - 1) * dilation + 1, 0)
    found = np.moveaxis(found[::stride, ..., ::dilation], -1, 1)
    return views.Embed(found.shape[:2], [stride, dilation]), found


def _padded(grid, before, after):
    return np.pad(grid, [(before, after)] + [(0, 0)] * (grid.ndim - 1), constant_values=-1)


def read_offsets(grid):
    """The offset that a read of each position gives, or -1."""
    return np.where(grid < -1, -2 - grid, grid)


def _copying(kind, draw, grid):
    before, after = draw(0, 5), draw(1, 5)
    padded = np.pad(-2 - read_offsets(grid), [(before, after)] + [(0, 0)] * (grid.ndim - 1), kind.mode)
    padded[before:-after] = grid
    return kind(len(grid), before, after), padded


def _unmerge(draw, grid):
    divisors = [d for d in range(1, len(grid) + 1) if len(grid) % d == 0]
    inner = divisors[draw(0, len(divisors) - 1)]
    return views.Unmerge([len(grid) // inner, inner]), grid.reshape(-1, inner, *grid.shape[1:])


def _merge(draw, grid):
    rank = draw(min(2, grid.ndim), grid.ndim)
    return views.Merge(grid.shape[:rank]), grid.reshape(-1, *grid.shape[rank:])


def _slice(draw, grid):
    begin, step = draw(0, len(grid) // 2), [1, 1, 2, -1, -2][draw(0, 4)]
    end = draw(begin + 1, len(grid))
    bounds = (begin, end) if step > 0 else (end - 1, begin - 1)
    return views.Slice(len(grid), *bounds, step), grid[begin:end][::step]


def _xor(draw, grid):
    if grid.ndim < 2 or grid.shape[1] not in (1, 2, 4, 8):
        return _merge(draw, grid)
    rows, columns = grid.shape[:2]
    swizzled = [[grid[r, c ^ (r % columns)] for c in range(columns)] for r in range(rows)]
    return views.Xor(rows, columns), np.array(swizzled)


def _modulo(draw, grid):
    modulus, length = draw(1, len(grid)), draw(1, 2 * len(grid) + 2)
    return views.Modulo(modulus, length), grid[:modulus].take(range(length), 0, mode="wrap")


def _indexing(draw, grid):
    table = np.array([draw(0, len(grid) - 1) for _ in range(draw(1, 7))], np.int32)
    return views.Indexing(len(table), np.append(table, -1)), grid[table]


# Each acts on the leading axes of a grid.
MAKERS = [
    lambda draw, g: (PassThrough(len(g)), g),
    lambda draw, g: (views.Pad(len(g), a := draw(0, 3), b := draw(0, 3)), _padded(g, a, b)),
    lambda draw, g: (views.LeftPad(len(g), a := draw(1, 3)), _padded(g, a, 0)),
    lambda draw, g: (views.RightPad(len(g), b := draw(1, 3)), _padded(g, 0, b)),
    lambda draw, g: (views.Freeze(k := draw(0, len(g) - 1)), g[k]),
    lambda draw, g: (views.Insert(n := draw(1, 3)), np.stack([g] * n)),
    lambda draw, g: (views.Replicate([2, n := draw(1, 2)]), np.broadcast_to(g, (2, n, *g.shape))),
    lambda draw, g: (views.Offset(len(g) - (k := draw(0, len(g) - 1)), k), g[k:]),
    *(_windows, _unmerge, _merge, _merge, _slice, _xor, _xor, _modulo, _indexing),
    *(
        partial(_copying, kind)
        for kind in (views.EdgePad, views.ReflectPad, views.SymmetricPad, views.WrapPad)
    ),
]


def _base(draw):
    lengths = [[2, 4, 8, 3, 6, 20][draw(0, 5)] for _ in range(draw(1, 2))]
    if draw(0, 1):
        return Chain(TensorDescriptor.packed(lengths), np.arange(math.prod(lengths)).reshape(lengths))
    memory = np.arange(math.prod(lengths) * 2 ** len(lengths)).reshape([2 * n for n in lengths])
    picks = (slice(None, None, [1, 2, -1, -2][draw(0, 3)]) for _ in lengths)
    grid = memory[tuple(picks)][tuple(slice(n) for n in lengths)]
    return Chain(TensorDescriptor.strided(lengths, [s // 8 for s in grid.strides], grid.flat[0]), grid)


def random_chain(seed):
    random = np.random.default_rng(seed)

    def draw(low, high):
        return int(random.integers(low, high + 1))

    descriptor, grid = _base(draw)
    for _ in range(draw(2, 7)):
        lower = random.permutation(grid.ndim).tolist()
        transform, result = MAKERS[draw(0, len(MAKERS) - 1)](draw, grid.transpose(lower))
        if not 1 <= result.ndim <= 4 or result.size > _LARGEST:
            continue
        upper = random.permutation(result.ndim).tolist()
        consumed, made = transform.lower_rank, len(transform.upper_lengths)
        stage = [transform, *(PassThrough(grid.shape[axis]) for axis in lower[consumed:])]
        descriptor = descriptor.transform(
            stage, [lower[:consumed], *lower[consumed:]], [upper[:made], *upper[made:]]
        )
        grid = np.moveaxis(result, range(result.ndim), upper)
    return Chain(descriptor, grid)


def window(offsets, corner, shape):
    """The offsets of a box that may reach outside, with -1 there."""
    found = np.full(shape, -1)
    for index in np.ndindex(*shape):
        place = tuple(first + step for first, step in zip(corner, index))
        if all(0 <= position < length for position, length in zip(place, offsets.shape)):
            found[index] = offsets[place]
    return found

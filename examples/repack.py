"""Repacks a matrix into blocks and back. The layout is made on the host, and the kernel only copies."""

import numpy as np

import tegula as tg
from tegula.views import TensorView

TILE = 32, 128


@tg.jit
def copy_kernel(out, source):
    place = [tg.block_idx(0), tg.block_idx(1)]
    tg.store(tg.load(source, TILE, tile_id=place, pad_value=0), out, tile_id=place)


def copy(out, source):
    copy_kernel[tg.num_tiles(out, 0, TILE), tg.num_tiles(out, 1, TILE)](out, source)


def as_matrix(blocks):
    """An array of (block row, block column, row, column) as the matrix that it stores."""
    return TensorView(blocks).merge(0, 2).merge(1, 2)


def to_blocks(matrix, rows, columns):
    """Blocks at the edges are filled up with zeros."""
    counts = tg.ceildiv(matrix.shape[0], rows), tg.ceildiv(matrix.shape[1], columns)
    blocks = np.empty((*counts, rows, columns), matrix.dtype)
    copy(as_matrix(blocks), matrix)
    return blocks


def from_blocks(blocks, shape):
    matrix = np.empty(shape, blocks.dtype)
    copy(matrix, as_matrix(blocks))
    return matrix


if __name__ == "__main__":
    print(to_blocks(np.arange(15).reshape(3, 5), 2, 4))

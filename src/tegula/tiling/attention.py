"""Tiles (QUERIES, KEYS, DIM, VALUE_DIM) for attention on arrays of shape (batch, heads, length, dim)."""

from __future__ import annotations

from typing import Any

import tegula as tg
from tegula.tiling.grids import Shape, power_of_two

NARROW_WINDOW = 512
"""A window or a sequence of up to this many keys is mostly edge."""


def attention_tiling(
    q: Shape, v: Shape, is_narrow: bool, gpu_dtypes: tuple[tg.DType, ...] | None
) -> tuple[Shape, Shape]:
    """The tile, and a grid with a block for each tile of queries."""
    length, dim = q[2], max(q[3], v[3])
    if gpu_dtypes:
        # The result and the scores stay in registers, as do the operands where tensor cores cannot be used.
        if len(set(gpu_dtypes)) == 1 and gpu_dtypes[0].is_narrow_float:
            rows, keys = (128, 64) if dim <= 128 else (64, 32) if dim <= 256 else (16, 16)
        else:
            rows, keys = (32, 32) if dim <= 64 else (16, 16)
        rows = min(rows, power_of_two(length, 16))
    else:
        # Low tiles waste less at the edges of a mask, and at the end of the queries.
        usual = 32 if is_narrow or length <= NARROW_WINDOW else 64
        rows = 16 if length <= 16 else 48 if length <= 48 else usual
        rows, keys = (1, 1024) if length == 1 else (rows, 128)
    return (rows, keys, q[3] or 1, v[3] or 1), _grid(q, rows)


def attention_gradient_tiling(q: Any, v: Any, gpu: bool) -> tuple[Shape, Shape, Shape]:
    """For these tensors: the tile, a grid over the tiles of queries, and one over those of keys."""
    (_, _, length, dim), (_, _, key_count, value_dim) = queries, values = q.shape, v.shape
    if gpu:
        # Two accumulators and two square tiles stay in registers.
        widest = max(dim, value_dim)
        side = 16 if q.dtype != v.dtype or q.itemsize > 2 or widest > 128 else 64 if widest <= 64 else 32
    else:
        side = 16 if max(length, key_count) <= 16 else 64 if length <= 1024 else 128
    return (side, side, dim or 1, value_dim or 1), _grid(queries, side), _grid(values, side)


def suits_whole_heads(heads: int) -> bool:
    """Whether a gradient in five products, with some threads idle in the last round, beats one in seven."""
    threads = tg.get_num_threads()
    return 5 * -(-heads // threads) * threads <= 7 * heads


def _grid(shape: Shape, rows: int) -> Shape:
    return -(-shape[2] // rows), shape[1], shape[0]


@tg.jit
def queries_of_block() -> Any:
    """This block's batch, head and tile of queries. The last queries see the most keys, so they go first."""
    return [tg.block_idx(2), tg.block_idx(1), tg.block_num(0) - 1 - tg.block_idx(0)]


@tg.jit
def tiles_for_repair(tile: Any, query_tile: Any, gpu: Any) -> Any:
    """A tile for rare work, and where it covers a tile of queries. On a GPU it must cost no registers."""
    if not gpu:
        return tile, [query_tile]
    count = tg.ceildiv(tile[0], 16)
    return (tile[0] // count, 16, *tile[2:]), range(query_tile * count, (query_tile + 1) * count)

"""Measures what this machine can do, with kernels that only move bytes or only multiply."""

from __future__ import annotations

from typing import Any

import tegula as tg
from tegula.testing.counting import new_zeros
from tegula.testing.timing import bench

_TILE = 4096
_MAX_STREAMS = 4
_ROWS, _DEPTH, _COLUMNS = 256, 128, 64
_TURNS = 64
_BLOCKS_PER_THREAD, _GPU_BLOCKS = 8, 4096


@tg.jit
def _move(x: Any, out: Any, STREAMS: tg.ConstExpr[int]) -> None:
    total: Any = tg.zeros([_TILE])
    for stream in tg.static_range(STREAMS):
        total += tg.load(x, [_TILE], tile_id=[stream, tg.block_idx()])
    tg.store(total, out, tile_id=[tg.block_idx()])


@tg.jit
def _read(x: Any, out: Any) -> None:
    tg.store(tg.load(x, [_TILE], tile_id=[tg.block_idx()]).sum(), out, offsets=[tg.block_idx()])


@tg.jit
def _multiply(a: Any, b: Any, out: Any, turns: int) -> None:
    total: Any = 0
    for _ in range(turns):
        total += tg.load(a, [_ROWS, _DEPTH], offsets=[0, 0]) @ tg.load(b, [_DEPTH, _COLUMNS], offsets=[0, 0])
    tg.store(total.sum(), out, offsets=[tg.block_idx()])


def _ones(like: Any, shape: Any, dtype: tg.DType = tg.float32) -> Any:
    """Pages that were never written would all be one page of zeros."""
    array = new_zeros(like, shape, dtype)
    array[...] = 1
    return array


def bytes_per_second(like: Any, read: int, written: int) -> float:
    """For about as many bytes as these, so that the same level of memory serves them."""
    items = max((read + written) // 4, 8 * _TILE)
    if read > 2 * _MAX_STREAMS * written:
        blocks = tg.ceildiv(items, _TILE)
        x, out = _ones(like, items), _ones(like, blocks)
        return 4 * items / bench(lambda: _read[blocks](x, out))
    streams = min(round(read / max(written, 1)), _MAX_STREAMS)
    length = items // (streams + 1)
    x, out, blocks = _ones(like, (streams, length)), _ones(like, length), tg.ceildiv(length, _TILE)
    return 4 * length * (streams + 1) / bench(lambda: _move[blocks](x, out, streams))


def operations_per_second(like: Any, dtype: tg.DType) -> float:
    blocks = _GPU_BLOCKS if getattr(like, "is_cuda", False) else _BLOCKS_PER_THREAD * tg.get_num_threads()
    a, b = (_ones(like, shape, dtype) for shape in ((_ROWS, _DEPTH), (_DEPTH, _COLUMNS)))
    out = _ones(like, blocks)
    return (
        2 * _ROWS * _DEPTH * _COLUMNS * _TURNS * blocks / bench(lambda: _multiply[blocks](a, b, out, _TURNS))
    )

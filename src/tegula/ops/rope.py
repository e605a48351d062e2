"""Rotary position embedding."""

from __future__ import annotations

from typing import Any

import tegula as tg
from tegula.ops.arrays import Array, require, require_array, require_shape, result, strides_of
from tegula.ops.launch import launch, widened
from tegula.ops.options import flag
from tegula.tiling.devices import on_gpu
from tegula.tiling.grids import tile_of_block
from tegula.tiling.layouts import array_tiling


@tg.jit
def _turned(a: Any, b: Any, cos: Any, sin: Any) -> Any:
    return [a * cos - b * sin, a * sin + b * cos]


@tg.jit
def _rope(
    out: Any,
    x: Any,
    cos: Any,
    sin: Any,
    TILE: tg.ConstExpr[Any],
    INTERLEAVED: tg.ConstExpr[bool],
    GPU: tg.ConstExpr[bool],
) -> None:
    place, half = tile_of_block(x, TILE), TILE[-1] // 2
    c, s = [tg.load(table, [TILE[-2], half], tile_id=place[-2:]) for table in (cos, sin)]
    if GPU and not INTERLEAVED:
        # Halves of one tile would pass between threads, both when they are cut and when they are joined.
        sides = [[*place[:-1], side] for side in (0, 1)]
        a, b = [widened(tg.load(x, [*TILE[:-1], half], tile_id=side)) for side in sides]
        for part, side in zip(_turned(a, b, c, s), sides):
            tg.store(part, out, tile_id=side)
    else:
        rows = widened(tg.load(x, TILE, tile_id=place))
        a, b = (rows[..., ::2], rows[..., 1::2]) if INTERLEAVED else (rows[..., :half], rows[..., half:])
        turned = [part[..., None] if INTERLEAVED else part for part in _turned(a, b, c, s)]
        tg.store(tg.concat(*turned, axis=-1).reshape(TILE), out, tile_id=place)


@tg.host_function
def rope(x: Array, cos: Array, sin: Array, interleaved: bool = False, *, out: Array = None) -> Array:
    """Turns pairs of `x`, of shape (..., length, dim), by angles whose tables have shape (length, dim / 2).

    Element `i` pairs with `i + dim / 2`; or, if `interleaved`, element `2 * i` with `2 * i + 1`.
    """
    require_array("x", x, 2)
    length, dim = x.shape[-2:]
    require(dim % 2 == 0, "the last axis of x must be even, but its shape is {}", x.shape)
    for name, table in ("cos", cos), ("sin", sin):
        require_array(name, table)
        require_shape(name, table, (length, dim // 2))
    gpu = on_gpu(x)
    tile, grid = array_tiling(x.shape, strides_of(x), whole=-1, gpu=gpu)
    return launch(
        _rope,
        grid,
        result(out, x),
        x,
        cos,
        sin,
        (*tile[:-1], dim or 2),
        flag("interleaved", interleaved),
        gpu,
    )

"""Sorting. The order is stable, NaN counts as largest, and absent elements go last."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tegula.errors import CompileError
from tegula.ir.types import TileType, bool_, int64
from tegula.language.operands import (
    TileLike,
    as_tile,
    axis_of,
    constant_int,
    flag,
    for_arithmetic,
    kind_of,
    to_value,
    wrap,
)
from tegula.language.shapes import transpose
from tegula.language.tracing import builtin, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile


def _first_in_order(input: TileLike, count: int | None, axis: int, descending: bool) -> tuple[Tile, Tile]:
    tile, builder = as_tile(input), ir()
    swap = list(range(tile.ndim))
    axis = axis_of(axis, tile.ndim)
    swap[axis], swap[-1] = swap[-1], swap[axis]
    rows = transpose(tile, swap)
    if count is not None and not 1 <= count <= rows.shape[-1]:
        raise CompileError(
            f"k is {count}, but the axis has {rows.shape[-1]} elements; use 1 to {rows.shape[-1]}"
        )
    shape = (*rows.shape[:-1], count or rows.shape[-1])
    operands = [to_value(rows, for_arithmetic(kind_of(rows)).dtype), builder.constant(True, bool_)]
    indices = builder.pure(
        "argsort", operands, TileType(int64, shape), descending=flag(descending, "descending")
    )
    values = builder.pure("take", [rows.value, indices], TileType(tile.dtype, shape))
    return transpose(wrap(values, tile.weak), swap), transpose(wrap(indices), swap)


@builtin
def sort(input: TileLike, axis: int = -1, descending: bool = False) -> Tile:
    """The elements in order along `axis`. NaN counts as largest, and absent elements go last."""
    return _first_in_order(input, None, axis, descending)[0]


@builtin
def argsort(input: TileLike, axis: int = -1, descending: bool = False) -> Tile:
    """The int64 positions that put `input` in order along `axis`. Ties keep their order."""
    return _first_in_order(input, None, axis, descending)[1]


@builtin
def topk(input: TileLike, k: int, axis: int = -1) -> tuple[Tile, Tile]:
    """The `k` largest elements along `axis`, largest first, and their int64 positions."""
    return _first_in_order(input, constant_int(k, "k"), axis, True)

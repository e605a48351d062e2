"""Functions that say which elements of a tile are absent. `tegula.passes.edges` gives them meaning."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tegula.errors import CompileError
from tegula.ir.nodes import Value
from tegula.ir.types import TileType, bool_
from tegula.language.operands import (
    TileLike,
    as_tile,
    axis_of,
    common_shape,
    describe,
    held_value,
    scalar_index,
    to_value,
    wrap,
)
from tegula.language.tracing import builtin, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile


def origin(cause: str) -> str:
    """How error messages name the operation being compiled."""
    span = ir().span
    # Several loads often share a line.
    column = f":{span.start + 1}" if span and span.text.count("load(") > 1 else ""
    return f"{cause} at {span}{column}"


def alongside(input: TileLike, other: TileLike) -> Tile:
    """`input` with the shape and the edges that it would have if it were combined with `other`."""
    tile, builder = as_tile(input), ir()
    common_shape(tile, other)
    return wrap(
        builder.where(to_value(True), tile.value, builder.convert(to_value(other), tile.dtype)), tile.weak
    )


def received(tile: Tile) -> Tile:
    """False at the positions that an accumulator has not received."""
    return wrap(ir().pure("received", [tile.value], TileType(bool_, tile.shape)))


def filled(tile: Tile, value: TileLike, *, unreceived: bool) -> Tile:
    """Fills what has no value, and perhaps what an accumulator has not received."""
    operands = [tile.value, held_value(value, tile.dtype, "the fill value")]
    return wrap(ir().pure("fill", operands, tile.value.tile_type, unreceived=unreceived), tile.weak)


def has_rows(tile: Tile, start: int, stop: int) -> Tile:
    """Whether these positions of the first axis are all there."""
    return wrap(ir().pure("has_rows", [tile.value], TileType(bool_), rows=(start, stop)))


def may_have_edges(tile: Tile) -> bool:
    """False for a tile that certainly comes from no load without padding."""
    seen: set[Value] = set()
    pending = [tile.value]
    while pending:
        op = (value := pending.pop()).op
        if value.shape and (op is None or op.regions or op.name in ("bounded", "valid")):
            return True
        if op and op.name != "fill":
            pending += [each for each in op.operands if each.shape and each not in seen]
            seen.update(op.operands)
    return False


@builtin
def valid(input: TileLike, axis: int, n: TileLike) -> Tile:
    """`input[:n]` along `axis`, for a run-time `n`. The rest is also cut from whatever the tile meets."""
    tile, builder = as_tile(input), ir()
    axis, type = axis_of(axis, tile.ndim), TileType(tile.dtype, tile.shape)
    stop = builder.clamp(scalar_index(n, "the valid extent"), 0, tile.shape[axis])
    return wrap(builder.pure("valid", [tile.value, stop], type, axis=axis, origin=origin("valid")), tile.weak)


@builtin
def fill(input: TileLike, value: TileLike) -> Tile:
    """A full tile, which holds `value` wherever `input` has no element."""
    tile = as_tile(input)
    if common_shape(tile, value) != tile.shape:
        raise CompileError(f"cannot fill {describe(tile)} from {describe(value)}; use a scalar")
    return filled(tile, value, unreceived=True)

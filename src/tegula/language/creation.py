"""Tiles made from nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tegula.errors import CompileError
from tegula.ir.types import float32
from tegula.language.absence import alongside
from tegula.language.operands import (
    Ints,
    TileLike,
    Traced,
    as_tile,
    describe,
    dtype_of,
    for_arithmetic,
    held_value,
    kind_of,
    promote,
    shape_of,
    tile_shape,
    to_value,
    wrap,
)
from tegula.language.shapes import broadcast_to
from tegula.language.tracing import builtin, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile


@builtin
def full(shape: Ints, value: TileLike, dtype: object = None) -> Tile:
    """A tile with `value` everywhere. With no dtype it has the value's, and a Python number's stays weak."""
    if dtype is None:
        tile = as_tile(value)
    elif isinstance(value, Traced):
        tile = as_tile(value).to(dtype)
    else:
        tile = wrap(held_value(value, dtype_of(dtype), "the value"))
    return broadcast_to(tile, shape)


@builtin
def zeros(shape: Ints, dtype: object = float32) -> Tile:
    """A tile of zeros."""
    return full(shape, 0, dtype)


@builtin
def full_like(input: TileLike, value: TileLike, dtype: object = None) -> Tile:
    """A tile with `value` everywhere, with the shape and edges of `input` and, by default, its dtype."""
    like = kind_of(input).dtype
    return alongside(full(shape_of(input), value, like if dtype is None else dtype), input)


@builtin
def zeros_like(input: TileLike, dtype: object = None) -> Tile:
    """A tile of zeros with the shape and edges of `input` and, by default, its dtype."""
    return full_like(input, 0, dtype)


@builtin
def arange(lanes: int) -> Tile:
    """The int64 tile [0, 1, ..., lanes - 1]."""
    return wrap(ir().iota(tile_shape([lanes]), 0))


@builtin
def ramp(base: TileLike, stride: TileLike, lanes: int) -> Tile:
    """The tile whose lane `i` is `base + i * stride`. Base and stride are constant or run-time scalars."""
    for operand in base, stride:
        if shape_of(operand):
            raise CompileError(f"a ramp's base and stride must be scalars, but one is {describe(operand)}")
    kind = for_arithmetic(promote(base, stride))
    positions = wrap(to_value(arange(lanes), kind.dtype), kind.weak and kind.dtype.is_inexact)
    return base + positions * stride

"""Grids that cover an array with tiles, and how a block finds its own part."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import tegula as tg

Shape = tuple[int, ...]

# Blocks that run at once share this many rows of tiles, so that their operands stay in a GPU's cache.
_BAND = 8


def covering(extent: int) -> int:
    """A tile extent of at least `extent`, from so few that a new size seldom compiles a new kernel."""
    return 1 << ((max(extent, 1) - 1).bit_length() + 1 & ~1)


def power_of_two(extent: int, least: int = 1) -> int:
    """The first from `least` on that covers `extent`. A GPU pads every tile to these."""
    return 1 << (max(extent, least) - 1).bit_length()


def grid_for(shape: Sequence[int], tile: Sequence[int]) -> Shape:
    """One block for each tile, in row-major order. A tile of lower rank spans the last axes."""
    counts = [*shape[: len(shape) - len(tile)], *map(tg.ceildiv, shape[len(shape) - len(tile) :], tile)]
    return *counts[:-3:-1], math.prod(counts[:-2])


@tg.jit
def tile_of_block(tensor: Any, tile: Any) -> Any:
    """The `tile_id` of this block in the grid that `grid_for` gives."""
    rest = tg.block_idx(2)
    place = [tg.block_idx(1), tg.block_idx(0)]
    for axis in tg.static_range(tensor.ndim - 3, 0, -1):
        count = tg.num_tiles(tensor, axis, tile)
        rest, place = rest // count, [rest % count, *place]
    return [rest, *place][max(3 - tensor.ndim, 0) :]


@tg.jit
def in_bands() -> Any:
    """This block's row and column of tiles, when blocks go down a band of rows before they go across."""
    top, row = tg.block_idx(1) // _BAND * _BAND, tg.block_idx(1) % _BAND
    order, height = row * tg.block_num(0) + tg.block_idx(0), tg.clamp(tg.block_num(1) - top, 1, _BAND)
    return top + order % height, order // height


@tg.jit
def moved(place: Any, axis: Any, position: Any) -> Any:
    """A `tile_id` with another position along `axis`."""
    return [position if each == axis % len(place) else place[each] for each in range(len(place))]


@tg.jit
def steps_along(tensor: Any, axis: Any, tile: Any, is_long: Any) -> Any:
    """The positions of a row's tiles. A row that is not long is one tile, and needs no loop."""
    return range(tg.num_tiles(tensor, axis, tile)) if is_long else [0]

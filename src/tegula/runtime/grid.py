"""The grid of a launch."""

from __future__ import annotations

import math
import operator
from typing import Any

from tegula.errors import LaunchError
from tegula.ir.signature import MAX_BLOCKS, MAX_GRID_EXTENT

Grid = tuple[int, int, int]


def as_grid(written: Any) -> Grid:
    """The three extents that `kernel[written]` means."""
    items = written if isinstance(written, tuple | list) else (written,)
    if not 1 <= len(items) <= 3:
        raise LaunchError(f"a grid has one to three extents, but {written!r} has {len(items)}")
    first, second, third, *_ = *map(_as_extent, items), 1, 1
    if math.prod((first, second, third)) > MAX_BLOCKS:
        raise LaunchError(f"a grid has at most {MAX_BLOCKS} blocks, but {written!r} has more")
    return first, second, third


def _as_extent(item: Any) -> int:
    try:
        extent = None if isinstance(item, bool) else operator.index(item)
    except TypeError:
        extent = None
    if extent is None:
        raise LaunchError(f"a grid is an integer or up to three, but it holds {item!r}{_advice(item)}")
    if not 0 <= extent <= MAX_GRID_EXTENT:
        raise LaunchError(f"a grid's extent is from 0 to {MAX_GRID_EXTENT}, not {extent}")
    return extent


def _advice(item: Any) -> str:
    if isinstance(item, float):
        return "; `tg.ceildiv(n, size)` counts tiles"
    if isinstance(item, tuple | list):
        return "; there is no count of threads, so write the extents alone, as in `kernel[4, 2]`"
    if callable(item):
        return "; only a kernel under `tg.autotune` takes a function, so compute the grid first"
    return ""

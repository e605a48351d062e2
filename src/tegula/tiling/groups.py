"""Groups of a matrix's rows, each summed by one block. They depend on the shape alone, and so do the sums."""

from __future__ import annotations

from typing import Any

import tegula as tg
from tegula.tiling.grids import Shape, covering

# A group has enough rows to make its sums a small part of the traffic. A GPU needs more blocks.
_CPU_LEAST_ROWS, _CPU_MOST_GROUPS = 32, 256
_GPU_LEAST_ROWS, _GPU_MOST_GROUPS = 8, 1024


def group_count(rows: int, tile: Shape, gpu: bool) -> int:
    least, most = (_GPU_LEAST_ROWS, _GPU_MOST_GROUPS) if gpu else (_CPU_LEAST_ROWS, _CPU_MOST_GROUPS)
    return min(-(-rows // max(least, tile[0])), most)


def sum_tiling(shape: Shape, gpu: bool) -> tuple[Shape, Shape]:
    """The tile for summing a matrix's rows, and a grid of groups by columns. Few rows are one group."""
    rows, columns = shape
    height = min(covering(rows), 64) if gpu else _CPU_LEAST_ROWS
    tile = height, min(covering(columns), 2048 // height if gpu else 1024)
    is_tall = rows > (_GPU_MOST_GROUPS if gpu else _CPU_MOST_GROUPS)
    return tile, (group_count(rows, tile, gpu) if is_tall else 1, -(-columns // tile[1]))


@tg.jit
def group_of_block(matrix: Any, tile: Any) -> Any:
    """The range of this block's rows of tiles. Groups run along grid axis 0."""
    count, group, groups = tg.num_tiles(matrix, 0, tile), tg.block_idx(0), tg.block_num(0)
    return range(count * group // groups, count * (group + 1) // groups)

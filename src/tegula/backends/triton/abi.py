"""What generated GPU kernels and their launcher agree on. Importing this does not import Triton."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tegula.errors import TegulaError
from tegula.ir.nodes import Function, Op, Value, reached, region_flows
from tegula.ir.ops import Effect
from tegula.ir.types import int64

Grid = tuple[int, int, int]

ALIGNMENT = 16
# The start of a tile's row fits in an int32 too, though it may lie outside the array.
NARROW_OFFSET_LIMIT = 2**31 - 2**20
# A few indices below this add up within an int32.
SHORT_AXIS_LIMIT = 2**28
# AMD counts the threads of the first axis in 32 bits, and NVIDIA the blocks of the others in 16.
GRID_LIMITS = 2**21, 65535, 65535
# Triton counts the blocks of a launch in an int, and launches nothing if that wraps.
MOST_BLOCKS = 2**31 - 1

# The most that one block can ask for, by the vendors' tables of architectures.
_SHARED_KIB = {
    **{"sm_80": 163, "sm_86": 99, "sm_87": 163, "sm_89": 99, "sm_90": 227, "sm_100": 227, "sm_120": 99},
    **{"gfx90a": 64, "gfx942": 64, "gfx950": 160},
}
_LEAST_SHARED_KIB = 48


class GpuTarget(NamedTuple):
    """A kind of GPU. A launcher fills this in from the device, and `named_target` from a name."""

    platform: str
    """"cuda" or "hip"."""
    architecture: str
    """Such as "sm_90" or "gfx942"."""
    warp_size: int
    shared_bytes: int
    """The shared memory that one block may use. Kernels step down until they fit in it."""

    def __str__(self) -> str:
        return f"{self.platform}:{self.architecture}"


def named_target(name: str) -> GpuTarget:
    if not re.fullmatch(r"cuda:sm_[0-9]{2,3}|hip:gfx[0-9a-f]{3,4}", name):
        raise TegulaError(f"unknown GPU target {name!r}; write it like 'cuda:sm_90' or 'hip:gfx942'")
    platform, architecture = name.split(":")
    warp_size = 64 if architecture.startswith("gfx9") else 32
    return GpuTarget(
        platform, architecture, warp_size, 1024 * _SHARED_KIB.get(architecture, _LEAST_SHARED_KIB)
    )


class Facts(NamedTuple):
    """What a GPU kernel is specialised on, beyond its tile IR. The defaults hold for any unfolded grid."""

    aligned: frozenset[int] = frozenset()
    """The places of the IR parameters that are multiples of ALIGNMENT: addresses in bytes, and integers."""
    narrow_offsets: bool = False
    """Every element of every array is fewer than NARROW_OFFSET_LIMIT steps from its element [0, ...]."""
    folded_grid: bool = False
    """The grid is past the limits, so the device runs it in `pieces` of another shape."""
    short_axes: bool = False
    """Every extent is below SHORT_AXIS_LIMIT."""


def extent_places(function: Function) -> list[int]:
    return [
        place
        for place, parameter in enumerate(function.parameters)
        if not parameter.is_buffer and parameter.dtype is int64 and parameter.bounds[0] >= 0
    ]


def alignable_parameters(function: Function) -> list[int]:
    """The places of the parameters whose alignment can change the code: those behind addresses and masks."""
    sources: dict[Value, list[Value]] = {}
    waiting: list[Value] = []
    for op in function.body.walk():
        for source, destination in region_flows(op):
            sources.setdefault(destination, []).append(source)
        if op.definition.effect in (Effect.READ, Effect.WRITE):
            waiting += op.operands[:3]
        elif op.definition.effect is Effect.NONE:
            sources |= dict.fromkeys(op.results, op.operands)
    behind = reached(waiting, sources)
    return [
        place
        for place, parameter in enumerate(function.parameters)
        if parameter in behind and (parameter.is_buffer or parameter.dtype.is_integer)
    ]


def facts_of(function: Function, grid: Grid, values: Sequence[int | float], reach: int) -> Facts:
    """The facts of a launch.

    `values` has an address for each buffer and a number for each scalar. `reach` is the greatest distance
    in steps from an array's element [0, ...] to another of its elements.
    """
    aligned = frozenset(place for place in alignable_parameters(function) if values[place] % ALIGNMENT == 0)
    short_axes = all(values[place] < SHORT_AXIS_LIMIT for place in extent_places(function))
    return Facts(aligned, reach < NARROW_OFFSET_LIMIT, needs_folding(grid), short_axes)


def needs_folding(grid: Grid) -> bool:
    return math.prod(grid) > MOST_BLOCKS or any(extent > limit for extent, limit in zip(grid, GRID_LIMITS))


class Piece(NamedTuple):
    """One launch on the device."""

    device_grid: Grid
    numbers: tuple[int, int, int, int]
    """The extents of the caller's grid, and how many of its blocks come before this piece."""


def pieces(grid: Grid) -> Iterator[Piece]:
    """Launches within the limits that cover a grid. The last may have spare blocks, which do nothing."""
    if not needs_folding(grid):
        yield Piece(grid, (*grid, 0))
        return
    total, width = math.prod(grid), GRID_LIMITS[0]
    most = width * min(MOST_BLOCKS // width, GRID_LIMITS[1])
    for first in range(0, total, most):
        blocks = min(most, total - first)
        height = -(-blocks // width)
        yield Piece((-(-blocks // height), height, 1), (*grid, first))


class Parameter(NamedTuple):
    """A parameter of the Triton kernel. IR parameters that the kernel never reads have none."""

    source: str
    """"argument" for an IR parameter, "grid" for an entry of `Piece.numbers`, or "scratch"."""
    place: int
    """Which IR parameter, or which entry."""
    type: str
    """Triton's name for it, such as "*bf16" or "i64". A bool is an "i32", and a 16-bit float an "fp32"."""


def launch_checks(function: Function) -> list[Op]:
    """The checks on the arguments and the grid alone. The host carries them out, and the kernel does not."""
    uniform, checks = set(function.parameters), []
    for op in function.body.ops:
        computable = op.definition.elementwise or op.name in ("constant", "block_num", "check")
        if computable and uniform.issuperset(op.operands) and not any(result.shape for result in op.results):
            uniform.update(op.results)
            checks += [op] if op.name == "check" else []
    return checks

"""Descriptions of the routines that loops call. Every argument is an int64; addresses count bytes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from tegula.ir.types import DType


@dataclass(frozen=True)
class Prefetch:
    """(address): starts to bring one line into the cache."""


@dataclass(frozen=True)
class Argsort:
    """(keys, present, order, work): the first `count` positions of the stable order of `length` int64 keys.

    Positions whose byte in `present` is 0 go last.
    """

    length: int
    count: int

    @property
    def work_items(self) -> int:
        return 4 * self.length + 2


@dataclass(frozen=True)
class Multiplier:
    """(a, a_stride, b, b_stride, c, rows, depth, columns, fresh): `c += a @ b`, or `=` if `fresh`.

    Strides are those of rows. `rows` rows of `c` are in registers at a time.
    """

    dtype: DType
    operands: tuple[DType, DType]
    """Where these are narrower than `dtype`, `group` neighbours along the sum make one word."""
    rows: int
    lanes: int

    @property
    def group(self) -> int:
        return self.dtype.bits // self.operands[0].bits


@dataclass(frozen=True)
class DotKernel(Multiplier):
    """It takes `b` transposed, and sums along its vectors."""

    c_stride: int
    streams_a: bool
    """Which operand passes by once, while the other stays in the cache."""
    width: ClassVar[int] = 4

    def __str__(self) -> str:
        return f"dots_{self.operands[0]}_{self.rows}x{self.width}"


@dataclass(frozen=True)
class MicroKernel(Multiplier):
    """Its vectors run along rows, of which all `width` columns can be read. `depth` counts words.

    It also takes (a_step, c_stride), of which the first is the distance between the words of a row of `a`.
    Meanwhile it prefetches rows, given by (address, stride, count) for each of `fetch_bytes`.
    """

    vectors: int
    flipped: bool = False
    """The bytes of `a` have had their top bit flipped, to suit the instruction's signedness."""
    fetch_bytes: tuple[int, ...] = ()
    lines_ahead: int = 0
    """For a `b` that streams from memory: the lines of a later panel to prefetch with each of its rows."""
    has_short_blocks: bool = False
    """Some blocks are one row shorter, so that they add up to the rows that there are."""
    missing: int = 0
    """The lanes that the last vector lacks, in a tile that is narrower than the block."""
    known: tuple[int | None, ...] = ()
    """The arguments, where they are always the same."""
    is_edge: bool = False
    """It serves only the last few columns."""
    restarts: bool = False
    """It starts a new chain of sums every `LONG_CHAIN` words."""

    @property
    def width(self) -> int:
        return self.vectors * self.lanes - self.missing

    def __str__(self) -> str:
        return f"matmul_{self.operands[0]}_{self.rows}x{self.width}"

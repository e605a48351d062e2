"""Descriptions of the routines that loops call. Every argument is an int64; addresses count bytes."""

from __future__ import annotations

from dataclasses import dataclass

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
class MicroKernel:
    """(a, a_stride, b, b_stride, c, rows, depth, columns, fresh, *fetches): `c += a @ b`, or `=` if `fresh`.

    Strides are those of rows. All `width` columns of `b` and `c` can be read. `rows` rows of `c` are in
    registers at a time. Meanwhile it prefetches rows (address, stride, count) of each of `fetch_bytes`.
    """

    dtype: DType
    operands: tuple[DType, DType]
    """Where these are narrower than `dtype`, the `group` neighbours along the sum are one word of each."""
    rows: int
    vectors: int
    lanes: int
    c_stride: int
    flipped: bool = False
    """The bytes of `a` have had their top bit flipped, to suit the instruction's signedness."""
    fetch_bytes: tuple[int, ...] = ()
    lines_ahead: int = 0
    """For a `b` that streams from memory: the lines of a later panel to prefetch with each of its rows."""
    is_edge: bool = False
    """It serves only the last few columns."""

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def group(self) -> int:
        return self.dtype.bits // self.operands[0].bits

    def __str__(self) -> str:
        return f"matmul_{self.operands[0]}_{self.rows}x{self.width}"

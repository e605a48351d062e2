"""Descriptions of the routines that loops call. Every argument is an int64; addresses count bytes."""

from __future__ import annotations

from dataclasses import dataclass

from tegula.ir.types import DType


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
    """(a, a_stride, b, b_stride, c, rows, depth, columns, fresh): `c += a @ b`, or `c = a @ b` if `fresh`.

    Strides are those of rows. `b` can be read for all `vectors` registers of each row, and so can `c`.
    It takes `rows` rows of `c` at a time into registers.
    """

    dtype: DType
    rows: int
    vectors: int
    lanes: int
    c_stride: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def __str__(self) -> str:
        return f"matmul_{self.dtype}_{self.rows}x{self.width}_{self.c_stride}"

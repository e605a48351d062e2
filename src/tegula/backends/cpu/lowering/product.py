"""One matrix product, with its operands in the dtypes that the processor multiplies."""

from __future__ import annotations

from typing import NamedTuple

from tegula.backends.cpu.lowering.packing import Matrix, Range
from tegula.backends.cpu.target import Target
from tegula.ir.bounds import fits
from tegula.ir.index import Apply, Expr, apply
from tegula.ir.types import DType, bfloat16, int8, int16, uint8

FEW_ROWS = 16
"""With this few rows, each element of B is used too seldom for packing to pay."""


class Product(NamedTuple):
    """`c += a @ b` over the ranges of m, k and n, or `=` if `fresh`. `c` is a row-major matrix's address."""

    a: Matrix
    b: Matrix
    c: Expr
    dtype: DType
    ranges: list[Range]
    fresh: Expr
    length: int
    """The most that the range of k can span."""
    continues: bool
    """The terms that follow these come next."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.a.shape[-2], self.b.shape[-1]

    def transposed(self) -> Product:
        """The same sums, for a `c` that is column-major."""
        return self._replace(a=self.b.transposed(), b=self.a.transposed(), ranges=self.ranges[::-1])


def ceildiv(a: int, b: int) -> int:
    return -(-a // b)


def operands(product: Product, target: Target) -> tuple[Matrix, Matrix, bool]:
    """The operands in the dtypes that the micro-kernel multiplies, and whether A's top bits were flipped."""
    a, b, _, dtype, *_ = product
    if a.tile.dtype is bfloat16 and target.has_avx512 and "avx512bf16" in target.features:
        return a, b, False
    left, right = _unwidened(a.tile), _unwidened(b.tile)
    has_byte_dot = ("avx512vnni" if target.has_avx512 else "avxvnni") in target.features
    if dtype.bits != 32 or not dtype.is_integer or not target.is_x86:
        return a.converted(dtype), b.converted(dtype), False
    if not (has_byte_dot and {left.dtype, right.dtype} <= {int8, uint8}):
        # Every x86 multiplies pairs of int16 and adds them, which wraps just as int32 does.
        if all(fits(tile.dtype.limits, int16) for tile in (left, right)):
            return a._replace(tile=left).converted(int16), b._replace(tile=right).converted(int16), False
        return a.converted(dtype), b.converted(dtype), False
    # The instruction multiplies unsigned bytes by signed ones.
    flipped = left.dtype is right.dtype
    if flipped:
        left = apply("bitcast", left ^ 0x80, dtype=uint8 if left.dtype is int8 else int8)
    return a._replace(tile=left), b._replace(tile=right), flipped


def _unwidened(tile: Expr) -> Expr:
    exact = isinstance(tile, Apply) and tile.name == "convert" and fits(tile.args[0].dtype.limits, tile.dtype)
    return tile.args[0] if exact else tile

"""The matrix product."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tegula.errors import CompileError
from tegula.ir.types import TileType, broadcast_shapes, float16, int8, int32
from tegula.language.operands import TileLike, as_tile, describe, promote, to_value, wrap
from tegula.language.tracing import builtin, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile


@builtin
def matmul(input: Tile, other: Tile, acc: TileLike | None = None, *, precision: str | None = None) -> Tile:
    """`input @ other`, plus `acc` if given. Leading axes broadcast, and vectors work as in NumPy.

    Floats of up to 32 bits give float32, and integers of up to 16 int32. The inner sum leaves absent
    elements out. `precision="tf32"` lets a GPU round float32 operands; a CPU never does.
    """
    a, b = as_tile(input), as_tile(other)
    if precision not in (None, "tf32"):
        raise CompileError(f'precision is {describe(precision)}; use None or "tf32"')
    if not a.ndim or not b.ndim:
        raise CompileError(f"matmul needs two tiles, but got {describe(input)} and {describe(other)}; use *")
    left, right = a[None, :] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    shapes = f"{list(a.shape)} by {list(b.shape)}"
    if left.shape[-1] != right.shape[-2]:
        raise CompileError(
            f"cannot multiply {shapes}: the inner extents are {left.shape[-1]} and {right.shape[-2]}; "
            "make them equal, or transpose an operand with .T"
        )
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if batch is None:
        raise CompileError(f"cannot multiply {shapes}: the leading axes do not broadcast")

    dtype, weak = promote(a, b)
    if dtype.is_bool:
        dtype = int8
    elif a.dtype.is_float8 and b.dtype.is_float8:
        # It holds both kinds exactly, and a GPU has fast products of it.
        dtype = float16
    elif dtype.is_float8:
        dtype = dtype.compute_type
    result = int32 if not dtype.is_float and dtype.bits < 32 else dtype.compute_type
    m, k, n = left.shape[-2], left.shape[-1], right.shape[-1]
    builder = ir()
    bounds = [builder.constant(bound) for extent in (m, k, n) for bound in (0, extent)]
    operands = [to_value(left, dtype), to_value(right, dtype), builder.constant(0, result), *bounds]
    product = wrap(
        builder.pure("matmul", operands, TileType(result, (*batch, m, n)), precision=precision), weak
    )
    product = product.squeeze([-2] * (a.ndim == 1) + [-1] * (b.ndim == 1))
    return product if acc is None else acc + product

"""Makes complex numbers, and takes them apart."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tegula.errors import CompileError
from tegula.ir.types import complex_of
from tegula.language.absence import alongside
from tegula.language.arithmetic import apply
from tegula.language.operands import (
    TileLike,
    as_tile,
    common_shape,
    describe,
    floating,
    kind_of,
    promote,
    to_value,
    wrap,
)
from tegula.language.tracing import builtin, elementwise, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile


def _part(name: str, tile: Tile) -> Tile:
    return wrap(ir().apply(name, tile.value, dtype=tile.dtype.part), tile.weak)


@builtin
def real(input: TileLike) -> Tile:
    """The real part."""
    tile = as_tile(input)
    return _part("real", tile) if tile.dtype.is_complex else tile


@builtin
def imag(input: TileLike) -> Tile:
    """The imaginary part, which is 0 for a real number."""
    tile = as_tile(input)
    if tile.dtype.is_complex:
        return _part("imag", tile)
    return alongside(wrap(ir().constant(0, tile.dtype), tile.weak), tile)


@elementwise
def complex(real: TileLike, imag: TileLike = 0) -> Tile:
    """The complex number with these parts: complex128 for float64, and complex64 for narrower floats."""
    kind = floating(promote(real, imag))
    if kind.dtype.is_complex:
        raise CompileError(
            f"complex needs real parts, but got {describe(real)} and {describe(imag)}; write a + 1j * b"
        )
    common_shape(real, imag)
    dtype = complex_of(kind.dtype)
    parts = (to_value(part, dtype.part) for part in (real, imag))
    return wrap(ir().apply("complex", *parts, dtype=dtype), kind.weak)


@elementwise
def conj(input: TileLike) -> Tile:
    """The complex conjugate. A real number is its own."""
    return complex(real(input), -imag(input)) if kind_of(input).dtype.is_complex else as_tile(input)


@elementwise
def angle(input: TileLike) -> Tile:
    """The angle from the positive real axis, in [-pi, pi]."""
    x, y = real(input), imag(input)
    return apply("arctan2", y, x, kind=floating(kind_of(x)))

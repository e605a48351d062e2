"""Splits a nest whose indices are clamped or mirrored into a dense interior and its two borders."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tegula.backends.cpu.loops import Nest, extent, places_of
from tegula.backends.cpu.lowering.indices import inside
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.ranges import rewritten
from tegula.ir.index import TRUE, Apply, Const, Expr, Var, apply, slope, where
from tegula.ir.index.pieces import UsualPieces
from tegula.ir.index.polynomials import cannot_wrap, terms_of
from tegula.ir.types import int64


def without_borders(nest: Nest, axis: Var, writer: Writer) -> Nest:
    """Writes the code of the borders along an axis, and gives the nest of what lies between them."""
    pieces = UsualPieces(_offsets(nest), axis)
    if not pieces.affine:
        return nest

    def named(end: Expr) -> Expr:
        return writer.let(end, (0, extent(axis))) if end.variables.isdisjoint(nest.axes) else end

    start, stop = map(named, pieces.interior())
    is_steady = (start.variables | stop.variables).isdisjoint(nest.axes)
    with writer.when(stop - start < extent(axis) if is_steady else TRUE), writer.steps(0, 2) as side:
        border = inside(axis, named(where(side > 0, stop, 0)), named(where(side > 0, extent(axis), start)))
        writer.body.append(replace(nest.masked(border), is_scalar=True))
    return rewritten(nest, pieces.affine).masked(inside(axis, start, stop))


def all_interior(nest: Nest, axis: Var, *, seldom_wraps: bool = False) -> tuple[Expr, Nest]:
    """The test that a nest has no borders along an axis, and the nest for when it passes."""
    pieces = UsualPieces(_offsets(nest), axis, seldom_wraps=seldom_wraps)
    start, stop = pieces.interior()
    test = stop - start >= extent(axis)
    if not pieces.affine or test.constant is False or not test.variables.isdisjoint(nest.axes):
        return TRUE, nest
    return test, rewritten(nest, pieces.affine)


def with_quotient(tile: Expr, axes: Sequence[Var]) -> Expr:
    """Writes a remainder of a position with its quotient, which stays the same over whole runs of a loop."""
    if not (isinstance(tile, Apply) and tile.name == "remainder" and tile.dtype is int64):
        return tile
    a, b = tile.args
    if a.memories or not b.variables.isdisjoint(axes) or all(slope(a, axis) is not Const(1) for axis in axes):
        return tile
    # Dividing by 0 or by 1 leaves no remainder.
    if b.bounds[0] >= 0:
        # In `(x - 1 + n) % n` the n only keeps the sum positive.
        is_added = terms_of(a).get((b,)) == 1 and cannot_wrap(a)
        return (a - b if is_added else a) % apply("maximum", b, 1)
    divisor = where(apply("equal", b, 0), 1, b)
    return a - divisor * (a // divisor)


def _offsets(nest: Nest) -> list[Expr]:
    return [offset for _, offset in places_of(nest)]

"""The index of a tile. Axes are named from the right, so that broadcasting changes no expression."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tegula.ir.index import Const, Expr, Var, as_expr, every, nonnegative, substitute
from tegula.ir.types import Shape

Layout = Callable[[Sequence[Expr | int], Shape], Expr]
"""Where the element at an index lies in a tile's scratch."""


def index_of(shape: Shape) -> list[Expr]:
    """A variable for each axis; or 0, for an axis of extent 1."""
    rank = len(shape)
    return [
        Var(f"i{rank - 1 - axis}", bounds=(0, n - 1)) if n > 1 else Const(0) for axis, n in enumerate(shape)
    ]


def variables(index: Sequence[Expr]) -> tuple[Var, ...]:
    return tuple(entry for entry in index if isinstance(entry, Var))


def element(tile: Expr, shape: Shape, index: Sequence[Expr | int]) -> Expr:
    """The element of a tile at another index, whose last entries it broadcasts to."""
    pairs = zip(reversed(index_of(shape)), map(as_expr, reversed(index)))
    return substitute(tile, {old: new for old, new in pairs if isinstance(old, Var) and old is not new})


def row_major(index: Sequence[Expr | int], shape: Shape) -> Expr:
    return sum(
        (as_expr(entry) * math.prod(shape[axis + 1 :]) for axis, entry in enumerate(index)), as_expr(0)
    )


def unravel(position: Expr, shape: Shape) -> list[Expr]:
    return [position // math.prod(shape[axis + 1 :]) % n for axis, n in enumerate(shape)]


def inside(position: Expr, start: Expr, stop: Expr) -> Expr:
    return every([nonnegative(position - start, likely=True), nonnegative(stop - 1 - position, likely=True)])

"""Offsets that come from data are computed in 32 bits, unless the array is huge.

Such an offset fits, wherever it is used at all, so wrapping arithmetic gives it exactly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from tegula.backends.cpu.costs import SHORT_AXIS
from tegula.backends.cpu.loops import Read, extent
from tegula.ir.index import Apply, Const, Expr, Sum, Var, apply, walk, where
from tegula.ir.index.polynomials import from_terms, terms_of
from tegula.ir.signature import HUGE_BYTES
from tegula.ir.types import int32, int64


def shortened(offset: Expr, axes: Sequence[Var], keep: Callable[[Expr], Expr] = lambda low: low) -> Expr:
    """An equal offset into an array that is not huge. `keep` may put its 32-bit part in scratch."""
    terms = terms_of(offset).items()
    placed = from_terms(term for term in terms if any(_is_data(factor, axes) for factor in term[0]))
    moving = placed.variables.intersection(axes)
    rest = offset - placed
    if not moving or any(extent(axis) > SHORT_AXIS for axis in rest.variables.intersection(axes) - moving):
        return offset
    # What moves along only some axes is hoisted, and a lane can scale an index that it loads.
    work = [product for product in terms_of(placed) if any(f.variables >= moving for f in product)]
    if not work or (len(work) == 1 and len(work[0]) == 1 and _is_loaded(work[0][0])):
        return offset
    # Neighbours share all but a small distance, which cannot make the remainder overflow.
    congruent = rest + _steps_apart(placed)
    near = from_terms(
        (product, c)
        for product, c in terms_of(congruent).items()
        if all(factor in axes and factor not in moving for factor in product)
    )
    near = near if max(map(abs, near.bounds)) < HUGE_BYTES else Const(0)
    return near + apply("convert", keep(_low_half(congruent - near)), dtype=int64)


def _is_data(factor: Expr, axes: Sequence[Var]) -> bool:
    nodes = walk([factor], lambda node: not node.variables.isdisjoint(axes))
    return any((isinstance(n, Read) or n.dtype.is_float) and not n.variables.isdisjoint(axes) for n in nodes)


def _is_loaded(index: Expr) -> bool:
    is_widened = isinstance(index, Apply) and index.name == "convert" and index.args[0].dtype.is_integer
    return isinstance(index.args[0] if is_widened else index, Read)


def _steps_apart(placed: Expr) -> Expr:
    """With `int64(i) + 1` for each term `int64(i + 1)`, which leaves the low half as it is."""
    for product, coefficient in terms_of(placed).items():
        match product:
            case [Apply(name="convert", args=(Apply(name="add", args=(index, Const() as step)),)) as term]:
                if index.dtype is int32:
                    wide, distance = (apply("convert", each, dtype=int64) for each in (index, step))
                    placed += (wide + distance - term) * coefficient
    return placed


def _low_half(node: Expr) -> Expr:
    if isinstance(node, Sum):
        products = (
            reduce(Expr.__mul__, map(_low_half, product), _low_half(Const(coefficient)))
            for product, coefficient in node.terms.items()
        )
        return reduce(Expr.__add__, products)
    if isinstance(node, Apply) and node.dtype is int64:
        if node.name == "convert" and node.args[0].dtype.is_integer:
            return _low_half(node.args[0])
        if node.name == "where":
            return where(node.args[0], *map(_low_half, node.args[1:]))
    return apply("convert", node, dtype=int32)

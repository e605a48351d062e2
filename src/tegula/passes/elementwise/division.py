"""Quotients and remainders. An integer divided by 0 gives 0."""

from __future__ import annotations

from tegula.passes.elementwise.lanes import Lanes
from tegula.passes.elementwise.table import expands


def _truncated(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The quotient toward zero, which for floats may be a little off a whole number, and the rest."""
    if a.dtype.is_float:
        rest = a.fmod(b)
        return (a - rest) / b, rest
    quotient = a.quotient(b)
    return quotient, b.eq(0).select(0, a - quotient * b)


def _has_other_sign(rest: Lanes, b: Lanes) -> Lanes:
    return rest.ne(0) & ((rest < 0) ^ (b < 0))


@expands("div", 8)
def div(a: Lanes, b: Lanes) -> Lanes:
    return a / b if a.dtype.is_float else a.quotient(b)


@expands("fmod", 20)
def fmod(a: Lanes, b: Lanes) -> Lanes:
    return a.fmod(b) if a.dtype.is_float else _truncated(a, b)[1]


@expands("remainder", 24)
def remainder(a: Lanes, b: Lanes) -> Lanes:
    rest = fmod(a, b)
    rest = _has_other_sign(rest, b).select(rest + b, rest)
    return rest.copy_sign(b) if a.dtype.is_float else rest


@expands("floor_divide", 30)
def floor_divide(a: Lanes, b: Lanes) -> Lanes:
    quotient, rest = _truncated(a, b)
    quotient = _has_other_sign(rest, b).select(quotient - 1, quotient)
    if not a.dtype.is_float:
        return quotient
    whole, ratio = quotient.round("floor"), a / b
    return b.eq(0).select(ratio, (quotient - whole > 0.5).select(whole + 1, whole).copy_sign(ratio))

"""Quotients and remainders. An integer divided by 0 gives 0, and nothing traps."""

from __future__ import annotations

import math

from tegula.backends.cpu.elementwise.floats import (
    FRACTION_BITS,
    copy_sign,
    magnitude,
    multiply_add,
    round_to_whole,
    split_in_halves,
)
from tegula.backends.cpu.elementwise.lanes import with_libm_fallback
from tegula.backends.cpu.llvm.builder import F32, F64, Val


def div(a: Val, b: Val) -> Val:
    if a.type.kind == "f":
        return a / b
    select = a.builder.select
    # Dividing by 0 or -1 can trap, and multiplying by them gives the answer.
    special = b.eq(0) | b.eq(-1) if a.type.kind == "i" else b.eq(0)
    divisor = select(special, 1, b)
    if a.type.lanes == 1 or a.type.bits == 64 or b.is_literal:
        quotient = a // divisor
    else:
        # Vector units divide only floats, which is exact enough here. LLVM does better still for a constant.
        real = F64 if a.type.bits == 32 else F32
        quotient = (a.cast(real) / divisor.cast(real)).cast(a.type)
    return select(special, select(b.eq(0), 0, -a), quotient)


def fmod(a: Val, b: Val) -> Val:
    return _float_fmod(a, b) if a.type.kind == "f" else _truncated(a, b)[1]


def _truncated(a: Val, b: Val) -> tuple[Val, Val]:
    """The quotient toward zero, which for floats may be a little off a whole number, and the rest."""
    if a.type.kind == "f":
        rest = _float_fmod(a, b)
        return (a - rest) / b, rest
    quotient = div(a, b)
    return quotient, a.builder.select(b.eq(0), 0, a - quotient * b)


def _float_fmod(a: Val, b: Val) -> Val:
    builder = a.builder
    dividend, divisor = magnitude(a), magnitude(b)
    # While this is under the limit, it is right or one too large, and the subtraction is exact.
    quotient = round_to_whole(dividend / divisor, "trunc")
    if builder.target.has_fma:
        limit = 2.0 ** FRACTION_BITS[a.type.bits]
        rest = multiply_add(-quotient, divisor, dividend)
    else:
        limit = 2.0 ** (FRACTION_BITS[a.type.bits] // 2)
        upper, lower = split_in_halves(divisor)
        rest = dividend - quotient * upper - quotient * lower
    rest = builder.select(rest < 0, rest + divisor, rest)
    result = builder.select(dividend < divisor, a, copy_sign(rest, a))
    return with_libm_fallback(
        result, lambda: (quotient >= limit) & (divisor > 0) & (dividend < math.inf), "fmod", a, b
    )


def _has_other_sign(rest: Val, b: Val) -> Val:
    return rest.ne(0) & ((rest < 0) ^ (b < 0))


def remainder(a: Val, b: Val) -> Val:
    rest = fmod(a, b)
    rest = a.builder.select(_has_other_sign(rest, b), rest + b, rest)
    return copy_sign(rest, b) if a.type.kind == "f" else rest


def floor_divide(a: Val, b: Val) -> Val:
    select = a.builder.select
    quotient, rest = _truncated(a, b)
    quotient = select(_has_other_sign(rest, b), quotient - 1, quotient)
    if a.type.kind != "f":
        return quotient
    whole, ratio = round_to_whole(quotient, "floor"), a / b
    return select(b.eq(0), ratio, copy_sign(select(quotient - whole > 0.5, whole + 1, whole), ratio))

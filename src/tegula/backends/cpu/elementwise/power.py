"""Powers of floats and of integers."""

from __future__ import annotations

import math

from tegula.backends.cpu.elementwise.exponential import exp2, exp_of_sum, far_out_of_range
from tegula.backends.cpu.elementwise.floats import (
    clamp,
    copy_sign,
    is_whole,
    magnitude,
    multiply_add,
    wide_product,
)
from tegula.backends.cpu.elementwise.lanes import any_lane
from tegula.backends.cpu.elementwise.logarithm import log2, wide_log
from tegula.backends.cpu.llvm.builder import F32, F64, Val

# Any larger exponent gives the same result: 0, 1 or infinity.
_HUGE_EXPONENT = 2.0**70


def power(base: Val, exponent: Val) -> Val:
    return (_float_power if base.type.kind == "f" else _integer_power)(base, exponent)


def _positive_power(base: Val, exponent: Val) -> Val:
    """exp magnifies the error of its argument, so the logarithm needs more bits than the result."""
    if base.type.bits == 32:
        return exp2(log2(base.cast(F64)) * exponent.cast(F64)).cast(F32)
    logarithm, logarithm_low = wide_log(base)
    product, product_low = wide_product(logarithm, exponent)
    correction = multiply_add(logarithm_low, exponent, product_low)
    in_range = magnitude(product) < far_out_of_range(product)
    return exp_of_sum(product, base.builder.select(in_range, correction, 0))


def _float_power(base: Val, exponent: Val) -> Val:
    select = base.builder.select
    result = _positive_power(magnitude(base), clamp(exponent, -_HUGE_EXPONENT, _HUGE_EXPONENT))
    whole = is_whole(exponent)
    result = select(whole & ~is_whole(exponent * 0.5), copy_sign(result, base), result)
    result = select((base < 0) & (base > -math.inf) & ~whole, math.nan, result)
    return select(base.eq(1) | exponent.eq(0), 1, result)


def _integer_power(base: Val, exponent: Val) -> Val:
    builder = base.builder
    negative = exponent < 0
    # A negative power is 0 unless the base is 1 or -1, and then only its parity matters.
    result = builder.variable(builder.select(negative & base.ne(1) & base.ne(-1), base.like(0), 1))
    remaining = builder.variable(builder.select(negative, exponent & 1, exponent))
    square = builder.variable(base)
    with builder.loop() as done:
        bits, factor = remaining.get(), square.get()
        builder.leave_unless(any_lane(bits.ne(0)), done)
        result.set(result.get() * builder.select((bits & 1).ne(0), factor, 1))
        square.set(factor * factor)
        remaining.set(bits >> 1)
    return result.get()

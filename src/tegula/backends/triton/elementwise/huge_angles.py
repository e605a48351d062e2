"""The reduction of huge arguments of sin, cos and tan, for which a GPU has no C library to call."""

from __future__ import annotations

import math

from tegula.backends.triton.source import where
from tegula.backends.triton.tiles import any_lane
from tegula.ir.types import float32, float64
from tegula.passes.elementwise import trigonometric
from tegula.passes.elementwise.floats import exponent_bias, nearest_multiple, split_in_halves
from tegula.passes.elementwise.lanes import Lanes

# A digit times half of a float64 is exact.
_DIGIT_BITS = 26


def _digits_of_two_over_pi(count: int) -> list[int]:
    one = 1 << _DIGIT_BITS * (count + 2)

    def arctangent_of_inverse(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(one.bit_length() // 4))

    pi = 16 * arctangent_of_inverse(5) - 4 * arctangent_of_inverse(239)
    ratio = (2 * one << _DIGIT_BITS * count) // pi
    return [ratio >> _DIGIT_BITS * place & (1 << _DIGIT_BITS) - 1 for place in reversed(range(count))]


def _exact_sum(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded sum and its error, whichever of the two is larger."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _reduce_exactly(x: Lanes, step: float, phase: float) -> tuple[Lanes, Lanes]:
    """Multiplies by 2 / pi digit by digit, and takes whole numbers out at once so that nothing is rounded."""
    code, wide = x.raw.code, x.to(float64) * (0.5 / step)
    # No float64 is within 2^-62 of a quarter turn, and then 53 more bits are needed.
    digits = _digits_of_two_over_pi((exponent_bias(x) + 62 + 53) // _DIGIT_BITS + 2)
    parts = [code.variable(part.raw) for part in ([wide] if x.dtype is float32 else split_in_halves(wide))]
    count, rest, error = (code.variable(wide.raw.like(start), x.raw.shape) for start in (0, phase / step, 0))
    with code.repeat(len(digits)) as place:
        digit = wide.raw.like(0)
        for index, known in enumerate(digits):
            digit = where(place.eq(index), known, digit)
        for part in parts:
            part.set(part.get() * 2.0**-_DIGIT_BITS)
            product = wide.holding(part.get() * digit)
            product -= (product * 0.25).round("rint") * 4
            total, lost = _exact_sum(wide.holding(rest.get()), product)
            whole, _ = nearest_multiple(total)
            count.set(count.get() + whole.raw)
            total -= whole
            if x.dtype is float64:
                total, lost = _exact_sum(total, lost + wide.holding(error.get()))
                error.set(lost.raw)
            rest.set(total.raw)
    _, steps = nearest_multiple(x.holding(count.get().to(x.dtype)))
    return x.holding((rest.get() * (math.pi * step)).to(x.dtype)), steps


def reduce(x: Lanes, step: float, phase: float) -> tuple[Lanes, Lanes]:
    code, huge = x.raw.code, trigonometric.is_huge(x)
    r, count = quick = trigonometric.reduce.general(x, step, phase)
    variables = [code.variable(each.raw) for each in quick]
    with code.block(f"if {any_lane(huge.raw)}"):
        for variable, exact, rough in zip(variables, _reduce_exactly(x, step, phase), quick):
            variable.set(huge.select(exact, rough).raw)
    return r.holding(variables[0].get()), count.holding(variables[1].get())

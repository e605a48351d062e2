"""The float32 functions that a GPU has a quicker way to, from its approximate 2^x and 1 / x."""

from __future__ import annotations

from tegula.ir.folding import exact_number
from tegula.ir.types import float32
from tegula.passes.elementwise import exponential, floats
from tegula.passes.elementwise.exponential import LOG2_E
from tegula.passes.elementwise.lanes import Lanes, Replacements

# Adding this to a float32 rounds it to a whole number, and leaves that as a biased exponent in the low bits.
_TO_EXPONENT = 1.5 * 2**23 + 127


def _normal_exp2(x: Lanes) -> Lanes:
    """The instruction is good to 2 ulp, but flushes subnormals."""
    if x.raw.code.platform == "cuda":
        return x.holding(x.raw.assembly("ex2.approx.ftz.f32 $0, $1;", "f"))
    return x.holding(x.raw.call("exp2"))


def _exp(x: Lanes) -> Lanes:
    """Rounding x log2(e) would cost many ulp, so a normal power of two is taken out within a multiply-add."""
    upper = exact_number(LOG2_E, float32)
    biased = x.multiply_add(upper, _TO_EXPONENT)
    biased = x.holding(biased.raw.call("maximum", _TO_EXPONENT - 126).call("minimum", _TO_EXPONENT + 127))
    rest = x.multiply_add(LOG2_E - upper, x.multiply_add(upper, _TO_EXPONENT - biased))
    return _normal_exp2(rest) * floats.from_bits(floats.bits_of(biased) << 23)


def _exp2(x: Lanes) -> Lanes:
    tiny = x < -126
    power = _normal_exp2(tiny.select(x + 32, x))
    return tiny.select(power * 2.0**-32, power)


def _divide_moderate(a: Lanes, b: Lanes) -> Lanes:
    """Unlike exact division, this has no branch."""
    inverse = b.holding(b.raw.code.elementwise(f"{b.raw.like(1)} / {b.raw}", float32, b.raw))
    estimate = a * inverse
    return (-estimate).multiply_add(b, a).multiply_add(inverse, estimate)


FLOAT32_REPLACEMENTS: Replacements = {
    exponential.exp: _exp,
    exponential.exp2: _exp2,
    exponential.normal_exp2: _normal_exp2,
    floats.divide_moderate: _divide_moderate,
}

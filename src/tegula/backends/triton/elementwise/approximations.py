"""The float32 functions that a GPU has a quicker way to, from its approximate 2^x and 1 / x."""

from __future__ import annotations

from tegula.ir.folding import exact_number
from tegula.ir.types import float32
from tegula.passes.elementwise import exponential, floats
from tegula.passes.elementwise.exponential import LOG2_E
from tegula.passes.elementwise.lanes import Lanes, Replacements

# Adding this to a float32 rounds it to a whole number, and leaves that as a biased exponent in the low bits.
_TO_EXPONENT = 1.5 * 2**23 + 127


def _on_nvidia(x: Lanes) -> bool:
    return bool(x.raw.code.platform == "cuda")


def _instruction(name: str, x: Lanes) -> Lanes:
    return x.holding(x.raw.assembly(f"{name}.f32 $0, $1;", "f"))


def _normal_exp2(x: Lanes) -> Lanes:
    """The instruction is good to 2 ulp, but flushes subnormals."""
    return _instruction("ex2.approx.ftz", x) if _on_nvidia(x) else x.holding(x.raw.call("exp2"))


def _normal_reciprocal(x: Lanes) -> Lanes:
    """Good to 1 ulp where the operand and the result are normal."""
    return (
        _instruction("rcp.approx.ftz", x)
        if _on_nvidia(x)
        else x.holding(x.raw.code.elementwise(f"{x.raw.like(1)} / {x.raw}", float32, x.raw))
    )


def _saturated(x: Lanes) -> Lanes:
    """Clamped to [0, 1], which NVIDIA's multiply-add does for nothing. NaN gives 0."""
    if _on_nvidia(x):
        return _instruction("cvt.sat.f32", x)
    return x.holding(x.raw.call("maximum", 0).call("minimum", 1))


def _exp_times_power(x: Lanes, n: Lanes) -> Lanes:
    upper = exact_number(LOG2_E, float32)
    return _normal_exp2(x.multiply_add(LOG2_E - upper, x.multiply_add(upper, n)))


def _power_of_two(biased: Lanes) -> Lanes:
    return floats.from_bits(floats.bits_of(biased) << 23)


def _exp(x: Lanes) -> Lanes:
    """Rounding x log2(e) would cost many ulp, so a normal power of two is taken out within a multiply-add."""
    biased = _saturated(x.multiply_add(LOG2_E / 253, 126 / 253)).multiply_add(253, _TO_EXPONENT - 126)
    return _exp_times_power(x, _TO_EXPONENT - biased) * _power_of_two(biased)


def _exp2(x: Lanes) -> Lanes:
    if _on_nvidia(x):
        return _instruction("ex2.approx", x)
    tiny = x < -126
    power = _normal_exp2(tiny.select(x + 32, x))
    return tiny.select(power * 2.0**-32, power)


def _sigmoid(x: Lanes) -> Lanes:
    """2^n / (2^n + exp(-x) 2^n), for an n that keeps the divisor near 1 until the result is subnormal."""
    biased = _saturated(x * (-LOG2_E / 126)).multiply_add(-126, _TO_EXPONENT)
    power = _power_of_two(biased)
    divisor = (power + _exp_times_power(-x, biased - _TO_EXPONENT)).raw
    finite = f"tl.minimum({divisor}, {divisor.like(2.0**100)}, propagate_nan=tl.PropagateNan.ALL)"
    return power * _divide_moderate(x.like(1), x.holding(divisor.code.elementwise(finite, float32, divisor)))


def _divide_moderate(a: Lanes, b: Lanes) -> Lanes:
    """Unlike exact division, this has no branch."""
    inverse = _normal_reciprocal(b)
    estimate = a * inverse
    return (-estimate).multiply_add(b, a).multiply_add(inverse, estimate)


FLOAT32_REPLACEMENTS: Replacements = {
    exponential.exp: _exp,
    exponential.exp2: _exp2,
    exponential.sigmoid: _sigmoid,
    exponential.normal_exp2: _normal_exp2,
    floats.divide_moderate: _divide_moderate,
}

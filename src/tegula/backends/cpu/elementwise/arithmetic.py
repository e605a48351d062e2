"""The arithmetic of `Lanes` in LLVM's instructions."""

from __future__ import annotations

import math

from tegula.backends.cpu.elementwise import avx512, halves
from tegula.backends.cpu.elementwise.lanes import any_lane, with_libm_fallback
from tegula.backends.cpu.llvm.builder import F32, F64, U32, U64, Type, Val, register_type
from tegula.ir.philox import philox
from tegula.ir.types import DType, float32, float64, int32, uint32
from tegula.passes.elementwise import plain, products, trigonometric
from tegula.passes.elementwise.floats import at_most, fraction_bits, round_by_adding, split_in_halves
from tegula.passes.elementwise.lanes import Lanes, Operand, Replacements


def _unless_huge(result: Lanes, name: str, x: Lanes) -> Lanes:
    return with_libm_fallback(result, lambda: trigonometric.is_huge(x), name, x)


def _multiply_high(a: Lanes, b: Lanes) -> Lanes:
    builder, (_, bits, lanes) = a.raw.builder, a.raw.type
    if bits == 32 and lanes > 1 and builder.target.is_x86:
        # The even lanes and then the odd ones, each where they are.
        x, y, low = a.raw.bitcast(U64), b.raw.bitcast(U64), uint32.limits[1]
        even, odd = (each.bitcast(U32) for each in ((x & low) * (y & low), (x >> 32) * (y >> 32)))
        return a.holding(builder.shuffle(even, odd, [lane % 2 * lanes + (lane | 1) for lane in range(lanes)]))
    if bits < 64 or min(lanes, builder.target.vector_bytes // 8) > 2:
        return products.multiply_high.general(a, b)
    # Two lanes of 64 bits are quicker one at a time.
    wide = Type("u", 128)
    return a.holding((a.raw.cast(wide) * b.raw.cast(wide) >> 64).cast(a.raw.type))


def _random_pairs(key: Lanes, counter: Lanes) -> tuple[Lanes, Lanes]:
    """x86 multiplies the low halves of wide lanes, so words that stay in those need no shuffles."""
    return (philox if key.raw.builder.target.is_x86 else products.random_pairs.general)(key, counter)


_REPLACEMENTS: Replacements = {
    products.multiply_high: _multiply_high,
    products.random_pairs: _random_pairs,
    plain.count_ones: lambda bits: bits.intrinsic("ctpop"),
    trigonometric.sin: lambda x: _unless_huge(trigonometric.sin.general(x), "sin", x),
    trigonometric.cos: lambda x: _unless_huge(trigonometric.cos.general(x), "cos", x),
    trigonometric.tan: lambda x: _unless_huge(trigonometric.tan.general(x), "tan", x),
}
_WITH_AVX512 = {
    float32: {**_REPLACEMENTS, **avx512.REPLACEMENTS, **avx512.FLOAT32_REPLACEMENTS},
    float64: {**_REPLACEMENTS, **avx512.REPLACEMENTS},
}


class CpuLanes(Lanes):
    """One LLVM value. 16-bit floats are held as their bits."""

    __slots__ = ()
    raw: Val

    @property
    def replacements(self) -> Replacements:
        has_avx512 = self.raw.builder.target.has_avx512
        return _WITH_AVX512.get(self.dtype, _REPLACEMENTS) if has_avx512 else _REPLACEMENTS

    @property
    def fuses(self) -> bool:
        return self.raw.builder.target.has_fma

    def intrinsic(self, name: str, *others: Lanes) -> Lanes:
        return self.holding(self.raw.builder.intrinsic(name, self.raw, *(other.raw for other in others)))

    def select_raw(self, chosen: Val, otherwise: Val) -> Val:
        return self.raw.builder.select(self.raw, chosen, otherwise)

    def bitcast(self, dtype: DType) -> Lanes:
        return self.holding(self.raw.bitcast(register_type(dtype)), dtype)

    def to(self, dtype: DType) -> Lanes:
        if self.dtype.is_narrow_float:
            return halves.widen(self).to(dtype)
        if dtype.is_narrow_float:
            return halves.narrow(self, dtype)
        return self.holding(self.raw.cast(register_type(dtype)), dtype)

    def multiply_add(self, factor: Operand, addend: Operand) -> Lanes:
        operands = (self.like(operand).raw for operand in (self, factor, addend))
        return self.holding(self.raw.builder.multiply_add(*operands))

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs")

    def copy_sign(self, sign: Lanes) -> Lanes:
        return self.intrinsic("copysign", sign)

    def sqrt(self) -> Lanes:
        return self.intrinsic("sqrt")

    def round(self, mode: str) -> Lanes:
        target = self.raw.builder.target
        if target.is_x86 and "sse4.1" not in target.features:
            # Here LLVM would call the C library for each lane.
            return round_by_adding(self, mode)
        return self.intrinsic("roundeven" if mode == "rint" else mode)

    def saturate(self, dtype: DType) -> Lanes:
        """LLVM's own saturating conversion goes lane by lane on x86."""
        low, high = dtype.limits
        spare_bits = max(0, high.bit_length() - fraction_bits(self) - 1)
        number = self.ne(self).select(0, self) if low else self
        # A NaN fails this test. With 0 as its limit, LLVM would not see a maximum in it.
        least = low or -0.5
        fitting = at_most((number > least).select(number, least), high >> spare_bits << spare_bits)
        whole, target = fitting.to(int32 if dtype.bits < 32 else dtype), self.raw.builder.target
        if dtype.bits < 32 and target.is_x86 and not target.has_avx512:
            # These limits change nothing, but let LLVM narrow the lanes by packing them.
            whole = plain.minimum(plain.maximum(whole, whole.like(low)), whole.like(high))
        result = whole.to(dtype)
        return (self >= float(high + 1)).select(high, result) if spare_bits else result

    def fmod(self, divisor: Lanes) -> Lanes:
        top, bottom = abs(self), abs(divisor)
        # While this is under the limit, it is right or one too large, and the subtraction is exact.
        quotient = (top / bottom).round("trunc")
        if self.fuses:
            limit = 2.0 ** fraction_bits(self)
            rest = (-quotient).multiply_add(bottom, top)
        else:
            limit = 2.0 ** (fraction_bits(self) // 2)
            upper, lower = split_in_halves(bottom)
            rest = top - quotient * upper - quotient * lower
        rest = (rest < 0).select(rest + bottom, rest)
        result = (top < bottom).select(self, rest.copy_sign(self))
        return with_libm_fallback(
            result, lambda: (quotient >= limit) & (bottom > 0) & (top < math.inf), "fmod", self, divisor
        )

    def quotient(self, divisor: Lanes) -> Lanes:
        a, b, select = self.raw, divisor.raw, self.raw.builder.select
        # Dividing by 0 or -1 can trap, and multiplying by them gives the answer.
        special = b.eq(0) | b.eq(-1) if a.type.kind == "i" else b.eq(0)
        safe = select(special, 1, b)
        if a.type.lanes == 1 or a.type.bits == 64 or b.is_literal:
            quotient = a // safe
        else:
            # Vector units divide only floats, which is exact enough. LLVM does better still for a constant.
            real = F64 if a.type.bits == 32 else F32
            quotient = (a.cast(real) / safe.cast(real)).cast(a.type)
        return self.holding(select(special, select(b.eq(0), 0, -a), quotient))

    def power(self, exponent: Lanes) -> Lanes:
        builder, negative = self.raw.builder, exponent < 0
        result = builder.variable((negative & self.ne(1) & self.ne(-1)).select(self.like(0), 1).raw)
        # Of a negative power only the parity matters.
        remaining = builder.variable(negative.select(exponent & 1, exponent).raw)
        square = builder.variable(self.raw)
        with builder.loop() as done:
            bits, factor = remaining.get(), square.get()
            builder.leave_unless(any_lane(bits.ne(0)), done)
            result.set(result.get() * builder.select((bits & 1).ne(0), factor, 1))
            square.set(factor * factor)
            remaining.set(bits >> 1)
        return self.holding(result.get())

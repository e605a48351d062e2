"""Building blocks on float32 and float64 values."""

from __future__ import annotations

from collections.abc import Sequence

from tegula.backends.cpu.elementwise import avx512
from tegula.backends.cpu.llvm.builder import Operand, Type, Val

FRACTION_BITS = {32: 23, 64: 52}
EXPONENT_BIAS = {32: 127, 64: 1023}


def bits_of(x: Val) -> Val:
    return x.bitcast(Type("u", x.type.bits))


def from_bits(bits: Val) -> Val:
    return bits.bitcast(Type("f", bits.type.bits))


def has_sign_bit(x: Val) -> Val:
    return x.bitcast(Type("i", x.type.bits)) < 0


def magnitude(x: Val) -> Val:
    return x.builder.intrinsic("fabs", x)


def copy_sign(x: Val, sign: Val) -> Val:
    return x.builder.intrinsic("copysign", x, sign)


def multiply_add(a: Val, b: Operand, c: Operand) -> Val:
    return a.builder.multiply_add(a, b, c)


def at_most(x: Val, limit: float) -> Val:
    """Keeps NaN, in one instruction on x86."""
    return x.builder.minimum(x.like(limit), x)


def clamp(x: Val, low: float, high: float) -> Val:
    """Keeps NaN."""
    return at_most(x.builder.maximum(x.like(low), x), high)


def polynomial(x: Val, coefficients: Sequence[Operand]) -> Val:
    """Horner's rule. The constant term comes first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = multiply_add(result, x, coefficient)
    return result


def rounding_offset(x: Val, step: float = 1) -> float:
    """Adding this to a small number rounds it to a multiple of `step`, which the sum's low bits count."""
    return 1.5 * 2.0 ** FRACTION_BITS[x.type.bits] * step


def nearest_multiple(x: Val, factor: float = 1, step: float = 1) -> tuple[Val, Val]:
    """The multiple of `step` nearest to a small `x * factor`, and an integer whose low bits count steps."""
    offset = rounding_offset(x, step)
    shifted = x + offset if factor == 1 else multiply_add(x, factor, offset)
    return shifted - offset, bits_of(shifted)


def subtract_multiple(x: Val, count: Val, parts: Sequence[float]) -> Val:
    """x minus `count` times the sum of the parts."""
    for part in parts:
        x = multiply_add(count, -part, x)
    return x


def power_of_two(exponent: Val) -> Val:
    """2^exponent, for a whole exponent of a normal number."""
    width = exponent.type.bits
    biased = exponent + (rounding_offset(exponent) + EXPONENT_BIAS[width])
    return from_bits(bits_of(biased) << FRACTION_BITS[width])


def scale(x: Val, exponent: Val) -> Val:
    """x * 2^exponent, for x under 2 and a whole exponent within twice the normal range.

    With AVX-512 the exponent may be any number, and is rounded down.
    """
    select, width = x.builder.select, x.type.bits
    # Underflow is many times slower on some processors, so results that must be 0 skip the arithmetic.
    vanishes = exponent < -EXPONENT_BIAS[width] - FRACTION_BITS[width] - 1
    if x.builder.target.has_avx512:
        return select(vanishes, 0, avx512.scale(x, exponent))
    twice_biased = bits_of(exponent + (rounding_offset(x) + 2 * EXPONENT_BIAS[width]))
    half = twice_biased >> 1
    first, second = (from_bits(part << FRACTION_BITS[width]) for part in (half, twice_biased - half))
    return select(vanishes, 0, x) * first * second


def split_in_halves(x: Val) -> tuple[Val, Val]:
    """The upper half of the significant bits, and the rest."""
    upper = from_bits(bits_of(x) & -(1 << FRACTION_BITS[x.type.bits] // 2 + 1))
    return upper, x - upper


def wide_product(a: Val, b: Val) -> tuple[Val, Val]:
    """The rounded product, and what rounding lost."""
    product = a * b
    if a.builder.target.has_fma:
        return product, multiply_add(a, b, -product)
    (a_upper, a_lower), (b_upper, b_lower) = split_in_halves(a), split_in_halves(b)
    return product, a_upper * b_upper - product + a_upper * b_lower + a_lower * b_upper + a_lower * b_lower


def wide_sum(larger: Val, smaller: Val) -> tuple[Val, Val]:
    """The rounded sum, and what rounding lost. `larger` may also be 0."""
    total = larger + smaller
    return total, smaller - (total - larger)


def rsqrt(x: Val) -> Val:
    if not avx512.has_float32_tables(x):
        return 1 / x.builder.intrinsic("sqrt", x)
    guess = avx512.rough_rsqrt(x)
    residual = multiply_add(-(x * guess), guess, 1)
    # The residual is NaN for 0 and infinity, whose guess is exact.
    return x.builder.select(residual.eq(residual), multiply_add(guess * 0.5, residual, guess), guess)


def round_to_whole(x: Val, mode: str) -> Val:
    builder = x.builder
    if mode in ("round", "odd"):
        size = magnitude(x)
        whole = round_to_whole(size, "trunc")
        away = size - whole >= 0.5 if mode == "round" else (size > whole) & is_whole(whole * 0.5)
        return copy_sign(builder.select(away, whole + 1, whole), x)
    if "sse4.1" in builder.target.features or not builder.target.is_x86:
        return builder.intrinsic("roundeven" if mode == "rint" else mode, x)
    # Here LLVM would call the C library for each lane.
    size, all_whole = magnitude(x), 2.0 ** FRACTION_BITS[x.type.bits]
    nearest = builder.select(size < all_whole, size + all_whole - all_whole, size)
    if mode == "trunc":
        nearest = builder.select(nearest > size, nearest - 1, nearest)
    elif mode != "rint":
        nearest = copy_sign(nearest, x)
        wrong, step = (nearest > x, -1) if mode == "floor" else (nearest < x, 1)
        nearest = builder.select(wrong, nearest + step, nearest)
    return copy_sign(nearest, x)


def is_whole(x: Val) -> Val:
    return round_to_whole(x, "rint").eq(x)

"""Integer operations that LLVM leaves undefined, or that C defines otherwise."""

from __future__ import annotations

from tegula.backends.triton.source import GpuVal, common_shape, unsigned, where


def magnitude(x: GpuVal) -> GpuVal:
    return where(x < 0, -x, x) if x.dtype.kind == "i" else x


def divide_naturals(a: GpuVal, b: GpuVal) -> tuple[GpuVal, GpuVal]:
    """The quotient and remainder, for a dividend of at least 0 and a divisor of at least 1."""
    # Padding lanes may still hold 0.
    divisor = b if b.constant else b.call("maximum", 1)
    return a // divisor, a % divisor


def divide_truncating(a: GpuVal, b: GpuVal) -> tuple[GpuVal, GpuVal]:
    """Divides magnitudes: Triton's analysis of contiguity takes every dividend to be at least 0."""
    sizes = (magnitude(each).bitcast(unsigned(a.dtype)) for each in (a, b))
    quotient, rest = (where(b.eq(0), 0, each.bitcast(a.dtype)) for each in divide_naturals(*sizes))
    if a.dtype.kind == "u":
        return quotient, rest
    return where((a < 0) ^ (b < 0), -quotient, quotient), where(a < 0, -rest, rest)


def divide_flooring(a: GpuVal, b: GpuVal) -> tuple[GpuVal, GpuVal]:
    if a.dtype.kind == "u":
        return divide_truncating(a, b)
    if b.constant is not None and b.constant > 0:
        # The complement of a negative number is natural, and flooring commutes with it.
        sign = a >> a.dtype.bits - 1
        quotient = (a ^ sign) // b ^ sign
        return quotient, a - quotient * b
    quotient, rest = divide_truncating(a, b)
    wraps = rest.ne(0) & ((rest < 0) ^ (b < 0))
    return where(wraps, quotient - 1, quotient), where(wraps, rest + b, rest)


def shift(a: GpuVal, count: GpuVal, *, left: bool) -> GpuVal:
    width = a.dtype.bits
    if count.constant is not None and 0 <= count.constant < width:
        return a << count if left else a >> count
    within = count.bitcast(unsigned(a.dtype)) < width
    count = where(within, count, width - 1)
    shifted = a << count if left else a >> count
    return shifted if a.dtype.kind == "i" and not left else where(within, shifted, 0)


def power(base: GpuVal, exponent: GpuVal) -> GpuVal:
    code = base.code
    result, square = code.variable(base.like(1), common_shape(base, exponent)), code.variable(base)
    known = exponent.constant is not None and exponent.constant >= 0
    with code.repeat(int(exponent.constant or 0).bit_length() if known else base.dtype.bits) as bit:
        factor = square.get()
        result.set(result.get() * where((exponent >> bit.to(base.dtype) & 1).ne(0), factor, 1))
        square.set(factor * factor)
    return where((exponent < 0) & magnitude(base).ne(1), 0, result.get())

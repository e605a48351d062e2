"""The AVX-512 instructions that LLVM does not choose by itself, for vectors of any width."""

from __future__ import annotations

from collections.abc import Sequence

from tegula.backends.cpu.elementwise.lanes import per_register
from tegula.backends.cpu.llvm.builder import F32, I32, Type, Val

_CURRENT_ROUNDING = 4
_POSITIVE_OR_NAN_IN_1_TO_2 = 0b1100
_LEAST_MAGNITUDE_WITH_FIRST_SIGN = 0b0010


def has_float32_tables(x: Val) -> bool:
    """Whether the algorithms tuned for float32 on AVX-512 apply to `x`."""
    return x.type.bits == 32 and x.builder.target.has_avx512


def _unmasked(name: str, *operands: Val, immediate: int | None = None, rounds: bool = True) -> Val:
    builder = operands[0].builder

    def call(*registers: Val) -> Val:
        type = registers[0].type
        return builder.call(
            f"llvm.x86.avx512.{name}.{'ps' if type.bits == 32 else 'pd'}.512",
            type,
            *registers,
            *([] if immediate is None else [builder.const(I32, immediate)]),
            builder.const(type, 0),
            builder.const(Type("u", type.lanes), -1),
            *([builder.const(I32, _CURRENT_ROUNDING)] if rounds else []),
        )

    return per_register(call, *operands)


def scale(x: Val, exponent: Val) -> Val:
    """x * 2^floor(exponent), rounded once."""
    return _unmasked("mask.scalef", x, exponent)


def exponent(x: Val) -> Val:
    """floor(log2(|x|)), which is infinite for 0 and for infinities."""
    return _unmasked("mask.getexp", x)


def mantissa(x: Val) -> Val:
    """x scaled into [1, 2); 1 for zeros and infinity, NaN for negative numbers."""
    return _unmasked("mask.getmant", x, immediate=_POSITIVE_OR_NAN_IN_1_TO_2)


def limit_magnitude(x: Val, limit: float) -> Val:
    """x clamped to [-limit, limit]. NaN is not kept."""
    return _unmasked("mask.range", x, x.like(limit), immediate=_LEAST_MAGNITUDE_WITH_FIRST_SIGN)


def distance_from_multiple(x: Val, fraction_bits: int) -> Val:
    """x minus the nearest multiple of 2^-fraction_bits."""
    return _unmasked("mask.reduce", x, immediate=fraction_bits << 4)


def rough_rsqrt(x: Val) -> Val:
    """1 / sqrt(x) to 14 bits."""
    return _unmasked("rsqrt14", x, rounds=False)


def lookup(table: Sequence[float], index: Val) -> Val:
    """Entries of a table of 16 or 32 float32 values, chosen by the low bits of each index."""
    builder, type = index.builder, F32.times(16)
    low = builder.const(type, table[:16])
    if len(table) == 16:
        return per_register(lambda i: builder.call("llvm.x86.avx512.permvar.sf.512", type, low, i), index)
    high = builder.const(type, table[16:])
    return per_register(
        lambda i: builder.call("llvm.x86.avx512.vpermi2var.ps.512", type, low, i, high), index
    )

"""Between float32 and the 16-bit floats, with no call to a runtime helper."""

from __future__ import annotations

from tegula.backends.cpu.llvm.builder import F16, F32, U16
from tegula.ir.types import DType, bfloat16, float32, int32, uint16, uint32
from tegula.passes.elementwise.floats import bits_of, from_bits
from tegula.passes.elementwise.lanes import Lanes

# The difference between the exponent biases of float32 and float16, in the place of float32's exponent.
_REBIAS = (127 - 15) << 23


def _converts_float16(x: Lanes) -> bool:
    target = x.raw.builder.target
    return "f16c" in target.features or not target.is_x86


def widen(x: Lanes) -> Lanes:
    if x.dtype is bfloat16:
        return from_bits(bits_of(x).to(uint32) << 16)
    if _converts_float16(x):
        # Unfenced, LLVM moves arithmetic to float16, and then may do it lane by lane.
        return x.holding(x.raw.builder.intrinsic("arithmetic.fence", x.raw.bitcast(F16).cast(F32)), float32)
    bits = bits_of(x).to(uint32)
    size = (bits & 0x7FFF).to(int32)
    normal = (size << 13) + (size >= 0x7C00).select(size.like(2 * _REBIAS), _REBIAS)
    positive = (size < 0x400).select(size.to(float32) * 2.0**-24, from_bits(normal))
    return from_bits(bits_of(positive) | (bits & 0x8000) << 16)


def narrow(x: Lanes, dtype: DType) -> Lanes:
    """The 16-bit float nearest to a float32."""
    if dtype is bfloat16:
        # The processors' own instruction flushes subnormals.
        return (x.ne(x).select(0x7FC00000, _round_off(bits_of(x), 16)) >> 16).to(uint16).bitcast(dtype)
    if _converts_float16(x):
        return x.holding(x.raw.cast(F16).bitcast(U16), dtype)
    size = abs(x)
    # The last place of 0.5 is that of a subnormal float16.
    subnormal = bits_of(size + 0.5) - bits_of(x.like(0.5))
    finite = (size < 2.0**-14).select(subnormal, _round_off(bits_of(size) - _REBIAS, 13) >> 13)
    positive = (size < 2.0**16).select(finite, x.ne(x).select(finite.like(0x7E00), 0x7C00))
    return (positive | bits_of(x) >> 16 & 0x8000).to(uint16).bitcast(dtype)


def _round_off(bits: Lanes, count: int) -> Lanes:
    """Carries so that dropping the low `count` bits rounds to nearest-even."""
    return bits + ((1 << count - 1) - 1) + (bits >> count & 1)

"""Runs code in the default floating-point mode, whatever its thread has set."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tegula.backends.cpu.llvm.builder import I32, I64, VOID, LlvmBuilder, Val

_DEFAULT_MXCSR = 0x1F80
_MXCSR_WITHOUT_FLAGS = 0xFFC0


@contextmanager
def default_float_mode(builder: LlvmBuilder) -> Iterator[None]:
    """LLVM moves arithmetic across a change of mode, so only a call that is not inlined is safe inside."""
    own = _mode(builder)
    is_x86 = builder.target.is_x86
    default = own.like(_DEFAULT_MXCSR if is_x86 else 0)
    # Reading the register is cheap, and writing it is not.
    differs = (own & _MXCSR_WITHOUT_FLAGS if is_x86 else own).ne(default)
    with builder.if_(differs, rare=True):
        _set_mode(default)
    yield
    with builder.if_(differs, rare=True):
        _set_mode(own)


def _mode(builder: LlvmBuilder) -> Val:
    if not builder.target.is_x86:
        return builder.call("llvm.aarch64.get.fpcr", I64)
    place = builder.allocate(I32)
    builder.call("llvm.x86.sse.stmxcsr", VOID, place)
    return builder.load(I32, place)


def _set_mode(mode: Val) -> None:
    builder = mode.builder
    if builder.target.is_x86:
        builder.call("llvm.x86.sse.ldmxcsr", VOID, builder.variable(mode).address)
    else:
        builder.call("llvm.aarch64.set.fpcr", VOID, mode)

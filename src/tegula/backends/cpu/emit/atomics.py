"""Atomic updates of one element."""

from __future__ import annotations

from contextlib import nullcontext

from tegula.backends.cpu.elementwise import emit_elementwise
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.llvm.builder import Type, Val
from tegula.backends.cpu.loops import Effect

_NATIVE = {"add": "add", "maximum": "max", "minimum": "min"}


def emit_atomic(emit: Emitter, effect: Effect, value: Val, mask: Val | None) -> None:
    """Sequentially consistent, so that a counter can publish the stores before it."""
    builder, dtype = emit.builder, effect.memory.dtype
    with nullcontext() if mask is None else builder.if_(mask), emit.scope():
        address = emit.place(effect.memory, effect.offset, 1).address
        if dtype.is_float:
            old = _compare_and_swap(effect, address, value)
        else:
            name = "u" * (dtype.kind == "u" and effect.combine != "add") + _NATIVE[effect.combine]
            old = builder.emit(value.type, f"atomicrmw {name} {address}, {value} seq_cst")
        if effect.result:
            builder.store(old, emit.place(effect.result.memory, effect.result.offset, 1).address)


def _compare_and_swap(effect: Effect, address: Val, value: Val) -> Val:
    builder, dtype = value.builder, effect.memory.dtype
    bits = Type("u", dtype.bits)
    expected = builder.variable(
        builder.emit(bits, f"load atomic {bits}, {address} monotonic, align {dtype.itemsize}")
    )
    with builder.loop() as done:
        seen = expected.get()
        old = seen.bitcast(value.type)
        new = emit_elementwise(effect.combine, [old, value], dtype, dtype).bitcast(bits)
        outcome = builder.emit(bits, f"cmpxchg {address}, {seen}, {new} seq_cst monotonic")
        found = builder.emit(bits, f"extractvalue {{{bits}, i1}} {outcome.text}, 0")
        expected.set(found)
        builder.leave_unless(found.ne(seen), done)
    return old

"""Clears a thread's private copy of an array, and merges it into the array."""

from __future__ import annotations

from tegula.backends.cpu.atomic_routines import ClearCopy, MergeCopy
from tegula.backends.cpu.elementwise import emit_elementwise
from tegula.backends.cpu.emit.atomics import update_atomically
from tegula.backends.cpu.llvm.builder import BOOL, I64, PTR, U64, LlvmBuilder, Type, Val, register_type
from tegula.ir import semantics
from tegula.ir.folding import identity


def _blank(builder: LlvmBuilder, routine: ClearCopy | MergeCopy) -> Val:
    """The bits of a vector that changes nothing. Only -0.0 leaves both zeros as they are."""
    dtype, lanes = routine.dtype, builder.target.vector_bytes // routine.dtype.compute_type.itemsize
    number = -0.0 if dtype.is_float and routine.combine == "add" else identity(routine.combine, dtype)
    bits = int(semantics.as_array(number, dtype).view(f"u{dtype.itemsize}"))
    return builder.const(Type("u", dtype.bits, lanes), bits)


def emit_clear(builder: LlvmBuilder, routine: ClearCopy) -> None:
    (copy, count), blank = builder.parameters, _blank(builder, routine)
    with builder.range(0, count, blank.type.lanes) as first:
        builder.store(blank, builder.offset(copy.cast(PTR), first, routine.dtype.itemsize))


def emit_merge(builder: LlvmBuilder, routine: MergeCopy) -> None:
    array, copy, count, replicas, distance, is_alone = builder.parameters
    dtype, blank = routine.dtype, _blank(builder, routine)
    lanes, size = blank.type.lanes, dtype.itemsize
    element, vector = register_type(dtype), register_type(dtype, lanes)

    def combine_into(address: Val, value: Val) -> None:
        old = builder.load(value.type, address)
        builder.store(emit_elementwise(routine.combine, [old, value], dtype, dtype), address)

    with builder.range(0, count, lanes) as first:
        target, source = (builder.offset(each.cast(PTR), first, size) for each in (array, copy))
        with builder.range(1, replicas) as replica:
            combine_into(source, builder.load(vector, builder.offset(source, replica * distance)))
        total = builder.load(vector, source)
        changes = total.bitcast(blank.type.times(1)).ne(blank).bitcast(Type("u", lanes)).cast(U64)
        for is_whole in builder.if_else(changes.eq(2**lanes - 1) & is_alone.ne(0)):
            if is_whole:
                combine_into(target, total)
                continue
            waiting = builder.variable(changes)
            with builder.loop() as done:
                bits = waiting.get()
                builder.leave_unless(bits.ne(0), done)
                lane = builder.intrinsic("cttz", bits, builder.const(BOOL, 1)).cast(I64)
                waiting.set(bits & bits - 1)
                address = builder.offset(target, lane, size)
                value = builder.load(element, builder.offset(source, lane, size))
                for is_plain in builder.if_else(is_alone.ne(0)):
                    if is_plain:
                        combine_into(address, value)
                    else:
                        update_atomically(dtype, routine.combine, "relaxed", address, value)

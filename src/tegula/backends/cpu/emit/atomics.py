"""Atomic updates of one element."""

from __future__ import annotations

from contextlib import nullcontext

from tegula.backends.cpu.elementwise import emit_elementwise
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.llvm.builder import I32, I64, PTR, Type, Val
from tegula.backends.cpu.loops import Update

_NATIVE = {"add": "add", "maximum": "max", "minimum": "min"}
_ORDERS = {"relaxed": "monotonic", "release": "release", "acq_rel": "acq_rel"}


def emit_atomic(emit: Emitter, effect: Update, value: Val, mask: Val | None) -> None:
    builder, dtype = emit.builder, effect.memory.dtype
    with nullcontext() if mask is None else builder.if_(mask), emit.scope():
        address = emit.place(effect.memory, effect.offset, 1).address
        operands = address, value, *map(emit, effect.expected)
        if builder.target.is_x86 or dtype.itemsize == 1:
            old = _update(effect, *operands)
        else:
            found = builder.variable(value)
            for is_aligned in builder.if_else((address.cast(I64) & dtype.itemsize - 1).eq(0)):
                found.set((_update if is_aligned else _update_under_lock)(effect, *operands))
            old = found.get()
        if effect.result:
            builder.store(old, emit.place(effect.result.memory, effect.result.offset, 1).address)


def _bits(effect: Update, value: Val) -> Val:
    return value.bitcast(Type("u", effect.memory.dtype.bits))


def _updated(effect: Update, old: Val, value: Val, expected: Val | None = None) -> Val:
    if expected is not None:
        return value.builder.select(_bits(effect, old).eq(_bits(effect, expected)), value, old)
    dtype = effect.memory.dtype
    return (
        value
        if effect.combine == "exchange"
        else emit_elementwise(effect.combine, [old, value], dtype, dtype)
    )


def _update(effect: Update, address: Val, value: Val, expected: Val | None = None) -> Val:
    dtype, order = effect.memory.dtype, _ORDERS[effect.order]
    if expected is not None:
        # One that fails has still read the element, and so must acquire.
        orders = f"{order} {'acquire' if effect.order == 'acq_rel' else 'monotonic'}"
        return _compare_and_swap(address, _bits(effect, expected), _bits(effect, value), orders).bitcast(
            value.type
        )
    if effect.combine == "exchange":
        return value.builder.emit(value.type, f"atomicrmw xchg {address}, {value} {order}")
    if dtype.is_float:
        return _update_by_retrying(effect, address, value)
    name = "u" * (dtype.kind == "u" and effect.combine != "add") + _NATIVE[effect.combine]
    return value.builder.emit(value.type, f"atomicrmw {name} {address}, {value} {order}")


def _update_under_lock(effect: Update, address: Val, value: Val, expected: Val | None = None) -> Val:
    """Arm's atomic instructions fault on an unaligned element, so the kernel's blocks take turns at those."""
    builder = value.builder
    builder.module.declarations["unaligned_lock"] = "@unaligned_lock = internal global i32 0"
    lock = Val(builder, PTR, "@unaligned_lock")
    with builder.loop() as taken:
        builder.leave_unless(builder.emit(I32, f"atomicrmw xchg {lock}, i32 1 seq_cst").ne(0), taken)
    old = builder.load(value.type, address)
    builder.store(_updated(effect, old, value, expected), address)
    builder.do(f"store atomic i32 0, {lock} seq_cst, align 4")
    return old


def _compare_and_swap(address: Val, expected: Val, new: Val, orders: str) -> Val:
    outcome = new.builder.emit(new.type, f"cmpxchg {address}, {expected}, {new} {orders}")
    return new.builder.emit(new.type, f"extractvalue {{{new.type}, i1}} {outcome.text}, 0")


def _update_by_retrying(effect: Update, address: Val, value: Val) -> Val:
    builder, dtype = value.builder, effect.memory.dtype
    bits = Type("u", dtype.bits)
    expected = builder.variable(
        builder.emit(bits, f"load atomic {bits}, {address} monotonic, align {dtype.itemsize}")
    )
    with builder.loop() as done:
        seen = expected.get()
        old = seen.bitcast(value.type)
        new = _updated(effect, old, value).bitcast(bits)
        found = _compare_and_swap(address, seen, new, f"{_ORDERS[effect.order]} monotonic")
        expected.set(found)
        builder.leave_unless(found.ne(seen), done)
    return old

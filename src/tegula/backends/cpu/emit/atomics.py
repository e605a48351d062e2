"""Atomic updates of one element."""

from __future__ import annotations

from contextlib import nullcontext
from typing import NamedTuple

from tegula.backends.cpu.elementwise import emit_elementwise
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.llvm.builder import I32, I64, PTR, Type, Val
from tegula.backends.cpu.loops import Update
from tegula.backends.ordering import Order
from tegula.ir.types import DType

_NATIVE = {"add": "add", "maximum": "max", "minimum": "min"}
_ORDERS = {"relaxed": "monotonic", "release": "release", "acq_rel": "acq_rel"}


class _Rule(NamedTuple):
    dtype: DType
    combine: str
    order: Order


def emit_atomic(emit: Emitter, effect: Update, value: Val, mask: Val | None) -> None:
    builder, rule = emit.builder, _Rule(effect.memory.dtype, effect.combine, effect.order)
    with nullcontext() if mask is None else builder.if_(mask), emit.scope():
        address = emit.place(effect.memory, effect.offset, 1).address
        if effect.guard:
            _update_plainly(rule, address, value)
            return
        old = update_atomically(*rule, address, value, *map(emit, effect.expected))
        if effect.result:
            builder.store(old, emit.place(effect.result.memory, effect.result.offset, 1).address)


def update_atomically(dtype: DType, combine: str, order: Order, address: Val, *operands: Val) -> Val:
    """Gives the old value. The operands are the new one, and what a compare-and-swap must find."""
    builder, rule = address.builder, _Rule(dtype, combine, order)
    if builder.target.is_x86 or dtype.itemsize == 1:
        return _update(rule, address, *operands)
    found = builder.variable(operands[0])
    for is_aligned in builder.if_else((address.cast(I64) & dtype.itemsize - 1).eq(0)):
        found.set((_update if is_aligned else _update_under_lock)(rule, address, *operands))
    return found.get()


def _update_plainly(rule: _Rule, address: Val, value: Val, expected: Val | None = None) -> Val:
    old = value.builder.load(value.type, address)
    value.builder.store(_updated(rule, old, value, expected), address)
    return old


def _bits(rule: _Rule, value: Val) -> Val:
    return value.bitcast(Type("u", rule.dtype.bits))


def _updated(rule: _Rule, old: Val, value: Val, expected: Val | None = None) -> Val:
    if expected is not None:
        return value.builder.select(_bits(rule, old).eq(_bits(rule, expected)), value, old)
    dtype = rule.dtype
    return value if rule.combine == "exchange" else emit_elementwise(rule.combine, [old, value], dtype, dtype)


def _update(rule: _Rule, address: Val, value: Val, expected: Val | None = None) -> Val:
    dtype, order = rule.dtype, _ORDERS[rule.order]
    if expected is not None:
        # One that fails has still read the element, and so must acquire.
        orders = f"{order} {'acquire' if rule.order == 'acq_rel' else 'monotonic'}"
        return _compare_and_swap(address, _bits(rule, expected), _bits(rule, value), orders).bitcast(
            value.type
        )
    if rule.combine == "exchange":
        return value.builder.emit(value.type, f"atomicrmw xchg {address}, {value} {order}")
    if dtype.is_float:
        return _update_by_retrying(rule, address, value)
    name = "u" * (dtype.kind == "u" and rule.combine != "add") + _NATIVE[rule.combine]
    return value.builder.emit(value.type, f"atomicrmw {name} {address}, {value} {order}")


def _update_under_lock(rule: _Rule, address: Val, value: Val, expected: Val | None = None) -> Val:
    """Arm's atomic instructions fault on an unaligned element, so the kernel's blocks take turns at those."""
    builder = value.builder
    builder.module.declarations["unaligned_lock"] = "@unaligned_lock = internal global i32 0"
    lock = Val(builder, PTR, "@unaligned_lock")
    with builder.loop() as taken:
        builder.leave_unless(builder.emit(I32, f"atomicrmw xchg {lock}, i32 1 seq_cst").ne(0), taken)
    old = _update_plainly(rule, address, value, expected)
    builder.do(f"store atomic i32 0, {lock} seq_cst, align 4")
    return old


def _compare_and_swap(address: Val, expected: Val, new: Val, orders: str) -> Val:
    outcome = new.builder.emit(new.type, f"cmpxchg {address}, {expected}, {new} {orders}")
    return new.builder.emit(new.type, f"extractvalue {{{new.type}, i1}} {outcome.text}, 0")


def _update_by_retrying(rule: _Rule, address: Val, value: Val) -> Val:
    builder, dtype = value.builder, rule.dtype
    bits = Type("u", dtype.bits)
    expected = builder.variable(
        builder.emit(bits, f"load atomic {bits}, {address} monotonic, align {dtype.itemsize}")
    )
    with builder.loop() as done:
        seen = expected.get()
        old = seen.bitcast(value.type)
        new = _updated(rule, old, value).bitcast(bits)
        found = _compare_and_swap(address, seen, new, f"{_ORDERS[rule.order]} monotonic")
        expected.set(found)
        builder.leave_unless(found.ne(seen), done)
    return old

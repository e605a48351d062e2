"""Vectors whose lanes lie anywhere. Without AVX-512, a scalar access for each lane is the quickest way."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import attrgetter
from typing import TYPE_CHECKING

from tegula.backends.cpu.emit.access import stored_type
from tegula.backends.cpu.emit.groups import shuffled_stride
from tegula.backends.cpu.emit.shuffles import joined, picked
from tegula.backends.cpu.llvm.builder import I32, I64, U8, Type, Val
from tegula.backends.cpu.loops import Memory, Read
from tegula.ir.index import Apply, Broadcast, Expr, Ramp, Var, as_expr

if TYPE_CHECKING:
    from tegula.backends.cpu.emit.expressions import Emitter

_MOST_TABLE_REGISTERS = 4


def own_items(memory: Memory) -> int:
    """How many elements a tile of scratch or a table has. It is safe to run a little over their end."""
    is_own = memory.address is None and not memory.in_registers
    return (len(memory.contents) // memory.step or memory.count) * is_own


def _terms(offset: Expr) -> list[Expr]:
    is_sum = isinstance(offset, Apply) and offset.name == "add"
    return [term for arg in offset.args for term in _terms(arg)] if is_sum else [offset]


def _by_lane(emit: Emitter, vector: Expr) -> Callable[[int], Val]:
    """What gives a lane of a vector of integers, as an int64."""
    builder = emit.builder
    if isinstance(vector, Ramp):
        base, stride = vector.args
        return lambda lane: emit(base + stride * lane).cast(I64)
    if isinstance(vector, Apply) and vector.name == "mul":
        number, factor = sorted(vector.args, key=lambda arg: arg.constant is None)
        if (scale := number.constant) is not None:
            unscaled = _by_lane(emit, factor)
            return lambda lane: unscaled(lane) * scale
    vector = unwidened(vector)
    type = stored_type(vector.dtype)
    if isinstance(vector, Read) and vector.mask.constant and isinstance(vector.offset, Ramp):
        address = lane_addresses(emit, vector.memory, vector.offset)
        return lambda lane: builder.load(type, address(lane)).cast(I64)
    # Loading a lane is cheaper than extracting it. Only `volatile` keeps LLVM from doing that instead.
    spilled = Var(f"spilled{vector.serial}")
    if not emit.knows(spilled):
        emit.remember(spilled, builder.allocate(type, vector.lanes))
        builder.do(f"store volatile {emit(vector)}, {emit(spilled)}, align 1")
    return lambda lane: builder.load(type, builder.offset(emit(spilled), lane, type.bits // 8)).cast(I64)


def unwidened(index: Expr) -> Expr:
    is_widened = isinstance(index, Apply) and index.name == "convert" and index.args[0].dtype.is_integer
    return index.args[0] if is_widened else index


def lane_addresses(emit: Emitter, memory: Memory, offset: Expr) -> Callable[[int], Val]:
    """What gives each lane's address. Accesses a fixed distance apart share the work of a lane."""
    start, moving = as_expr(0), []
    for term in sorted(_terms(offset), key=attrgetter("serial")):
        if isinstance(term, Ramp | Broadcast):
            start += term.args[0]
        if not isinstance(term, Broadcast):
            moving.append(Ramp(0, term.stride, term.lanes) if isinstance(term, Ramp) else term)
    first, rest = emit.place(memory, start, 1).address, _by_lane(emit, reduce(Expr.__add__, moving))
    return lambda lane: emit.builder.offset(first, rest(lane), memory.step)


def goes_by_lanes(emit: Emitter, memory: Memory, offset: Expr) -> bool:
    """Whether an access that has no short stride, even at run time, is best made of scalar ones."""
    has_gathers = emit.builder.target.has_avx512 and memory.dtype.itemsize >= 4
    may_be_dense = isinstance(offset, Ramp) and (
        offset.stride.constant is None or shuffled_stride(memory, offset)
    )
    return offset.lanes > 1 and not (isinstance(offset, Broadcast) or has_gathers or may_be_dense)


def gathered(emit: Emitter, read: Read) -> Val:
    """An unmasked read."""
    value = loaded_lanes(emit, read, stored_type(read.dtype))
    return value.ne(0) if read.dtype.is_bool else value


def loaded_lanes(emit: Emitter, read: Read, element: Type) -> Val:
    """What lies at each lane's offset, which may be more than one of the memory's elements."""
    builder, address = emit.builder, lane_addresses(emit, read.memory, read.offset)
    value = Val(builder, element.times(read.lanes), "poison")
    for lane in range(read.lanes):
        value = builder.insert(value, builder.load(element, address(lane)), builder.const(I32, lane))
    return value


def scatter(emit: Emitter, value: Val, memory: Memory, offset: Expr) -> None:
    """An unmasked write, in the order of the lanes."""
    address = lane_addresses(emit, memory, offset)
    value = value.cast(U8) if memory.dtype.is_bool else value
    for lane in range(offset.lanes):
        emit.builder.store(emit.builder.extract(value, lane), address(lane))


def looked_up(emit: Emitter, read: Read) -> Val | None:
    """A read from a tile or a table so small that shuffles of registers do it. Masked lanes are junk."""
    builder, memory, size = emit.builder, read.memory, read.dtype.itemsize
    target, type = builder.target, stored_type(read.dtype)
    if read.offset.lanes == 1 or isinstance(read.offset, Ramp | Broadcast):
        return None
    if size == 4 and "avx2" in target.features:
        width = target.vector_bytes // size
        name, index_type = "x86.avx512.permvar.si.512" if width == 16 else "x86.avx2.permd", I32
    elif size == 1 and ("ssse3" in target.features or not target.is_x86):
        width = 16
        name, index_type = "x86.ssse3.pshuf.b.128" if target.is_x86 else "aarch64.neon.tbl1.v16i8", U8
    else:
        return None
    if not 1 < own_items(memory) <= _MOST_TABLE_REGISTERS * width:
        return None
    indices, register = emit(unwidened(read.offset)).cast(index_type), index_type.times(width)
    starts = range(0, own_items(memory), width)
    tables = [builder.load(register, builder.offset(emit.pointer(memory), start, size)) for start in starts]
    parts = []
    for first in range(0, read.lanes, width):
        some = picked(indices, [(first + lane) % read.lanes for lane in range(width)])
        within = some if target.is_x86 else some & width - 1
        part, *later = (builder.call(f"llvm.{name}", register, table, within) for table in tables)
        for start, found in zip(starts[1:], later):
            part = builder.select(some > start - 1, found, part)
        parts.append(part)
    value = picked(joined(parts), range(read.lanes)).bitcast(type)
    return value.ne(0) if read.dtype.is_bool else value

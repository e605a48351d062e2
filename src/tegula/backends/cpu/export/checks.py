"""Turns the structure of arguments into slots, and refuses what the kernel was not compiled for."""

from __future__ import annotations

import ctypes

from tegula.backends.cpu import abi
from tegula.backends.cpu.export.faults import fail_if, literal
from tegula.backends.cpu.export.interface import CStatus, Interface, Member
from tegula.backends.cpu.export.processor import requirement
from tegula.backends.cpu.llvm.builder import BOOL, I32, I64, PTR, U64, LlvmBuilder, LlvmModule, Type, Val
from tegula.backends.cpu.native.codegen.arrays import Passed, define_is_same_array
from tegula.backends.cpu.native.codegen.overlap import define_overlap_proofs
from tegula.backends.cpu.native.codegen.support import WORD, Record, define, set_word, word
from tegula.ir.signature import MAX_ARRAY_EXTENT, MAX_BLOCKS, MAX_GRID_EXTENT, ArrayArgument

_BAD = CStatus.ERROR_ARGUMENT


def slot_count(interface: Interface) -> int:
    return abi.HEADER_SLOTS + sum(member.slot_count for member in interface.members.values())


def define_prepare(module: LlvmModule, interface: Interface) -> None:
    """prepare(args, grid0, grid1, grid2, fault, slots) fills the slots, and gives a status."""
    define_is_same_array(module)
    define_overlap_proofs(module)
    with define(module, "prepare", I32, PTR, I64, I64, I64, PTR, PTR) as b:
        args, *grid, fault, slots = b.parameters
        is_supported = b.call(f"{interface.prefix}_cpu_supported", I32).ne(0)
        needs = f"{interface.function.name} was compiled for {requirement(interface.target)}"
        fail_if(~is_supported, fault, CStatus.ERROR_CPU, literal(needs))
        _read_grid(grid, slots, fault)
        if interface.members:
            fail_if(args.eq(0), fault, _BAD, "args is NULL")

        arrays: dict[str, Record] = {}
        slot = abi.HEADER_SLOTS
        for member in interface.members.values():
            source, place = b.offset(args, member.offset), b.offset(slots, slot, WORD)
            if isinstance(member.argument, ArrayArgument):
                arrays[member.parameter] = _read_array(member, member.argument, source, place, fault)
            else:
                bits = Type("u", 8 * member.argument.dtype.itemsize)
                set_word(place, 0, b.load(bits, source).cast(U64))
            slot += member.slot_count
        _check_aliases(interface.members, arrays, fault)


def _read_grid(grid: list[Val], slots: Val, fault: Val) -> None:
    for axis, extent in enumerate(grid):
        complaint = f"grid{axis} must be from 0 to {MAX_GRID_EXTENT}, not %lld"
        fail_if(extent.cast(U64) > MAX_GRID_EXTENT, fault, _BAD, complaint, extent)
        set_word(slots, abi.GRID_SLOT + axis, extent)
    room = slots.builder.const(I64, MAX_BLOCKS) // slots.builder.maximum(grid[2], 1)
    fail_if(grid[0] * grid[1] > room, fault, _BAD, f"a grid has at most {MAX_BLOCKS} blocks")
    set_word(slots, abi.HOOK_SLOT, 0)


def _read_array(member: Member, argument: ArrayArgument, source: Val, slots: Val, fault: Val) -> Record:
    b, name, rank, itemsize = source.builder, member.name, argument.rank, argument.dtype.itemsize
    for slot in range(member.slot_count):
        set_word(slots, slot, word(I64, source, slot))
    shape, is_empty = [word(I64, slots, 1 + axis) for axis in range(rank)], b.const(BOOL, 0)
    for axis, extent in enumerate(shape):
        complaint = f"{name}.shape[{axis}] must be from 0 to {MAX_ARRAY_EXTENT}, not %lld"
        fail_if(extent.cast(U64) > MAX_ARRAY_EXTENT, fault, _BAD, complaint, extent)
        is_empty |= extent.eq(0)
    fail_if(word(PTR, slots, 0).eq(0) & ~is_empty, fault, _BAD, f"{name}.data is NULL")
    if argument.unit_axis is not None:
        axis = argument.unit_axis
        stride, unit = word(I64, slots, 1 + rank + axis), itemsize if argument.byte_strides else 1
        complaint = f"{name}.{strides_name(argument)}[{axis}] is %lld, but the kernel was compiled for {unit}"
        fail_if(stride.ne(unit) & (shape[axis] > 1) & ~is_empty, fault, _BAD, complaint, stride)

    array = _blank_array(b)
    shift = 0 if argument.byte_strides else itemsize.bit_length() - 1
    array.update(slots=slots, rank=rank, itemsize=itemsize, shift=shift, is_empty=is_empty)
    return array


def strides_name(argument: ArrayArgument) -> str:
    return "byte_strides" if argument.byte_strides else "strides"


def _blank_array(b: LlvmBuilder) -> Record:
    array = Record.on_stack(b, Passed)
    for index in range(ctypes.sizeof(Passed) // WORD):
        set_word(array.address, index, 0)
    return array


def _check_aliases(members: dict[str, Member], arrays: dict[str, Record], fault: Val) -> None:
    b, distinct = fault.builder, []
    for parameter, array in arrays.items():
        member = members[parameter]
        if not (first := getattr(member.argument, "same_as", None)):
            distinct.append((member, array))
            continue
        is_same = word(PTR, array["slots"], 0).eq(word(PTR, arrays[first]["slots"], 0))
        is_same &= b.call("is_same_array", BOOL, arrays[first].address, array.address)
        complaint = f"the kernel was compiled for {member.name} to be the same array as {members[first].name}"
        fail_if(~is_same, fault, _BAD, complaint)

    for member, array in distinct:
        if not member.is_written:
            continue
        with b.if_(array["is_empty"].eq(0)):
            complaint = f"the kernel writes {member.name}, "
            is_nested = b.call("is_nested", BOOL, array.address)
            fail_if(~is_nested, fault, CStatus.ERROR_OVERLAP, f"{complaint}whose elements may share memory")
            for other_member, other in distinct:
                if other is not array:
                    with b.if_(other["is_empty"].eq(0)):
                        pair = array.address, other.address
                        are_apart = b.call("are_apart", BOOL, *pair) | b.call("are_apart", BOOL, *pair[::-1])
                        shares = f"{complaint}which may share memory with {other_member.name}"
                        fail_if(~are_apart, fault, CStatus.ERROR_OVERLAP, shares)

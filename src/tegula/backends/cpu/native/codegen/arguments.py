"""Reads a call's grid and arguments into slots, and works out the code of each argument.

Every function here gives false for what it does not know or does not like, and Python then decides.
"""

from __future__ import annotations

from tegula.backends.cpu import abi
from tegula.backends.cpu.llvm.builder import (
    BOOL,
    F64,
    I64,
    PTR,
    U32,
    U64,
    LlvmModule,
    Val,
)
from tegula.backends.cpu.native import layout
from tegula.backends.cpu.native.codegen.arrays import (
    Passed,
    define_arrays,
    give_up_on_error,
    is_array,
    itemsize_of,
    note_alias,
    read_array,
)
from tegula.backends.cpu.native.codegen.support import (
    WORD,
    Record,
    call_python,
    define,
    give_up_if,
    look_up,
    process_state,
    release,
    set_word,
    type_of,
    word,
)
from tegula.backends.cpu.native.layout import KernelTable, Kind
from tegula.host import dlpack
from tegula.host.system import OBJECT_HEADER_BYTES
from tegula.ir.signature import (
    MAX_BLOCKS,
    MAX_GRID_EXTENT,
    MAX_RANK,
)
from tegula.ir.types import float64

SLOTS_PER_ARGUMENT = 1 + 2 * MAX_RANK


def define_arguments(module: LlvmModule) -> None:
    _read_integer(module)
    _read_grid(module)
    _bind(module)
    define_arrays(module)
    _read_arguments(module)


def _read_integer(module: LlvmModule) -> None:
    """read_integer(object, slot)"""
    with define(module, "read_integer", BOOL, PTR, PTR) as b:
        value = b.call("PyLong_AsLongLong", I64, b.parameters[0])
        with b.if_(value.eq(-1), rare=True):
            give_up_on_error(b, b.call("PyErr_Occurred", PTR).ne(0))
        b.store(value, b.parameters[1])
        b.return_(b.const(BOOL, 1))


def _read_grid(module: LlvmModule) -> None:
    """read_grid(grid, slots)"""
    with define(module, "read_grid", BOOL, PTR, PTR) as b:
        grid, state = b.parameters[0], process_state(b)
        extents = b.offset(b.parameters[1], abi.GRID_SLOT * WORD)
        for axis in range(3):
            set_word(extents, axis, 1)
        is_tuple = type_of(grid).eq(state["tuple_type"])
        is_sequence = is_tuple | type_of(grid).eq(state["list_type"])
        count = b.variable(b.const(I64, 1))
        with b.if_(is_sequence):
            count.set(b.call("PySequence_Size", I64, grid))
            give_up_if((count.get() < 1) | (count.get() > 3))
        blocks = b.variable(b.const(F64, 1))
        with b.range(0, count.get()) as index:
            item = b.variable(grid)
            with b.if_(is_sequence):
                item.set(b.call("PySequence_GetItem", PTR, grid, index))
                give_up_on_error(b, item.get().eq(0))
            is_read = b.call("read_integer", BOOL, item.get(), b.offset(extents, index, WORD))
            is_integer = is_read & type_of(item.get()).ne(state["bool_type"])
            with b.if_(is_sequence):
                release(item.get())
            value = word(I64, extents, index)
            give_up_if(~is_integer | (value.cast(U64) > MAX_GRID_EXTENT))
            blocks.set(blocks.get() * value.cast(F64))
        b.return_(blocks.get() < float(MAX_BLOCKS // 2))


def _bind(module: LlvmModule) -> None:
    """bind(kernel, passed, values, positional_count, keywords) gives each parameter its value."""
    with define(module, "bind", BOOL, PTR, PTR, PTR, I64, PTR) as b:
        kernel, (passed, values, positional, keywords) = (
            Record(KernelTable, b.parameters[0]),
            b.parameters[1:],
        )
        count = kernel["parameter_count"]
        give_up_if(positional > kernel["positional_count"])
        with b.range(0, positional) as place:
            Record.item(Passed, passed, place)["value"] = word(PTR, values, place)
        with b.range(positional, count) as place:
            Record.item(Passed, passed, place)["value"] = word(PTR, kernel["defaults"], place)
        with b.if_(keywords.ne(0)), b.range(0, b.call("PyTuple_Size", I64, keywords)) as index:
            place = look_up(kernel["keyword_places"], b.call("PyTuple_GetItem", PTR, keywords, index)) - 1
            give_up_if(place < positional)
            Record.item(Passed, passed, place)["value"] = word(PTR, values, positional + index)
        b.return_(b.const(BOOL, 1))


def scalar_bits(number: Val, count: Val) -> Val:
    """The bits of a Python float or of a NumPy scalar."""
    b = number.builder
    # The value follows the header, as in `numpy/arrayscalars.h`, and padding follows the value.
    return b.load(U64, b.offset(number, OBJECT_HEADER_BYTES)) & b.const(U64, -1) >> (64 - count)


def _read_scalar(argument: Record, code: Val) -> None:
    b, value, slot = code.builder, argument["value"], argument["slots"]
    data_type = code >> layout.DTYPE_SHIFT
    for is_numpy in b.if_else((code & 255).eq(Kind.NUMPY_SCALAR)):
        if is_numpy:
            b.store(scalar_bits(value, 8 * itemsize_of(data_type)), slot)
            continue
        for is_float in b.if_else(data_type.eq(dlpack.data_type(float64))):
            if is_float:
                b.store(b.call("PyFloat_AsDouble", F64, value), slot)
            else:
                give_up_if(~b.call("read_integer", BOOL, value, slot))


def _read_complex(argument: Record, code: Val) -> None:
    """In Python's number and in NumPy's, the parts follow the header. Each gets a slot."""
    b, part_bytes = code.builder, itemsize_of(code >> layout.DTYPE_SHIFT) >> 1
    parts = b.offset(argument["value"], OBJECT_HEADER_BYTES)
    for is_wide in b.if_else(part_bytes.eq(WORD)):
        for place in 0, 1:
            bits = word(U64, parts, place) if is_wide else b.load(U32, b.offset(parts, 4 * place)).cast(U64)
            set_word(argument["slots"], place, bits)


def _code_of_type(value: Val) -> Val:
    b, state, type = value.builder, process_state(value.builder), type_of(value)
    is_ndarray = type.eq(state["ndarray_type"])
    code = b.variable(b.select(is_ndarray, b.const(I64, Kind.ARRAY), Kind.EXCHANGED_TENSOR))
    with b.if_(~is_ndarray & type.ne(state["exchanged_type"])):
        code.set(look_up(state["argument_types"], type))
        give_up_if(code.get().eq(0))
    return code.get()


def _unwrap_view(argument: Record) -> Val:
    """Puts a view's buffer in its place, and gives the `bytes` of its further slots."""
    b = argument.address.builder
    state = process_state(b)
    description = release(call_python(state["describe_view"], argument["value"]))
    give_up_if(description.eq(0) | description.eq(state["none"]))
    buffer, form, slots = (b.call("PyTuple_GetItem", PTR, description, b.const(I64, n)) for n in range(3))
    argument.update(value=buffer, form=form, code=_code_of_type(buffer))
    give_up_if(~is_array(argument) | argument["code"].eq(Kind.VIEW))
    return slots


def _append_slots(array: Record, used: Val, content: Val) -> Val:
    """Gives how many slots the argument has with these."""
    b = used.builder
    count, words = b.call("PyBytes_Size", I64, content) // WORD, b.call("PyBytes_AsString", PTR, content)
    give_up_if(used + count > SLOTS_PER_ARGUMENT)
    with b.range(0, count) as index:
        set_word(array["slots"], used + index, word(I64, words, index))
    return used + count


def _read_arguments(module: LlvmModule) -> None:
    """read_arguments(kernel, passed, slots, has_tensors), once every parameter is bound."""
    with define(module, "read_arguments", BOOL, PTR, PTR, PTR, PTR) as b:
        kernel, (passed, slots, has_tensors) = Record(KernelTable, b.parameters[0]), b.parameters[1:]
        free_slot = b.variable(b.offset(slots, abi.HEADER_SLOTS * WORD))
        with b.range(0, kernel["parameter_count"]) as place:
            argument = Record.item(Passed, passed, place)
            give_up_if(argument["value"].eq(0))
            argument.update(code=Kind.CONSTANT, slots=free_slot.get(), form=0)
            with b.if_(word(I64, kernel["is_constant"], place).eq(0)):
                argument["code"] = _code_of_type(argument["value"])
                view_slots = b.variable(b.const(PTR, 0))
                with b.if_(argument["code"].eq(Kind.VIEW), rare=True):
                    view_slots.set(_unwrap_view(argument))
                code = argument["code"]
                for holds_array in b.if_else(is_array(argument)):
                    if holds_array:
                        read_array(argument, code, has_tensors)
                        note_alias(passed, place)
                        used = b.variable(2 * argument["rank"] + 1)
                        with b.if_(view_slots.get().ne(0), rare=True):
                            used.set(_append_slots(argument, used.get(), view_slots.get()))
                        free_slot.set(b.offset(free_slot.get(), used.get(), WORD))
                    else:
                        is_complex = (code >> layout.DTYPE_SHIFT & 255).eq(dlpack.COMPLEX)
                        with b.if_(is_complex, rare=True):
                            _read_complex(argument, code)
                            free_slot.set(b.offset(free_slot.get(), 2 * WORD))
                        with b.if_(code.ne(Kind.NONE) & ~is_complex):
                            _read_scalar(argument, code)
                            free_slot.set(b.offset(free_slot.get(), WORD))
        b.return_(b.const(BOOL, 1))

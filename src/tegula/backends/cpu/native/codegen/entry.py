"""The function that CPython calls for `kernel[grid](...)`, and the choice of a variant."""

from __future__ import annotations

import ctypes

from tegula.backends.cpu import abi
from tegula.backends.cpu.llvm.builder import BOOL, I32, I64, PTR, VOID, LlvmModule, Val
from tegula.backends.cpu.native.codegen.arguments import SLOTS_PER_ARGUMENT, scalar_bits
from tegula.backends.cpu.native.codegen.arrays import Passed, address, is_array
from tegula.backends.cpu.native.codegen.support import (
    WORD,
    Record,
    call_python,
    define,
    each_until_null,
    give_up_if,
    look_up,
    process_state,
    release,
    set_word,
    stack_words,
    type_of,
    word,
)
from tegula.backends.cpu.native.layout import Comparison, KernelTable, VariantTable
from tegula.host.torch_interop import NO_GPU

_PY_EQ = 2


def define_entry(module: LlvmModule) -> None:
    _is_same_constant(module)
    _applies(module)
    _bump_versions(module)
    _recognise(module)
    _entry(module)


def _is_same_constant(module: LlvmModule) -> None:
    """is_same_constant(passed, known). A variant's lists are its own, so one object means one value."""
    with define(module, "is_same_constant", BOOL, PTR, PTR) as b:
        pair = b.parameters
        with b.if_(pair[0].eq(pair[1])):
            b.return_(b.const(BOOL, 1))
        give_up_if(type_of(pair[0]).ne(type_of(pair[1])))
        comparison = look_up(process_state(b)["constant_types"], type_of(pair[0]))
        with b.if_(comparison.eq(Comparison.EQUALITY)):
            b.return_(b.call("PyObject_RichCompareBool", I32, *pair, b.const(I32, _PY_EQ)).eq(1))
        with b.if_(comparison >= Comparison.FLOAT16):
            passed, known = (scalar_bits(value, comparison) for value in pair)
            b.return_(passed.eq(known))
        for kind, api in ((Comparison.TUPLE_ITEMS, "PyTuple"), (Comparison.LIST_ITEMS, "PyList")):
            with b.if_(comparison.eq(kind)):
                passed, known = (b.call(f"{api}_Size", I64, value) for value in pair)
                give_up_if(passed.ne(known))
                with b.range(0, known) as index:
                    items = [b.call(f"{api}_GetItem", PTR, value, index) for value in pair]
                    give_up_if(~b.call("is_same_constant", BOOL, *items))
                b.return_(b.const(BOOL, 1))


def _applies(module: LlvmModule) -> None:
    """applies(variant, passed, parameter_count)"""
    with define(module, "applies", BOOL, PTR, PTR, I64) as b:
        variant, (passed, count) = Record(VariantTable, b.parameters[0]), b.parameters[1:]
        with b.range(0, count) as place:
            argument, constant = Record.item(Passed, passed, place), word(PTR, variant["constants"], place)
            give_up_if(argument["code"].ne(word(I64, variant["codes"], place)))
            give_up_if(
                is_array(argument) & (argument["gpu"].ne(variant["gpu"]) | argument["form"].ne(constant))
            )
            with b.if_(constant.ne(0) & ~is_array(argument)):
                give_up_if(~b.call("is_same_constant", BOOL, argument["value"], constant))
        with each_until_null(variant["guarded_items"], 3) as (dictionary, key, value):
            give_up_if(b.call("PyDict_GetItem", PTR, dictionary, key).ne(value))
        with each_until_null(variant["guarded_cells"], 2) as (cell, value):
            give_up_if(release(b.call("PyCell_Get", PTR, cell)).ne(value))
        with each_until_null(variant["guard_checks"]) as (check,):
            give_up_if(b.call("PyErr_Occurred", PTR).ne(0))
            answer = call_python(check)
            give_up_if(answer.eq(0))
            holds = b.call("PyObject_IsTrue", I32, answer).eq(1)
            release(answer)
            give_up_if(~holds)
        b.return_(b.const(BOOL, 1))


def _bump_versions(module: LlvmModule) -> None:
    """bump_versions(written, passed, count) is as `torch_interop.mark_written`. False if Python raised."""
    with define(module, "bump_versions", BOOL, PTR, PTR, I64) as b:
        written, passed, count = b.parameters
        with b.range(0, count) as place, b.if_(word(I64, written, place).ne(0)):
            array = Record.item(Passed, passed, place)
            with b.if_(array["is_tensor"].ne(0)):
                tensors = b.call("PyTuple_New", PTR, b.const(I64, 1))
                give_up_if(tensors.eq(0))
                b.call("Py_IncRef", VOID, array["value"])
                b.call("PyTuple_SetItem", I32, tensors, b.const(I64, 0), array["value"])
                result = release(call_python(process_state(b)["bump_versions"], tensors))
                release(tensors)
                give_up_if(result.eq(0))
                _note_address(array)
        b.return_(b.const(BOOL, 1))


def _note_address(array: Record) -> None:
    b = array.address.builder
    state, found = process_state(b), b.allocate(PTR)
    give_up_if(b.call("PyContextVar_Get", I32, state["written_addresses"], b.const(PTR, 0), found).ne(0))
    # The variable keeps its set alive.
    addresses = release(b.load(PTR, found))
    with b.if_(addresses.ne(state["none"]), rare=True):
        number = b.call("PyLong_FromLongLong", PTR, address(array))
        give_up_if(number.eq(0))
        status = b.call("PySet_Add", I32, addresses, number)
        release(number)
        give_up_if(status.ne(0))


def _leading_address(holder: Val) -> Val:
    b = holder.builder
    return b.call("PyLong_AsVoidPtr", PTR, b.call("PyTuple_GetItem", PTR, holder, b.const(I64, 0)))


def _recognise(module: LlvmModule) -> None:
    """recognise(kernel, variants, slots, has_tensors, values, positional_count, keywords).

    It gives a variant or null.
    """
    with define(module, "recognise", PTR, PTR, PTR, PTR, PTR, PTR, I64, PTR) as b:
        kernel, state = Record(KernelTable, b.parameters[0]), process_state(b)
        variants, slots, has_tensors, values, positional, keywords = b.parameters[1:]
        backend = b.allocate(PTR)
        status = b.call("PyContextVar_Get", I32, state["backend_variable"], b.const(PTR, 0), backend)
        give_up_if(status.ne(0) | (positional < 1), PTR)
        is_cpu, is_triton = map(release(b.load(PTR, backend)).eq, (state["cpu_name"], state["triton_name"]))
        give_up_if(~(is_cpu | is_triton), PTR)
        give_up_if(~b.call("read_grid", BOOL, word(PTR, values, 0), slots), PTR)

        count = kernel["parameter_count"]
        passed = stack_words(count * (ctypes.sizeof(Passed) // WORD))
        after_grid = b.offset(values, WORD), positional - 1, keywords
        give_up_if(~b.call("bind", BOOL, kernel.address, passed, *after_grid), PTR)
        give_up_if(~b.call("read_arguments", BOOL, kernel.address, passed, slots, has_tensors), PTR)
        candidates, tried = _leading_address(variants), b.variable(b.const(I64, 0))
        with each_until_null(candidates) as (variant,):
            # Under the back end "triton", only a launch on a GPU runs compiled code.
            may_run = is_cpu | Record(VariantTable, variant)["gpu"].ne(NO_GPU)
            with b.if_(may_run), b.if_(b.call("applies", BOOL, variant, passed, count)):
                _promote(candidates, tried.get())
                written = Record(VariantTable, variant)["written"]
                give_up_if(~b.call("may_write", BOOL, written, passed, count), PTR)
                b.return_(b.select(b.call("bump_versions", BOOL, written, passed, count), variant, 0))
            tried.set(tried.get() + 1)


def _promote(candidates: Val, place: Val) -> None:
    """Moves a variant halfway to the front, so that those in use come first however many there are."""
    found, other = word(PTR, candidates, place), word(PTR, candidates, place >> 1)
    set_word(candidates, place >> 1, found)
    set_word(candidates, place, other)


def _run(variant: Record, slots: Val) -> Val:
    """Gives None, or null with an exception set."""
    b = slots.builder
    result = b.variable(b.const(PTR, 0))
    for on_cpu in b.if_else(variant["gpu"].eq(NO_GPU)):
        if on_cpu:
            result.set(b.call("launch", PTR, variant.address, slots))
        else:
            content = b.call("PyBytes_FromStringAndSize", PTR, slots, variant["slot_count"] * WORD)
            with b.if_(content.ne(0)):
                result.set(call_python(variant["start"], content))
                release(content)
    return result.get()


def _entry(module: LlvmModule) -> None:
    """A METH_FASTCALL | METH_KEYWORDS function, whose `self` is a tuple led by a `KernelTable`'s address."""
    with define(module, "entry", PTR, PTR, PTR, I64, PTR, exported=True) as b:
        holder, *call = b.parameters
        kernel = Record(KernelTable, _leading_address(holder))
        slots = stack_words(kernel["parameter_count"] * SLOTS_PER_ARGUMENT + abi.HEADER_SLOTS)
        # Another thread may drop these variants, and with them the code, while this one runs it.
        variants, result = kernel["variants"], b.variable(b.const(PTR, 0))
        b.call("Py_IncRef", VOID, variants)
        has_tensors, event = b.allocate(I64), b.variable(b.const(PTR, 0))
        set_word(has_tensors, 0, 0)
        variant = b.call("recognise", PTR, kernel.address, variants, slots, has_tensors, *call)
        with b.if_(variant.ne(0) & b.load(I64, has_tensors).ne(0)):
            state = process_state(b)
            flag = b.call("PyDict_GetItem", PTR, state["profiler_globals"], state["profiler_flag"])
            with b.if_(flag.ne(state["false"]), rare=True):
                event.set(call_python(state["start_event"], Record(VariantTable, variant)["name"]))
                with b.if_(event.get().eq(0)):
                    release(variants)
                    b.return_(b.const(PTR, 0))
        for is_known in b.if_else(variant.ne(0)):
            if is_known:
                result.set(_run(Record(VariantTable, variant), slots))
                release(event.get())
            else:
                with b.if_(b.call("PyErr_Occurred", PTR).eq(0)):
                    result.set(b.call("PyObject_Vectorcall", PTR, kernel["fallback"], *call))
        release(variants)
        b.return_(result.get())

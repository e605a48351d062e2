"""Reads a call's grid and arguments into slots, and works out the code of each argument.

Every function here gives false for what it does not know or does not like, and Python then decides.
"""

from __future__ import annotations

from contextlib import ExitStack
from ctypes import Structure, c_int64, c_void_p, sizeof

from tegula.backends.cpu import abi
from tegula.backends.cpu.llvm.builder import (
    BOOL,
    F64,
    I32,
    I64,
    PTR,
    U8,
    U32,
    U64,
    VOID,
    LlvmBuilder,
    LlvmModule,
    Val,
)
from tegula.backends.cpu.native import layout
from tegula.backends.cpu.native.codegen.support import (
    WORD,
    Record,
    address_of,
    call_python,
    define,
    each_until_null,
    give_up_if,
    look_up,
    process_state,
    release,
    set_word,
    type_of,
    word,
)
from tegula.backends.cpu.native.layout import KernelTable, Kind, NumpyArray, fields
from tegula.host import dlpack
from tegula.host.system import OBJECT_HEADER_BYTES
from tegula.host.torch_interop import NO_GPU, TensorWords
from tegula.host.torch_modes import WATCHING_KEYS
from tegula.ir.signature import (
    MAX_ARRAY_EXTENT,
    MAX_BLOCKS,
    MAX_GRID_EXTENT,
    MAX_PACKED_AXES,
    MAX_PACKED_EXTENT,
    MAX_RANK,
)
from tegula.ir.types import float64


class Passed(Structure):
    """One argument. The fields after `slots` are set for arrays only.

    `first_place` is the first parameter that holds this array. `shift` turns a slot's stride into bytes.
    """

    _fields_ = (
        ("value", c_void_p),
        ("code", c_int64),
        ("slots", c_void_p),
        *fields(c_int64, "rank itemsize shift is_empty is_writable is_tensor first_place gpu"),
    )


def is_array(passed: Record) -> Val:
    return (passed["code"] & 255) >= Kind.ARRAY


def address(array: Record) -> Val:
    return word(I64, array["slots"], 0)


def extent(array: Record, axis: Val) -> Val:
    return word(I64, array["slots"], axis + 1)


def byte_stride(array: Record, axis: Val) -> Val:
    """The stride along an axis, or 0 if it is never taken."""
    stride = word(I64, array["slots"], array["rank"] + axis + 1) << array["shift"]
    return axis.builder.select(extent(array, axis) > 1, stride, 0)


def define_arguments(module: LlvmModule) -> None:
    _read_integer(module)
    _read_grid(module)
    _bind(module)
    _read_layout(module)
    _read_numpy(module)
    _read_tensor(module)
    _read_described(module)
    _read_exchanged(module)
    define_is_same_array(module)
    _read_arguments(module)


def _itemsize(data_type: Val) -> Val:
    return data_type >> 11 & 31


def _give_up_on_error(b: LlvmBuilder, has_failed: Val) -> None:
    with b.if_(has_failed, rare=True):
        b.call("PyErr_Clear", VOID)
        b.return_(b.const(BOOL, 0))


def _read_integer(module: LlvmModule) -> None:
    """read_integer(object, slot)"""
    with define(module, "read_integer", BOOL, PTR, PTR) as b:
        value = b.call("PyLong_AsLongLong", I64, b.parameters[0])
        with b.if_(value.eq(-1), rare=True):
            _give_up_on_error(b, b.call("PyErr_Occurred", PTR).ne(0))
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
                _give_up_on_error(b, item.get().eq(0))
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


def _read_layout(module: LlvmModule) -> None:
    """read_layout(array, data_type, address, shape, strides, bytes_per_stride), once the rank is set."""
    with define(module, "read_layout", BOOL, PTR, I64, PTR, PTR, PTR, I64) as b:
        array, (data_type, data, shape, strides, scale) = Record(Passed, b.parameters[0]), b.parameters[1:]
        rank, slots, itemsize = array["rank"], array["slots"], _itemsize(data_type)
        give_up_if((rank > MAX_RANK) | (data_type.cast(U64) >= 1 << 24))
        zero = b.const(I64, 0)
        steps, unit_axis, is_empty = b.variable(zero), b.variable(zero - 1), b.variable(b.const(BOOL, 0))
        with b.range(0, rank) as axis:
            size, stride = word(I64, shape, axis), word(I64, strides, axis) * scale
            give_up_if(size > MAX_ARRAY_EXTENT)
            is_empty.set(is_empty.get() | size.eq(0))
            steps.set(steps.get() | b.select(size > 1, stride, 0))
            is_unit = b.select(size > 1, stride.eq(itemsize), axis.eq(rank - 1))
            unit_axis.set(b.select(is_unit, axis, unit_axis.get()))
        empty = is_empty.get()
        give_up_if(data.eq(0) & ~empty)

        in_bytes = (steps.get() & itemsize - 1).ne(0) & ~empty
        shift = b.select(in_bytes, 0, b.intrinsic("ctpop", itemsize - 1))
        set_word(slots, 0, data)
        with b.range(0, rank) as axis:
            set_word(slots, axis + 1, word(I64, shape, axis))
            set_word(slots, rank + axis + 1, word(I64, strides, axis) * scale >> shift)
        code = (
            b.select(in_bytes, b.const(I64, Kind.BYTE_STRIDED_ARRAY), Kind.ARRAY)
            | data_type << layout.DTYPE_SHIFT
            | rank << layout.RANK_SHIFT
            | b.select(empty, rank, unit_axis.get() + 1) << layout.UNIT_AXIS_SHIFT
            | _packed_code(array, itemsize, shape, strides, scale)
        )
        array.update(code=code, itemsize=itemsize, shift=shift, is_empty=empty)
        b.return_(b.const(BOOL, 1))


def _packed_code(array: Record, size: Val, shape: Val, strides: Val, scale: Val) -> Val:
    """As `Array.packed`, for an array on the CPU."""
    b = size.builder
    code = b.variable(b.const(I64, 0))
    with ExitStack() as conditions:
        conditions.enter_context(b.if_(array["gpu"].eq(NO_GPU)))
        for place in range(MAX_PACKED_AXES):
            axis = array["rank"] - 1 - place
            conditions.enter_context(b.if_(axis > 0))
            count = word(I64, shape, axis)
            conditions.enter_context(b.if_((count >= 2) & (count <= MAX_PACKED_EXTENT)))
            inner, outer = (word(I64, strides, each) * scale for each in (axis, axis - 1))
            conditions.enter_context(b.if_(inner.eq(size) & outer.eq(size * count)))
            code.set(code.get() | count - 1 << layout.PACKED_SHIFT + place * layout.PACKED_BITS)
            size = outer
    return code.get()


def _numpy_data_type(dtype: Val) -> Val:
    b, state = dtype.builder, process_state(dtype.builder)
    data_type, found = b.variable(b.const(I64, 0)), b.label()
    with each_until_null(state["usual_dtypes"], 2) as (usual, code), b.if_(usual.eq(dtype)):
        data_type.set(code.cast(I64))
        b.jump(found)
    data_type.set(look_up(state["numpy_dtypes"], dtype))
    b.fall_into(found)
    return data_type.get()


def _read_numpy(module: LlvmModule) -> None:
    with define(module, "read_numpy", BOOL, PTR) as b:
        array = Record(Passed, b.parameters[0])
        source = Record(NumpyArray, array["value"])
        data_type = _numpy_data_type(source["dtype"])
        give_up_if(data_type.eq(0))
        array.update(rank=source["ndim"], is_writable=source["flags"] & layout.NUMPY_WRITEABLE, gpu=NO_GPU)
        memory = source["data"], source["shape"], source["strides"]
        b.return_(b.call("read_layout", BOOL, array.address, data_type, *memory, b.const(I64, 1)))


def _read_tensor(module: LlvmModule) -> None:
    """read_tensor(array, tensor_words, shape, strides)"""
    with define(module, "read_tensor", BOOL, PTR, PTR, PTR, PTR) as b:
        array, tensor = Record(Passed, b.parameters[0]), Record(TensorWords, b.parameters[1])
        (shape, strides), data, data_type = b.parameters[2:], tensor["data"], tensor["data_type"]
        first, itemsize = tensor["storage_offset"], _itemsize(data_type)
        array.update(rank=tensor["rank"], gpu=tensor["gpu"], is_writable=1)
        give_up_if(
            ~b.call("read_layout", BOOL, array.address, data_type, data.cast(PTR), shape, strides, itemsize)
        )
        # As `torch_interop.has_memory`. Torch's strides are never negative.
        last = b.variable(first)
        with b.range(0, array["rank"]) as axis:
            last.set(last.get() + (word(I64, shape, axis) - 1) * word(I64, strides, axis))
        has_memory = data.ne(first * itemsize) & ((last.get() + 1) * itemsize <= tensor["storage_bytes"])
        b.return_(has_memory | array["is_empty"].ne(0))


def _read_described(module: LlvmModule) -> None:
    with define(module, "read_described", BOOL, PTR) as b:
        array, state = Record(Passed, b.parameters[0]), process_state(b)
        description = call_python(state["describe_tensor"], array["value"])
        is_read = b.variable(b.const(BOOL, 0))
        with b.if_(description.ne(0) & description.ne(state["none"])):
            words = Record(TensorWords, b.call("PyBytes_AsString", PTR, description))
            shape = b.offset(words.address, sizeof(TensorWords))
            strides = b.offset(shape, words["rank"], WORD)
            is_read.set(b.call("read_tensor", BOOL, array.address, words.address, shape, strides))
        release(description)
        b.return_(is_read.get())


def _read_exchanged(module: LlvmModule) -> None:
    with define(module, "read_exchanged", BOOL, PTR) as b:
        array, state = Record(Passed, b.parameters[0]), process_state(b)
        tensor, words = Record.on_stack(b, dlpack.DLTensor), Record.on_stack(b, TensorWords)
        _give_up_on_error(b, b.call(state["torch_to_dltensor"], I32, array["value"], tensor.address).ne(0))
        device, handle = tensor["device_type"], b.offset(array["value"], OBJECT_HEADER_BYTES)
        on_gpu = device.eq(dlpack.CUDA) | device.eq(dlpack.ROCM)
        give_up_if(~(on_gpu | device.eq(dlpack.CPU)) | tensor["strides"].eq(0))
        for name in "neg", "conj":
            give_up_if(b.call(state[f"torch_is_{name}"], U8, handle).ne(0))
        for name in "storage_offset", "storage_bytes":
            give_up_if(b.call(state[f"torch_{name}"], I32, handle, words.at(name)).ne(0))
        words.update(data_type=tensor["dtype"], rank=tensor["ndim"])
        words["data"] = b.offset(tensor["data"], tensor["byte_offset"])
        words["gpu"] = b.select(on_gpu, tensor["device_id"], NO_GPU)
        b.return_(
            b.call("read_tensor", BOOL, array.address, words.address, tensor["shape"], tensor["strides"])
        )


def define_is_same_array(module: LlvmModule) -> None:
    """is_same_array(earlier, array), for two at one address."""
    with define(module, "is_same_array", BOOL, PTR, PTR) as b:
        earlier, array = (Record(Passed, parameter) for parameter in b.parameters)
        give_up_if(earlier["code"].ne(array["code"]))
        give_up_if(array["is_empty"].ne(0) & earlier["value"].ne(array["value"]))
        with b.range(0, array["rank"]) as axis:
            give_up_if(extent(earlier, axis).ne(extent(array, axis)))
            give_up_if(byte_stride(earlier, axis).ne(byte_stride(array, axis)))
        b.return_(b.const(BOOL, 1))


def _give_up_if_watched(b: LlvmBuilder) -> None:
    """As `torch_modes.is_watched`, which is asked only if torch's C function is unknown."""
    state = process_state(b)
    for is_known in b.if_else(state["torch_has_key"].ne(0)):
        if is_known:
            for place in range(len(WATCHING_KEYS)):
                key = (state["watching_keys"] >> 16 * place & 0xFFFF).cast(I32)
                give_up_if(b.call(state["torch_has_key"], U8, key).ne(0))
        else:
            give_up_if(release(call_python(state["is_watched"])).ne(state["false"]))


def _read_array(argument: Record, kind: Val, has_tensors: Val) -> None:
    b = kind.builder
    numpy, exchanged, described = (
        address_of(b, f"read_{way}") for way in ("numpy", "exchanged", "described")
    )
    reader = b.select(
        kind.eq(Kind.ARRAY), numpy, b.select(kind.eq(Kind.EXCHANGED_TENSOR), exchanged, described)
    )
    argument["is_tensor"] = kind.ne(Kind.ARRAY)
    with b.if_(argument["is_tensor"] > b.load(I64, has_tensors)):
        _give_up_if_watched(b)
        set_word(has_tensors, 0, 1)
    give_up_if(~b.call(reader, BOOL, argument.address))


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
            b.store(scalar_bits(value, 8 * _itemsize(data_type)), slot)
            continue
        for is_float in b.if_else(data_type.eq(dlpack.data_type(float64))):
            if is_float:
                b.store(b.call("PyFloat_AsDouble", F64, value), slot)
            else:
                give_up_if(~b.call("read_integer", BOOL, value, slot))


def _read_complex(argument: Record, code: Val) -> None:
    """In Python's number and in NumPy's, the parts follow the header. Each gets a slot."""
    b, part_bytes = code.builder, _itemsize(code >> layout.DTYPE_SHIFT) >> 1
    parts = b.offset(argument["value"], OBJECT_HEADER_BYTES)
    for is_wide in b.if_else(part_bytes.eq(WORD)):
        for place in 0, 1:
            bits = word(U64, parts, place) if is_wide else b.load(U32, b.offset(parts, 4 * place)).cast(U64)
            set_word(argument["slots"], place, bits)


def _note_alias(passed: Val, place: Val) -> None:
    b, array = place.builder, Record.item(Passed, passed, place)
    array["first_place"] = place
    found = b.label()
    with b.range(0, place) as other:
        earlier = Record.item(Passed, passed, other)
        with (
            b.if_(is_array(earlier)),
            b.if_(address(earlier).eq(address(array))),
            b.if_(b.call("is_same_array", BOOL, earlier.address, array.address)),
        ):
            array.update(first_place=other, code=array["code"] | other + 1 << layout.SAME_AS_SHIFT)
            b.jump(found)
    b.fall_into(found)


def _read_arguments(module: LlvmModule) -> None:
    """read_arguments(kernel, passed, slots, has_tensors), once every parameter is bound."""
    with define(module, "read_arguments", BOOL, PTR, PTR, PTR, PTR) as b:
        kernel, (passed, slots, has_tensors) = Record(KernelTable, b.parameters[0]), b.parameters[1:]
        state = process_state(b)
        free_slot = b.variable(b.offset(slots, abi.HEADER_SLOTS * WORD))
        with b.range(0, kernel["parameter_count"]) as place:
            argument = Record.item(Passed, passed, place)
            give_up_if(argument["value"].eq(0))
            argument.update(code=Kind.CONSTANT, slots=free_slot.get())
            with b.if_(word(I64, kernel["is_constant"], place).eq(0)):
                type = type_of(argument["value"])
                is_ndarray = type.eq(state["ndarray_type"])
                code = b.variable(b.select(is_ndarray, b.const(I64, Kind.ARRAY), Kind.EXCHANGED_TENSOR))
                with b.if_(~is_ndarray & type.ne(state["exchanged_type"])):
                    code.set(look_up(state["argument_types"], type))
                    give_up_if(code.get().eq(0))
                argument["code"] = code.get()
                for holds_array in b.if_else(is_array(argument)):
                    if holds_array:
                        _read_array(argument, code.get(), has_tensors)
                        _note_alias(passed, place)
                        free_slot.set(b.offset(free_slot.get(), 2 * argument["rank"] + 1, WORD))
                    else:
                        is_complex = (code.get() >> layout.DTYPE_SHIFT & 255).eq(dlpack.COMPLEX)
                        with b.if_(is_complex, rare=True):
                            _read_complex(argument, code.get())
                            free_slot.set(b.offset(free_slot.get(), 2 * WORD))
                        with b.if_(code.get().ne(Kind.NONE) & ~is_complex):
                            _read_scalar(argument, code.get())
                            free_slot.set(b.offset(free_slot.get(), WORD))
        b.return_(b.const(BOOL, 1))

"""Reads an array argument into its slots, and works out its code. False leaves the decision to Python."""

from __future__ import annotations

from contextlib import ExitStack
from ctypes import Structure, c_int64, c_void_p, sizeof

from tegula.backends.cpu.llvm.builder import (
    BOOL,
    I32,
    I64,
    PTR,
    U8,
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
    absolute,
    address_of,
    call_python,
    define,
    each_until_null,
    give_up_if,
    look_up,
    process_state,
    release,
    set_word,
    word,
)
from tegula.backends.cpu.native.layout import Kind, NumpyArray, fields
from tegula.host import dlpack
from tegula.host.system import OBJECT_HEADER_BYTES
from tegula.host.torch_interop import NO_GPU, TensorWords
from tegula.host.torch_modes import WATCHING_KEYS
from tegula.ir.signature import (
    HUGE_BYTES,
    MAX_ARRAY_EXTENT,
    MAX_PACKED_AXES,
    MAX_PACKED_EXTENT,
    MAX_RANK,
)


class Passed(Structure):
    """One argument. The fields after `slots` are set for arrays only.

    `first_place` is the first parameter that holds this array. `shift` turns a slot's stride into bytes.
    A view has a `form`, and its buffer as its `value`.
    """

    _fields_ = (
        ("value", c_void_p),
        ("code", c_int64),
        ("slots", c_void_p),
        *fields(c_int64, "rank itemsize shift is_empty is_writable is_tensor first_place gpu"),
        ("form", c_void_p),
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


def define_arrays(module: LlvmModule) -> None:
    _read_layout(module)
    _read_numpy(module)
    _read_tensor(module)
    _read_described(module)
    _read_exchanged(module)
    define_is_same_array(module)


def itemsize_of(data_type: Val) -> Val:
    return data_type >> 11 & 31


def give_up_on_error(b: LlvmBuilder, has_failed: Val) -> None:
    with b.if_(has_failed, rare=True):
        b.call("PyErr_Clear", VOID)
        b.return_(b.const(BOOL, 0))


def _read_layout(module: LlvmModule) -> None:
    """read_layout(array, data_type, address, shape, strides, bytes_per_stride), once the rank is set."""
    with define(module, "read_layout", BOOL, PTR, I64, PTR, PTR, PTR, I64) as b:
        array, (data_type, data, shape, strides, scale) = Record(Passed, b.parameters[0]), b.parameters[1:]
        rank, slots, itemsize = array["rank"], array["slots"], itemsize_of(data_type)
        give_up_if((rank > MAX_RANK) | (data_type.cast(U64) >= 1 << 24))
        zero = b.const(I64, 0)
        steps, unit_axis, is_empty = b.variable(zero), b.variable(zero - 1), b.variable(b.const(BOOL, 0))
        reach = b.variable(zero)
        with b.range(0, rank) as axis:
            size, stride = word(I64, shape, axis), word(I64, strides, axis) * scale
            give_up_if(size > MAX_ARRAY_EXTENT)
            is_empty.set(is_empty.get() | size.eq(0))
            steps.set(steps.get() | b.select(size > 1, stride, 0))
            count, length = (b.minimum(each.cast(U64), HUGE_BYTES) for each in (size - 1, absolute(stride)))
            reach.set(b.minimum(reach.get() + (count * length).cast(I64), HUGE_BYTES))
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
            | (reach.get().eq(HUGE_BYTES) & ~empty).cast(I64) << layout.HUGE_SHIFT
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
        first, itemsize = tensor["storage_offset"], itemsize_of(data_type)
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
        give_up_on_error(b, b.call(state["torch_to_dltensor"], I32, array["value"], tensor.address).ne(0))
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


def read_array(argument: Record, kind: Val, has_tensors: Val) -> None:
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


def note_alias(passed: Val, place: Val) -> None:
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

"""The memory that Python and the generated runtime both read. Times are in nanoseconds."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import Structure, c_char, c_int32, c_int64, c_void_p, py_object
from enum import IntEnum
from typing import Any

from tegula.backends.cpu import abi
from tegula.host import dlpack
from tegula.host.system import MAX_THREADS, OBJECT_HEADER_BYTES
from tegula.ir.signature import Argument, ArrayArgument, ScalarArgument

CACHE_LINE = 128
HISTORY_LENGTH = 16
CHUNK_GROWTH = 8
"""Cheap blocks say little about those after them, so a chunk is at most this many times the one before."""


def fields(type: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, type) for name in names.split()]


class Kind(IntEnum):
    """The low byte of an argument's code."""

    CONSTANT = 0
    NONE = 1
    PYTHON_NUMBER = 2
    NUMPY_SCALAR = 3
    ARRAY = 4
    BYTE_STRIDED_ARRAY = 5
    # The two ways to read a torch tensor. Once read, it is an array like any other.
    EXCHANGED_TENSOR = 6
    DESCRIBED_TENSOR = 7
    # It is read as its buffer, and its numbers follow in the slots.
    VIEW = 8


DTYPE_SHIFT, RANK_SHIFT, UNIT_AXIS_SHIFT, PACKED_SHIFT, HUGE_SHIFT, SAME_AS_SHIFT = 8, 32, 39, 46, 50, 51
PACKED_BITS = 2
"""Each packed axis, from the last, has so many for its extent less one."""


def argument_code(argument: Argument, names: Sequence[str]) -> int:
    """All that is specialised on for a parameter that is no ConstExpr, in one word."""
    if not isinstance(argument, ArrayArgument | ScalarArgument):
        return Kind.NONE
    code = dlpack.data_type(argument.dtype) << DTYPE_SHIFT
    if isinstance(argument, ScalarArgument):
        return code | (Kind.PYTHON_NUMBER if argument.weak else Kind.NUMPY_SCALAR)
    if argument.unit_axis is not None:
        code |= argument.unit_axis + 1 << UNIT_AXIS_SHIFT
    for place, extent in enumerate(reversed(argument.packed)):
        code |= extent - 1 << PACKED_SHIFT + place * PACKED_BITS
    # A view's inner array is no parameter, but then the variant is never matched.
    if argument.same_as is not None and argument.same_as in names:
        code |= names.index(argument.same_as) + 1 << SAME_AS_SHIFT
    kind = Kind.BYTE_STRIDED_ARRAY if argument.byte_strides else Kind.ARRAY
    return code | argument.rank << RANK_SHIFT | argument.is_huge << HUGE_SHIFT | kind


class Comparison(IntEnum):
    """How two constants of one type are told apart, when they are not one object."""

    EQUALITY = 1
    TUPLE_ITEMS = 2
    LIST_ITEMS = 3
    # Floats go by their bits, whose number these are. Converting one could flush a subnormal to 0.
    FLOAT16 = 16
    FLOAT32 = 32
    FLOAT64 = 64


NUMPY_WRITEABLE = 0x400


class NumpyArray(Structure):
    """`PyArrayObject_fields`. NumPy's C API reads these inline, so they are part of its binary interface."""

    _fields_ = (
        ("header", c_char * OBJECT_HEADER_BYTES),
        ("data", c_void_p),
        ("ndim", c_int32),
        *fields(c_void_p, "shape strides base dtype"),
        ("flags", c_int32),
    )


class Scratch(Structure):
    """One thread's working memory. `next` links those that no launching thread is using."""

    _fields_ = (*fields(c_void_p, "allocation aligned next"), ("size", c_int64))


class Lane(Structure):
    """One thread's place in the pool, with its share [next, end) of the blocks. Lane 0 is the caller's."""

    _fields_ = (
        *fields(c_int64, "status team_status next end spent"),
        *fields(c_void_p, "job wake_lock"),
        ("scratch", Scratch),
        ("padding", c_char * (CACHE_LINE - 88)),
    )


class ProcessState(Structure):
    """All that the runtime keeps for the process. It starts on a cache line, and is never freed."""

    _fields_ = (
        ("lanes", Lane * MAX_THREADS),
        *fields(c_int64, "pool_is_taken last_heavy_launch started_workers num_threads main_thread"),
        ("free_scratch", c_void_p),
        ("padding", c_char * (CACHE_LINE - 48)),
        ("done_lock", c_void_p),
        # Torch's threads. `on_torch` is called once `torch_module` is in `modules`.
        *fields(c_void_p, "omp_parallel omp_thread_number torch_thread_count"),
        *fields(c_int64, "awaits_torch thread_limit_with_torch"),
        *fields(py_object, "modules torch_module on_torch"),
        # Python teaches the launcher each type and dtype that it has accepted.
        *fields(py_object, "argument_types numpy_dtypes constant_types"),
        # Pairs (NumPy's own object for a dtype, its data type), ended by a null. They save a look-up.
        *fields(c_void_p, "usual_dtypes"),
        # See `torch_interop` and `torch_modes`. These are set when the first tensor is accepted.
        *fields(c_void_p, "torch_to_dltensor torch_storage_bytes torch_storage_offset torch_is_neg"),
        *fields(c_void_p, "torch_is_conj torch_has_key"),
        ("watching_keys", c_int64),
        *fields(py_object, "describe_view describe_tensor is_watched bump_versions written_addresses"),
        *fields(py_object, "profiler_globals profiler_flag start_event"),
        *fields(py_object, "backend_variable cpu_name triton_name"),
        *fields(py_object, "none false bool_type tuple_type list_type"),
        # The usual types of arrays, which save a look-up.
        *fields(py_object, "ndarray_type exchanged_type"),
    )


class LaunchTiming(Structure):
    """The work that launches with one grid and one set of sizes took, summed over threads."""

    _fields_ = fields(c_int64, "sizes_hash scalars_hash work light_streak")


class VariantTable(Structure):
    """One compiled form of a kernel, and when it applies."""

    _fields_ = (
        # One entry for each Python parameter. A view's form counts as a constant; no constant is null.
        *fields(c_void_p, "codes constants written"),
        # Triples (dict, key, value), pairs (cell, value) and callables, each ended by a null.
        *fields(c_void_p, "guarded_items guarded_cells guard_checks"),
        *fields(c_int64, "slot_count gpu"),
        *fields(py_object, "name start"),
        # On a GPU, `start` is called with the bytes of the slots. The rest is for the CPU.
        ("run", c_void_p),
        *fields(c_int64, "scratch_bytes prints"),
        # The weighted sums of the slots are the hashes in a `LaunchTiming`.
        *fields(c_void_p, "size_weights scalar_weights"),
        *fields(py_object, "on_print on_failure on_no_memory"),
        ("timings_made", c_int64),
        ("timings", LaunchTiming * HISTORY_LENGTH),
    )


class KernelTable(Structure):
    """How a kernel's arguments are bound, and the variants to try."""

    _fields_ = (
        *fields(c_int64, "parameter_count positional_count"),
        # One entry for each parameter. A default that is not there is null.
        *fields(c_void_p, "is_constant defaults"),
        # `variants` is a tuple that starts with the address of a null-ended array of `VariantTable` pointers.
        *fields(py_object, "keyword_places variants fallback"),
    )


class Job(Structure):
    """A running launch, on its caller's stack. No block from `limit` on needs to run."""

    _fields_ = (
        *fields(c_void_p, "run slots scratch"),
        *fields(c_int64, "scratch_bytes limit threads pace grain"),
        *fields(c_void_p, "variant thread_state"),
        *fields(c_int64, "blocks uses_openmp next_poll raised failure_is_locked"),
        ("failure", c_int64 * abi.REPORT_SLOTS),
    )

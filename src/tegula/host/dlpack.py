"""The structures and numbers of `dlpack.h`, version 1."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, Structure, c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p, py_object

from tegula.ir.types import ALL_DTYPES, DType

VERSION = (1, 0)
CPU, CUDA, ROCM = 1, 2, 10
HOST_DEVICES = (CPU, 3, 11)
"""The CPU, and its memory as pinned by CUDA and by ROCm."""
GPU_DEVICES = (CUDA, ROCM, 13)
"""CUDA's memory, ROCm's, and CUDA's managed memory."""
DEVICE_NAMES = {2: "cuda", 4: "opencl", 7: "vulkan", 8: "metal", 10: "rocm", 13: "cuda", 14: "oneapi"}
READ_ONLY, IS_COPIED = 1, 2
COMPLEX = 5

_TYPE_CODES = {
    "i": 0,
    "u": 1,
    "f": 2,
    "bfloat16": 4,
    "c": COMPLEX,
    "b": 6,
    "float8_e4m3fn": 10,
    "float8_e5m2": 12,
}


def data_type(dtype: DType) -> int:
    """A `DLDataType` as one little-endian word: a code, the bits and one lane."""
    return _TYPE_CODES.get(dtype.name, _TYPE_CODES[dtype.kind]) | dtype.itemsize * 8 << 8 | 1 << 16


DTYPE_OF_DATA_TYPE = {data_type(dtype): dtype for dtype in ALL_DTYPES.values()}


class DLTensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("dtype", c_uint32),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_int64),
    )


class ManagedTensorVersioned(Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager_context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


class ExchangeApi(Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("previous_api", c_void_p),
        ("managed_tensor_allocator", c_void_p),
        ("managed_tensor_from_py_object_no_sync", c_void_p),
        ("managed_tensor_to_py_object_no_sync", c_void_p),
        ("dltensor_from_py_object_no_sync", c_void_p),
    )


_capsule_is_valid = ctypes.PYFUNCTYPE(c_int32, py_object, c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule_address(capsule: object, name: bytes) -> int | None:
    """What a capsule points at, if it is one and has that name."""
    return _capsule_pointer(capsule, name) if _capsule_is_valid(capsule, name) else None

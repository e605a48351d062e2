"""Arrays of any library, as NumPy views of their own memory."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tegula.backends.cpu.native import dlpack
from tegula.backends.cpu.native.layout import MAX_RANK
from tegula.backends.cpu.native.torch_interop import tensor_type
from tegula.errors import LaunchError
from tegula.ir.signature import MAX_ARRAY_EXTENT
from tegula.ir.types import DTYPES, DType, as_dtype

_READ_ONLY = "it is read-only; pass a writable array, such as a copy"
_NEGATED = "it is a lazily negated view (`is_neg()`); pass `resolve_neg()` of it"
_NUMPY_DTYPES: dict[np.dtype[Any], DType] = {}


class HostArray(NamedTuple):
    """An array argument in the CPU's memory."""

    view: NDArray[Any]
    dtype: DType
    address: int
    why_unwritable: str | None

    @property
    def steps(self) -> list[int]:
        """The byte strides that are ever taken."""
        view = self.view
        return [stride for extent, stride in zip(view.shape, view.strides) if extent > 1 and view.size]

    @property
    def unit_axis(self) -> int | None:
        shape, strides, last = self.view.shape, self.view.strides, self.view.ndim - 1
        if shape and (shape[last] <= 1 or 0 in shape):
            return last
        axes = (axis for axis in range(last, -1, -1) if shape[axis] > 1)
        return next((axis for axis in axes if strides[axis] == self.dtype.itemsize), None)

    @property
    def byte_strides(self) -> bool:
        return any(step % self.dtype.itemsize for step in self.steps)

    def is_same_as(self, other: HostArray) -> bool:
        """Whether both have the same elements in the same places. Empty ones have no places to compare."""
        return self is other or (
            self.address == other.address
            and self.view.size > 0
            and (self.dtype, self.view.shape, self.steps) == (other.dtype, other.view.shape, other.steps)
        )


def as_host_array(name: str, value: Any) -> HostArray | None:
    """The argument called `name` as an array, or None if it is not one."""
    if isinstance(value, np.ndarray):
        view = np.ndarray.view(value, np.ndarray)
        why_unwritable = None if view.flags.writeable else _READ_ONLY
        array = HostArray(view, numpy_dtype(name, view.dtype), view.ctypes.data, why_unwritable)
    elif isinstance(value, tensor_type()):
        array = _from_torch(name, value)
    elif hasattr(type(value), "__dlpack__"):
        array = _from_dlpack(name, value)
    else:
        return None
    if max(array.view.shape, default=0) > MAX_ARRAY_EXTENT:
        raise LaunchError(
            f"argument {name!r} has shape {array.view.shape}, but an extent is at most {MAX_ARRAY_EXTENT}"
        )
    return array


def numpy_dtype(name: str, described: np.dtype[Any]) -> DType:
    """The element type of the NumPy array or scalar called `name`."""
    # `as_dtype` takes microseconds, since NumPy works out a dtype's name in Python.
    if dtype := _NUMPY_DTYPES.get(described) or as_dtype(described):
        return _NUMPY_DTYPES.setdefault(described, dtype)
    if not described.isnative and (swapped := as_dtype(described.newbyteorder("="))):
        raise LaunchError(
            f"argument {name!r} has dtype {described.str}, which is not in this machine's byte order; "
            f"convert it with `.astype('{swapped}')`"
        )
    raise _unsupported_dtype(name, described)


def _from_torch(name: str, tensor: Any) -> HostArray:
    if not tensor.is_cpu:
        raise _wrong_device(name, tensor.device)
    if tensor.is_nested or tensor.layout is not sys.modules["torch"].strided:
        layout = "nested" if tensor.is_nested else tensor.layout
        raise LaunchError(f"argument {name!r} is a {layout} tensor, but kernels take dense, strided ones")
    if not (dtype := as_dtype(tensor.dtype)):
        raise _unsupported_dtype(name, tensor.dtype)
    why_unwritable = None
    if tensor.is_neg():
        # Its memory holds the opposite values, so this one kind of array has to be copied.
        tensor, why_unwritable = tensor.resolve_neg(), _NEGATED
    try:
        address = tensor.data_ptr()
    except RuntimeError:
        address = 0
    return _over_memory(name, tensor, address, dtype, tuple(tensor.shape), tensor.stride(), why_unwritable)


def _from_dlpack(name: str, producer: Any) -> HostArray:
    try:
        device, index = producer.__dlpack_device__()
        if device not in dlpack.HOST_DEVICES:
            raise _wrong_device(name, f"{dlpack.DEVICE_NAMES.get(device, f'DLPack type {device}')}:{index}")
        try:
            capsule = producer.__dlpack__(max_version=dlpack.VERSION)
        except TypeError:
            capsule = producer.__dlpack__()
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise LaunchError(f"argument {name!r} could not be read through DLPack: {error}") from error

    # The capsule is kept instead of consumed, so that its own destructor frees the tensor.
    why_unwritable = None
    if address := dlpack.capsule_address(capsule, b"dltensor_versioned"):
        managed = dlpack.ManagedTensorVersioned.from_address(address)
        if managed.major != dlpack.VERSION[0]:
            raise LaunchError(f"argument {name!r} uses DLPack {managed.major}, but only version 1 is known")
        tensor = managed.tensor
        if managed.flags & (dlpack.READ_ONLY | dlpack.IS_COPIED):
            why_unwritable = _READ_ONLY
    elif address := dlpack.capsule_address(capsule, b"dltensor"):
        tensor = dlpack.Tensor.from_address(address)
    else:
        raise LaunchError(f"argument {name!r} has a `__dlpack__` that returned no DLPack capsule")

    if not (dtype := dlpack.DTYPE_OF_DATA_TYPE.get(tensor.dtype)):
        raise _unsupported_dtype(name, f"(DLPack code {tensor.dtype & 255}, {tensor.dtype >> 8 & 255} bits)")
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    strides = [
        tensor.strides[axis] if tensor.strides else math.prod(shape[axis + 1 :]) for axis in range(len(shape))
    ]
    address = (tensor.data or 0) + tensor.byte_offset
    return _over_memory(name, capsule, address, dtype, shape, strides, why_unwritable)


class _Memory:
    """Shows NumPy the memory of `owner`, and keeps that alive for as long as a view of it."""

    def __init__(self, owner: object, **interface: object) -> None:
        self.owner = owner
        self.__array_interface__ = interface


def _over_memory(
    name: str,
    owner: object,
    address: int,
    dtype: DType,
    shape: tuple[int, ...],
    strides: Sequence[int],
    why_unwritable: str | None,
) -> HostArray:
    if len(shape) > MAX_RANK:
        raise LaunchError(f"argument {name!r} has {len(shape)} axes, but an array has at most {MAX_RANK}")
    if 0 in shape:
        return HostArray(np.empty(shape, dtype.numpy), dtype, address, why_unwritable)
    if not address:
        raise LaunchError(
            f"argument {name!r} has no memory of its own, so a kernel cannot reach its elements"
        )
    memory = _Memory(
        owner,
        version=3,
        data=(address, why_unwritable is not None),
        typestr=f"u{dtype.itemsize}",
        shape=shape,
        strides=tuple(stride * dtype.itemsize for stride in strides),
    )
    return HostArray(np.asarray(memory).view(dtype.numpy), dtype, address, why_unwritable)


def _wrong_device(name: str, device: object) -> LaunchError:
    return LaunchError(
        f"argument {name!r} is on device {device}, but the kernel runs on the cpu; move it there"
    )


def _unsupported_dtype(name: str, dtype: object) -> LaunchError:
    return LaunchError(f"argument {name!r} has dtype {dtype}; kernels support {', '.join(DTYPES)}")

"""Arrays of any library: where their elements are, and whether a kernel may write them."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tegula.errors import LaunchError
from tegula.host import dlpack
from tegula.host.gpus import Gpu, gpu_of
from tegula.host.torch_interop import has_memory, tensor_type
from tegula.host.torch_modes import OPERATOR_ADVICE, active_tracer
from tegula.ir.signature import HUGE_BYTES, MAX_ARRAY_EXTENT, MAX_PACKED_AXES, MAX_PACKED_EXTENT, MAX_RANK
from tegula.ir.types import ALL_DTYPES, DType, Shape, as_dtype

_READ_ONLY = "it is read-only; pass a writable array, such as a copy"
_UNVERSIONED = (
    "it counts as read-only, since its library's DLPack is older than 1.0 and cannot say whether it is "
    "immutable; pass a NumPy array or a torch tensor to write into"
)
_NEGATED = "it is a lazily negated view (`is_neg()`); pass `resolve_neg()` of it"
_CONJUGATED = "it is a lazily conjugated view (`is_conj()`); pass `resolve_conj()` of it"
_NUMPY_DTYPES: dict[np.dtype[Any], DType] = {}


class Array:
    """An array argument. `address` is that of element [0, ...], and `strides` count bytes."""

    __slots__ = ("address", "dtype", "shape", "strides", "why_unwritable")

    def __init__(
        self, dtype: DType, address: int, shape: Shape, strides: Shape, why_unwritable: str | None
    ) -> None:
        self.dtype, self.address, self.shape, self.strides = dtype, address, shape, strides
        self.why_unwritable = why_unwritable

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def steps(self) -> list[int]:
        """The byte strides that are ever taken."""
        return [] if 0 in self.shape else [step for n, step in zip(self.shape, self.strides) if n > 1]

    @property
    def unit_axis(self) -> int | None:
        shape, strides, last = self.shape, self.strides, len(self.shape) - 1
        if shape and (shape[last] <= 1 or 0 in shape):
            return last
        axes = (axis for axis in range(last, -1, -1) if shape[axis] > 1)
        return next((axis for axis in axes if strides[axis] == self.dtype.itemsize), None)

    @property
    def packed(self) -> Shape:
        """See `ArrayArgument.packed`."""
        extents: Shape = ()
        size = self.dtype.itemsize
        for axis in range(len(self.shape) - 1, 0, -1)[:MAX_PACKED_AXES]:
            extent, (outer, inner) = self.shape[axis], self.strides[axis - 1 : axis + 1]
            if not 2 <= extent <= MAX_PACKED_EXTENT or inner != size or outer != size * extent:
                break
            extents, size = (extent, *extents), outer
        return extents

    @property
    def byte_strides(self) -> bool:
        return any(step % self.dtype.itemsize for step in self.steps)

    @property
    def is_contiguous(self) -> bool:
        return self.footprint().flags.c_contiguous

    @property
    def reach(self) -> tuple[int, int]:
        """The distances in bytes from `address` to the lowest element and to the highest."""
        return reach_of(self.shape, self.strides)

    @property
    def is_huge(self) -> bool:
        low, high = self.reach
        return high - low >= HUGE_BYTES

    def is_same_as(self, other: Array) -> bool:
        """Whether both have the same elements in the same places. Empty ones have no places to compare."""
        return self is other or (
            self.address == other.address
            and 0 not in self.shape
            and (self.dtype, self.shape, self.steps) == (other.dtype, other.shape, other.steps)
        )

    def footprint(self) -> NDArray[Any]:
        """A NumPy array at the same addresses, for questions about layout. Its elements must not be read."""
        return _numpy_over(self, self)


class HostArray(Array):
    """An array in the CPU's memory."""

    __slots__ = ("view",)

    def __init__(self, view: NDArray[Any], dtype: DType, address: int, why_unwritable: str | None) -> None:
        super().__init__(dtype, address, view.shape, view.strides, why_unwritable)
        self.view = view

    def footprint(self) -> NDArray[Any]:
        return self.view


class DeviceArray(Array):
    """An array on the GPU numbered `index`, which `owner` keeps alive.

    One that came through DLPack is ready for work on `stream`. A torch tensor has None there.
    """

    __slots__ = ("index", "owner", "stream")

    def __init__(self, array: Array, owner: object, index: int, stream: int | None) -> None:
        super().__init__(array.dtype, array.address, array.shape, array.strides, array.why_unwritable)
        self.owner, self.index, self.stream = owner, index, stream

    @property
    def device(self) -> str:
        return f"cuda:{self.index}"


def as_array(name: str, value: Any) -> Array | None:
    """The argument called `name` as an array, or None if it is not one."""
    array: Array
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
    if max(array.shape, default=0) > MAX_ARRAY_EXTENT:
        raise LaunchError(
            f"argument {name!r} has shape {array.shape}, but an extent is at most {MAX_ARRAY_EXTENT}"
        )
    return array


def as_host_array(name: str, value: Any) -> HostArray | None:
    """As `as_array`, for work that only the CPU does."""
    array = as_array(name, value)
    if array is None or isinstance(array, HostArray):
        return array
    raise LaunchError(
        f"argument {name!r} is on device {array.device}, but is needed on the cpu; move it there"
    )


def reach_of(shape: Shape, strides: Shape) -> tuple[int, int]:
    """How far the lowest element and the highest are from element [0, ...], in the unit of the strides."""
    ends = [] if 0 in shape else [(n - 1) * step for n, step in zip(shape, strides)]
    return sum(end for end in ends if end < 0), sum(end for end in ends if end > 0)


def gpu_for(arrays: Mapping[str, Array]) -> Gpu:
    """The GPU that all of these arrays are on."""
    name, array = next(iter(arrays.items()))
    assert isinstance(array, DeviceArray)
    return gpu_of(name, array.index)


def working_on(arrays: Mapping[str, Array]) -> AbstractContextManager[int]:
    """A context for work on arrays of one GPU, which gives its stream: the first array's."""
    listed = [array for array in arrays.values() if isinstance(array, DeviceArray)]
    borrowed = [array.owner for array in listed if array.stream is not None]
    return gpu_for(arrays).working([array.stream for array in listed], borrowed)


def library_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]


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


def _from_torch(name: str, tensor: Any) -> Array:
    if tracer := active_tracer():
        raise LaunchError(
            f"argument {name!r} is being traced by {tracer}, which would leave the launch out; "
            f"{OPERATOR_ADVICE}"
        )
    if not (tensor.is_cpu or tensor.is_cuda):
        raise _wrong_device(name, tensor.device)
    if tensor.is_nested or tensor.layout is not sys.modules["torch"].strided:
        layout = "nested" if tensor.is_nested else tensor.layout
        raise LaunchError(f"argument {name!r} is a {layout} tensor, but kernels take dense, strided ones")
    if not (dtype := as_dtype(tensor.dtype)):
        raise _unsupported_dtype(name, tensor.dtype)
    if not has_memory(tensor):
        raise _no_memory(name, _why_no_memory(tensor))
    why_unwritable = None
    if tensor.is_neg() or tensor.is_conj():
        # Its memory holds other values, so this one kind of array has to be copied.
        why_unwritable = _NEGATED if tensor.is_neg() else _CONJUGATED
        tensor = tensor.resolve_neg().resolve_conj()
    address = tensor.data_ptr() if tensor.numel() else 0
    array = _describe(name, address, dtype, tuple(tensor.shape), tensor.stride(), why_unwritable)
    return (
        DeviceArray(array, tensor, tensor.get_device(), None) if tensor.is_cuda else _on_host(array, tensor)
    )


def _why_no_memory(tensor: Any) -> str:
    torch = sys.modules["torch"]
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return f"it belongs to `torch.vmap` or another transform of `torch.func`; {OPERATOR_ADVICE}"
    if type(tensor) in (torch.Tensor, torch.nn.Parameter):
        return "its storage was freed, shrunk or never allocated; pass a tensor whose storage holds them all"
    return (
        f"it is a {type(tensor).__name__}; pass a plain tensor that holds them, such as a DTensor's "
        f"`to_local()`, or {OPERATOR_ADVICE}"
    )


def _from_dlpack(name: str, producer: Any) -> Array:
    if library_of(producer) == "jax" and isinstance(producer, sys.modules["jax"].core.Tracer):
        raise LaunchError(
            f"argument {name!r} is being traced by JAX, and so has no memory; make this call outside "
            "`jax.jit`, `jax.grad` and `jax.vmap`"
        )
    stream, options = None, {}
    try:
        device, index = producer.__dlpack_device__()
        if device in dlpack.GPU_DEVICES:
            gpu = gpu_of(name, index)
            stream = gpu.stream_of(library_of(producer))
            options = {"stream": gpu.dlpack_stream(stream)}
        elif device not in dlpack.HOST_DEVICES:
            raise _wrong_device(name, f"{dlpack.DEVICE_NAMES.get(device, f'DLPack type {device}')}:{index}")
        try:
            capsule = producer.__dlpack__(max_version=dlpack.VERSION, **options)
        except TypeError:
            capsule = producer.__dlpack__(**options)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise LaunchError(f"argument {name!r} could not be read through DLPack: {error}") from error

    # The capsule is kept instead of consumed, so that its own destructor frees the tensor.
    if address := dlpack.capsule_address(capsule, b"dltensor_versioned"):
        managed = dlpack.ManagedTensorVersioned.from_address(address)
        if managed.major != dlpack.VERSION[0]:
            raise LaunchError(f"argument {name!r} uses DLPack {managed.major}, but only version 1 is known")
        tensor = managed.tensor
        why_unwritable = _READ_ONLY if managed.flags & (dlpack.READ_ONLY | dlpack.IS_COPIED) else None
    elif address := dlpack.capsule_address(capsule, b"dltensor"):
        tensor = dlpack.DLTensor.from_address(address)
        # NumPy takes these as read-only too. CuPy has no read-only arrays.
        why_unwritable = None if library_of(producer) == "cupy" else _UNVERSIONED
    else:
        raise LaunchError(f"argument {name!r} has a `__dlpack__` that returned no DLPack capsule")

    if not (dtype := dlpack.DTYPE_OF_DATA_TYPE.get(tensor.dtype)):
        raise _unsupported_dtype(name, f"(DLPack code {tensor.dtype & 255}, {tensor.dtype >> 8 & 255} bits)")
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    strides = [
        tensor.strides[axis] if tensor.strides else math.prod(shape[axis + 1 :]) for axis in range(len(shape))
    ]
    if not tensor.data and 0 not in shape:
        raise _no_memory(name, "its DLPack capsule holds a null pointer; pass an array that is allocated")
    array = _describe(name, (tensor.data or 0) + tensor.byte_offset, dtype, shape, strides, why_unwritable)
    return _on_host(array, capsule) if stream is None else DeviceArray(array, capsule, index, stream)


def _describe(
    name: str, address: int, dtype: DType, shape: Shape, strides: Sequence[int], why_unwritable: str | None
) -> Array:
    if len(shape) > MAX_RANK:
        raise LaunchError(f"argument {name!r} has {len(shape)} axes, but an array has at most {MAX_RANK}")
    return Array(dtype, address, shape, tuple(stride * dtype.itemsize for stride in strides), why_unwritable)


def _on_host(array: Array, owner: object) -> HostArray:
    view = _numpy_over(array, owner).view(array.dtype.numpy)
    return HostArray(view, array.dtype, array.address, array.why_unwritable)


class _ArrayInterface:
    """Shows NumPy the memory of `owner`, and keeps that alive for as long as a view of it."""

    def __init__(self, owner: object, **interface: object) -> None:
        self.owner = owner
        self.__array_interface__ = interface


def _numpy_over(array: Array, owner: object) -> NDArray[Any]:
    words = f"V{array.dtype.itemsize}"
    if 0 in array.shape:
        return np.empty(array.shape, words)
    data = array.address, array.why_unwritable is not None
    return np.asarray(
        _ArrayInterface(owner, version=3, data=data, typestr=words, shape=array.shape, strides=array.strides)
    )


def _no_memory(name: str, cause: str) -> LaunchError:
    return LaunchError(f"argument {name!r} has no memory for its elements: {cause}")


def _wrong_device(name: str, device: object) -> LaunchError:
    return LaunchError(
        f"argument {name!r} is on device {device}, but kernels run on the cpu and on CUDA and ROCm devices; "
        "move it to one"
    )


def _unsupported_dtype(name: str, dtype: object) -> LaunchError:
    return LaunchError(f"argument {name!r} has dtype {dtype}; kernels support {', '.join(ALL_DTYPES)}")

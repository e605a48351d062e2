"""What the runtime borrows from torch, once the user has imported it: its view of tensors."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import cache
from typing import Any

from tegula.host import dlpack
from tegula.host.dynamo import untraced
from tegula.host.system import OBJECT_HEADER_BYTES
from tegula.host.torch_modes import WATCHING_KEYS
from tegula.ir.types import as_dtype

_SYMBOLS = {
    "torch_storage_bytes": "aoti_torch_get_storage_size",
    "torch_storage_offset": "aoti_torch_get_storage_offset",
    "torch_is_neg": "_ZN2at6native6is_negERKNS_6TensorE",
    "torch_is_conj": "_ZN2at6native7is_conjERKNS_6TensorE",
    "torch_has_key": "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
}
NO_GPU = -1

written_addresses: ContextVar[set[int] | None] = ContextVar("written_addresses", default=None)
"""While it holds a set, launches add the address of each tensor that they write."""


class TensorWords(ctypes.Structure):
    """`gpu` is the number of the tensor's device, or `NO_GPU`. `storage_offset` counts elements."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in ("data_type", "gpu", "data", "storage_offset", "storage_bytes", "rank")
    )


def tensor_type() -> Any:
    """`torch.Tensor`, or the empty tuple of types if torch is not imported."""
    return getattr(sys.modules.get("torch"), "Tensor", ())


def has_memory(tensor: Any) -> bool:
    """Whether a strided tensor's storage holds all of its elements.

    The address alone cannot tell, since a slice adds its offset even to a null pointer.
    """
    try:
        if not tensor.numel():
            return True
        storage = tensor.untyped_storage()
        if storage.device.type == "meta" or not storage.data_ptr():
            return False
    except (RuntimeError, ValueError):
        return False
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride()))
    return bool((tensor.storage_offset() + last + 1) * tensor.element_size() <= storage.nbytes())


@cache
def c_functions() -> dict[str, int]:
    """The addresses of torch's C functions that the launcher calls, or none if one is missing."""
    try:
        library = ctypes.CDLL(sys.modules["torch"]._C.__file__)
        found = {name: ctypes.cast(library[symbol], ctypes.c_void_p) for name, symbol in _SYMBOLS.items()}
    except (AttributeError, OSError):
        return {}
    return {name: pointer.value or 0 for name, pointer in found.items()}


def exchange_function(tensor: Any) -> int | None:
    """The address of the C function that gives a `DLTensor`, if C alone can read tensors like this one."""
    torch, kind = sys.modules["torch"], type(tensor)
    # Other subclasses may override anything.
    if kind not in (torch.Tensor, torch.nn.Parameter) or not c_functions():
        return None
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if not (address := dlpack.capsule_address(capsule, b"dlpack_exchange_api")):
        return None
    api = dlpack.ExchangeApi.from_address(address)
    # The other functions take an `at::Tensor`, which must be the first field of the Python object.
    first_field = ctypes.c_size_t.from_address(id(tensor) + OBJECT_HEADER_BYTES).value
    is_trusted = api.major == dlpack.VERSION[0] and first_field == tensor._cdata
    return api.dltensor_from_py_object_no_sync if is_trusted else None


def watching_keys() -> int:
    """The numbers of `WATCHING_KEYS`, in 16 bits each."""
    parse = sys.modules["torch"]._C._dispatch_key_parse
    return sum(int(parse(name)) << 16 * place for place, name in enumerate(WATCHING_KEYS))


def version_bumper() -> Callable[[tuple[Any]], None]:
    """What bumps the version of a tuple's one tensor. It skips inference tensors, which have none."""
    torch = sys.modules["torch"]
    # The public function only wraps this one, at several times the cost. Before 2.5 it took no tuple.
    if tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 5):
        return torch._C._increment_version
    return lambda tensors: torch.autograd.graph.increment_version(*tensors)


def mark_written(values: Iterable[object]) -> None:
    """Tells autograd that the torch tensors among these change, so that it refuses a saved one."""
    if tensors := [value for value in values if isinstance(value, tensor_type())]:
        sys.modules["torch"].autograd.graph.increment_version(tensors)
        if (addresses := written_addresses.get()) is not None:
            addresses.update(tensor.data_ptr() for tensor in tensors)


@untraced
def describe_tensor(tensor: Any) -> bytes | None:
    """For a tensor without an `exchange_function`: its `TensorWords`, and then its shape and strides.

    Gives None for one that cannot be used as it is.
    """
    try:
        if not ((is_cpu := tensor.is_cpu) or tensor.is_cuda) or tensor.is_neg() or tensor.is_conj():
            return None
        shape = tensor.shape
        return _packer(len(shape))(
            _data_type(tensor.dtype),
            NO_GPU if is_cpu else tensor.get_device(),
            tensor.data_ptr(),
            tensor.storage_offset(),
            tensor.untyped_storage().nbytes(),
            len(shape),
            *shape,
            *tensor.stride(),
        )
    except (RuntimeError, TypeError, ValueError, struct.error):
        return None


@cache
def _packer(rank: int) -> Callable[..., bytes]:
    return struct.Struct(f"{len(TensorWords._fields_) + 2 * rank}q").pack


@cache
def _data_type(torch_dtype: object) -> int | None:
    dtype = as_dtype(torch_dtype)
    return dlpack.data_type(dtype) if dtype else None

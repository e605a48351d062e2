"""What the runtime borrows from torch, once the user has imported it: its view of tensors."""

from __future__ import annotations

import ctypes
import sys
from array import array
from collections.abc import Callable
from functools import cache
from typing import Any

from tegula.host import dlpack
from tegula.host.dynamo import untraced
from tegula.host.system import OBJECT_HEADER_BYTES
from tegula.host.torch_modes import WATCHING_KEYS, is_watched
from tegula.ir.types import as_dtype

_SYMBOLS = {
    "torch_storage_bytes": "aoti_torch_get_storage_size",
    "torch_storage_offset": "aoti_torch_get_storage_offset",
    "torch_is_neg": "_ZN2at6native6is_negERKNS_6TensorE",
    "torch_has_key": "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
}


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


def reading_functions(tensor: Any) -> dict[str, int] | None:
    """The addresses of torch's C functions that read tensors like this one, if all can be trusted."""
    torch, kind = sys.modules["torch"], type(tensor)
    # Other subclasses may override anything.
    if kind not in (torch.Tensor, torch.nn.Parameter):
        return None
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if not (address := dlpack.capsule_address(capsule, b"dlpack_exchange_api")):
        return None
    api = dlpack.ExchangeApi.from_address(address)
    # The other functions take an `at::Tensor`, which must be the first field of the Python object.
    first_field = ctypes.c_size_t.from_address(id(tensor) + OBJECT_HEADER_BYTES).value
    if api.major != dlpack.VERSION[0] or first_field != tensor._cdata:
        return None
    try:
        library = ctypes.CDLL(torch._C.__file__)
        found = {name: ctypes.cast(library[symbol], ctypes.c_void_p) for name, symbol in _SYMBOLS.items()}
    except (AttributeError, OSError):
        return None
    addresses = {name: pointer.value or 0 for name, pointer in found.items()}
    return addresses | {"torch_to_dltensor": api.dltensor_from_py_object_no_sync}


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


@untraced
def describe_tensor(tensor: Any) -> bytes | None:
    """For a tensor without `reading_functions`, the words: data type, address, rank, shape and strides.

    Gives None for one that cannot be used as it is.
    """
    try:
        is_usable = not is_watched() and tensor.is_cpu and not tensor.is_neg() and has_memory(tensor)
        if is_usable and (data_type := _data_type(tensor.dtype)):
            shape = tensor.shape
            return array("q", (data_type, tensor.data_ptr(), len(shape), *shape, *tensor.stride())).tobytes()
    except (RuntimeError, TypeError):
        pass
    return None


@cache
def _data_type(torch_dtype: object) -> int | None:
    dtype = as_dtype(torch_dtype)
    return dlpack.data_type(dtype) if dtype else None

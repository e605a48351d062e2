"""What the runtime borrows from torch, once the user has imported it: its threads and its view of tensors."""

from __future__ import annotations

import ctypes
import sys
from array import array
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from tegula.backends.cpu.native import dlpack
from tegula.backends.cpu.native.host import is_forked_child
from tegula.ir.types import as_dtype

EXTENSION_MODULE = "torch._C"


def tensor_type() -> Any:
    """`torch.Tensor`, or the empty tuple of types if torch is not imported."""
    return getattr(sys.modules.get("torch"), "Tensor", ())


def openmp_functions(extension: ModuleType) -> tuple[Any, Any, Any] | None:
    """`omp_get_thread_num`, `omp_get_max_threads` and `GOMP_parallel` of torch's OpenMP, if usable."""
    # In a forked child, OpenMP waits for ever for threads that only the parent has.
    if is_forked_child():
        return None
    try:
        library = ctypes.CDLL(extension.__file__)
        return library.omp_get_thread_num, library.omp_get_max_threads, library.GOMP_parallel
    except (AttributeError, OSError):
        return None


def exchange_function(kind: type) -> int | None:
    """The C function that fills a `DLTensor` from a tensor of this type, if there is one to trust."""
    # Other subclasses may override anything.
    if kind not in (tensor_type(), sys.modules["torch"].nn.Parameter):
        return None
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if address := dlpack.capsule_address(capsule, b"dlpack_exchange_api"):
        api = dlpack.ExchangeApi.from_address(address)
        if api.major == dlpack.VERSION[0]:
            return api.dltensor_from_py_object_no_sync
    return None


def version_bumper() -> Callable[[tuple[Any]], None]:
    """What bumps the version of a tuple's one tensor. It skips inference tensors, which have none."""
    torch = sys.modules["torch"]
    # The public function only wraps this one, at several times the cost. Before 2.5 it took no tuple.
    if tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 5):
        return torch._C._increment_version
    return lambda tensors: torch.autograd.graph.increment_version(*tensors)


def describe_tensor(tensor: Any) -> bytes | None:
    """For a tensor without an exchange function, the words: data type, address, rank, shape and strides.

    Gives None for one that cannot be used as it is.
    """
    try:
        if tensor.is_cpu and not tensor.is_neg() and (data_type := _data_type(tensor.dtype)):
            shape = tensor.shape
            return array("q", (data_type, tensor.data_ptr(), len(shape), *shape, *tensor.stride())).tobytes()
    except (RuntimeError, TypeError):
        pass
    return None


@cache
def _data_type(torch_dtype: object) -> int | None:
    dtype = as_dtype(torch_dtype)
    return dlpack.data_type(dtype) if dtype else None

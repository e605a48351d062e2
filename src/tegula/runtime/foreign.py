"""Arrays of JAX, CuPy and other libraries, which a host function sees as NumPy arrays or as GPU tensors."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from tegula.errors import LaunchError
from tegula.host.arrays import Array, DeviceArray, HostArray, as_array, library_of, working_on
from tegula.host.torch_interop import tensor_type
from tegula.runtime.arguments import require_one_device


def is_foreign(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") and not isinstance(value, (np.ndarray, tensor_type()))


def call_with_foreign_arrays(
    function: Callable[..., Any], arguments: Mapping[str, Any], mutates: Collection[str]
) -> Any:
    """Calls `function` on views of the arrays. A new array that it gives goes to the first one's library."""
    arrays = {name: array for name, value in arguments.items() if (array := as_array(name, value))}
    for name in mutates:
        if name in arrays and arrays[name].why_unwritable:
            raise LaunchError(f"cannot write to {name}: {arrays[name].why_unwritable}")
    first = arguments[next(iter(arrays))]
    with _working_on(arrays):
        views = {
            name: _view(name, value, arrays[name]) if is_foreign(value) else value
            for name, value in arguments.items()
        }
        result = function(**views)
        for name in arrays:
            if result is views[name]:
                return arguments[name]
        is_array = isinstance(result, (np.ndarray, tensor_type()))
        return _of_library(first, result) if is_array and is_foreign(first) else result


def _working_on(arrays: Mapping[str, Array]) -> Any:
    if not any(isinstance(array, DeviceArray) for array in arrays.values()):
        return nullcontext()
    require_one_device(arrays)
    return working_on(arrays)


def _view(name: str, value: Any, array: Array) -> Any:
    if isinstance(array, HostArray):
        return array.view
    if min(array.steps, default=0) < 0:
        raise LaunchError(f"{name} is a reversed array on a GPU, which torch cannot view; pass a copy")
    return sys.modules["torch"].from_dlpack(value)


def _of_library(model: Any, result: Any) -> Any:
    """`result` as an array like `model`, if its library follows the array API and so says how."""
    if library_of(model) == "cupy":
        return sys.modules["cupy"].from_dlpack(result)
    if not hasattr(model, "__array_namespace__"):
        return result
    library = model.__array_namespace__()
    # NumPy cannot export bfloat16 through DLPack.
    is_host = isinstance(result, np.ndarray)
    return library.asarray(result, device=model.device) if is_host else library.from_dlpack(result)

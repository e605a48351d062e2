"""Arrays of JAX, CuPy and other libraries, which the wrappers see as NumPy arrays or as GPU tensors."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

import tegula as tg
from tegula.host.arrays import Array, DeviceArray, HostArray, as_array, library_of, working_on
from tegula.host.torch_interop import tensor_type
from tegula.runtime.arguments import require_one_device


def is_foreign(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") and not isinstance(value, (np.ndarray, tensor_type()))


def call_with_foreign_arrays(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Calls `function` on views of the arrays. The result is `out`, or of the first argument's library."""
    arrays = {name: array for name, value in arguments.items() if (array := as_array(name, value))}
    for name in "out", "log_sum_exp":
        if name in arrays and arrays[name].why_unwritable:
            raise tg.LaunchError(f"cannot write to {name}: {arrays[name].why_unwritable}")
    first = next(iter(arguments.values()))
    with _working_on(arrays):
        views = {
            name: _view(name, value, arrays[name]) if is_foreign(value) else value
            for name, value in arguments.items()
        }
        result = function(**views)
        if arguments.get("out") is not None:
            return arguments["out"]
        # Quantised weights are for these functions alone, and so stay as they are.
        return _of_library(first, result) if is_foreign(first) and not isinstance(result, tuple) else result


def _working_on(arrays: Mapping[str, Array]) -> Any:
    if not any(isinstance(array, DeviceArray) for array in arrays.values()):
        return nullcontext()
    require_one_device(arrays)
    return working_on(arrays)


def _view(name: str, value: Any, array: Array) -> Any:
    if isinstance(array, HostArray):
        return array.view
    if min(array.steps, default=0) < 0:
        raise tg.LaunchError(
            f"{name} is a reversed array on a GPU, which tegula.ops cannot take; pass a copy"
        )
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

"""What `torch.autocast` does to the arguments of an operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from tegula.torch.operators import Operator


def autocast_like(function: str, dtype: torch.dtype | None = None) -> Callable[[Operator], Operator]:
    """Casts an operator's floats to `dtype`, or to autocast's own, wherever torch casts for this function."""

    def register(operator: Operator) -> Operator:
        for device in "cpu", "cuda":
            if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{function}", autocast_key(device)):
                operator.register_autocast(device, dtype)
        return operator

    return register


def autocast_key(device: str) -> str:
    return f"Autocast{torch._C._dispatch_key_for_device(device)}"


def call_with_casts(
    function: Callable[..., Any], device: str, dtype: torch.dtype | None, /, *args: Any, **kwargs: Any
) -> Any:
    """Calls `function` with autocast off for this device. Only positional arguments hold tensors."""
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(autocast_key(device))):
        return function(*_cast(args, device, dtype or torch.get_autocast_dtype(device)), **kwargs)


def _cast(value: Any, device: str, dtype: torch.dtype) -> Any:
    if isinstance(value, list | tuple):
        return [_cast(item, device, dtype) for item in value]
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return (
        value.to(dtype)
        if is_float and value.dtype != torch.float64 and value.device.type == device
        else value
    )

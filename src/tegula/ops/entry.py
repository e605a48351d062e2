"""What every function of this package does first: it guards gradients, and adapts other libraries' arrays."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import tegula as tg
from tegula.backends.cpu.native.torch_interop import tensor_type
from tegula.ops.foreign import call_with_foreign_arrays, is_foreign

_Function = TypeVar("_Function", bound=Callable[..., Any])

_DIFFERENTIABLE = "attention", "cross_entropy", "gelu", "layer_norm", "rms_norm", "softmax", "swiglu"

# The types seen so far: of values that need no attention, and of tensors.
_ordinary: set[type] = set()
_tensors: set[type] = set()


def operation(function: _Function) -> _Function:
    """Makes a public function of one that knows only NumPy arrays, and torch tensors without gradients."""

    @functools.wraps(function)
    def enter(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()) if kwargs else args:
            if type(value) not in _ordinary and (type(value) not in _tensors or _has_gradient(value)):
                return _enter_carefully(function, args, kwargs)
        return function(*args, **kwargs)

    return cast(_Function, enter)


def _has_gradient(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    forward = torch.autograd.forward_ad
    return forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None


@functools.cache
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function)


def _enter_carefully(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        arguments = _signature(function).bind(*args, **kwargs).arguments
    except TypeError:
        return function(*args, **kwargs)  # Python words this mistake best.
    for name, value in arguments.items():
        if isinstance(value, tensor_type()):
            _tensors.add(type(value))
            if _has_gradient(value):
                raise _dropped_gradient(function.__name__, name)
        elif not is_foreign(value):
            _ordinary.add(type(value))
    if any(map(is_foreign, arguments.values())):
        return call_with_foreign_arrays(function, arguments)
    return function(*args, **kwargs)


def _dropped_gradient(function: str, name: str) -> tg.LaunchError:
    remedy = (
        f"call tegula.torch.{function}" if function in _DIFFERENTIABLE else "give it one with tegula.torch.op"
    )
    return tg.LaunchError(
        f"{name} needs a gradient, but tegula.ops.{function} has no backward pass; {remedy}, "
        f"or do without by using `torch.no_grad()` or `{name}.detach()`"
    )

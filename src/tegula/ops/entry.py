"""What every function of this package does first: it guards gradients, and adapts other libraries' arrays."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

import tegula as tg
from tegula.host.dynamo import untraced
from tegula.host.torch_interop import tensor_type
from tegula.host.torch_modes import active_tracer
from tegula.ops.foreign import call_with_foreign_arrays, is_foreign
from tegula.runtime.generated import Source
from tegula.runtime.settings import are_launches_skipped

_Function = TypeVar("_Function", bound=Callable[..., Any])

_OPERATORS = "attention", "cross_entropy", "gelu", "layer_norm", "matmul", "rms_norm", "softmax", "swiglu"

# For each type of tensor seen so far, torch's module of forward-mode differentiation.
_tensor_types: dict[type, Any] = {}


def operation(function: _Function) -> _Function:
    """Makes a public function of one that knows only NumPy arrays, and torch tensors without gradients.

    A wrapper that takes `*args` would cost half a microsecond, so this writes one with the same parameters.
    """
    source, parameters = Source(), inspect.signature(function).parameters
    declared, passed, usual = [], [], []
    array, tensors, careful = map(source.name, (np.ndarray, _tensor_types, _enter_carefully))
    is_recording = f"{source.name(sys.modules)}['torch'].is_grad_enabled()"
    for name, parameter in parameters.items():
        is_keyword = parameter.kind is parameter.KEYWORD_ONLY
        declared += ["*"] if is_keyword and "*" not in declared else []
        is_required = parameter.default is parameter.empty
        declared.append(name if is_required else f"{name}={source.name(parameter.default)}")
        passed.append(f"{name}={name}" if is_keyword else name)
        if parameter.annotation == "Array":
            usual.append(
                f"(type({name}) is {array} or {name} is None or (forward := {tensors}.get(type({name})))"
                f" and forward._current_level < 0 and not ({name}.requires_grad and {is_recording}))"
            )
    inner, by_name = source.name(function), ", ".join(f"{name}={name}" for name in parameters)
    lines = [
        "try:",
        f"    if {' and '.join(usual)}: return {inner}({', '.join(passed)})",
        f"    return {careful}({inner}, {by_name})",
        # Under a tracer the launch is refused, if a traced size does not trip the wrapper before that.
        "except Exception:",
        f"    {source.name(_blame_tracer)}({inner}, {by_name})",
        "    raise",
    ]
    return cast(_Function, untraced(functools.wraps(function)(source.function(declared, lines))))


def _enter_carefully(function: Callable[..., Any], /, **arguments: Any) -> Any:
    for name, value in arguments.items():
        refuse_gradient(function.__name__, name, value)
    if any(map(is_foreign, arguments.values())):
        return call_with_foreign_arrays(function, arguments)
    return function(**arguments)


def refuse_gradient(function: str, name: str, value: Any) -> None:
    if isinstance(value, tensor_type()):
        torch = sys.modules["torch"]
        forward = _tensor_types[type(value)] = torch.autograd.forward_ad
        is_recorded = value.requires_grad and torch.is_grad_enabled()
        if is_recorded or (forward._current_level >= 0 and forward.unpack_dual(value).tangent is not None):
            raise tg.LaunchError(
                f"{name} needs a gradient, but tegula.ops.{function} has no backward pass; "
                f"{_operator_advice(function)}, or do without by using `torch.no_grad()` or `{name}.detach()`"
            )


def _blame_tracer(function: Callable[..., Any], /, **arguments: Any) -> None:
    if not tensor_type() or are_launches_skipped():
        return
    proxy = sys.modules["torch"].fx.Proxy
    for value in arguments.values():
        tracer = isinstance(value, tensor_type()) and active_tracer()
        if tracer or isinstance(value, proxy):
            raise tg.LaunchError(
                f"tegula.ops.{function.__name__} is being traced by {tracer or 'torch.fx'}, which would "
                f"leave it out; {_operator_advice(function.__name__)}"
            ) from None


def _operator_advice(function: str) -> str:
    if function in _OPERATORS:
        return f"call tegula.torch.{function}"
    return "call it inside an operator, with tegula.torch.op"

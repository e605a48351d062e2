"""The `host_function` decorator, which guards gradients and adapts other libraries' arrays."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Collection
from typing import Any, TypeVar, overload

from tegula.errors import LaunchError
from tegula.host.dynamo import untraced
from tegula.host.torch_interop import tensor_type
from tegula.host.torch_modes import active_tracer
from tegula.runtime.foreign import call_with_foreign_arrays, is_foreign
from tegula.runtime.generated import Source
from tegula.runtime.settings import are_launches_skipped

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The types seen so far that need no care, and for each type of tensor, torch's module of forward mode.
_plain_types: set[type] = set()
_tensor_types: dict[type, Any] = {}


@overload
def host_function(function: _Function, /) -> _Function: ...
@overload
def host_function(
    *, mutates: Collection[str] = ..., operator: str = ...
) -> Callable[[_Function], _Function]: ...
def host_function(
    function: Any = None, /, *, mutates: Collection[str] = "out", operator: str | None = None
) -> Any:
    """Lets a function that launches kernels on NumPy arrays or torch tensors take those of any library.

    A tensor that needs a gradient, or that is being traced, is a `LaunchError`, which points to `operator`.
    `mutates` names the parameters that the function writes.
    """
    if function is None:
        return functools.partial(host_function, mutates=mutates, operator=operator)
    advice = f"call {operator}" if operator else "call it inside an operator, with tegula.torch.op"
    call = _CarefulCall(function, (mutates,) if isinstance(mutates, str) else mutates, advice)
    return untraced(functools.wraps(function)(_wrapper(call)))


class _CarefulCall:
    def __init__(self, function: Callable[..., Any], mutates: Collection[str], advice: str) -> None:
        self.function, self._mutates, self._advice = function, mutates, advice

    def run(self, arguments: dict[str, Any]) -> Any:
        for name, value in arguments.items():
            self._check(name, value)
        if any(map(is_foreign, arguments.values())):
            return call_with_foreign_arrays(self.function, arguments, self._mutates)
        return self.function(**arguments)

    def _check(self, name: str, value: Any) -> None:
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            for field, item in zip(value._fields, value):
                self._check(f"{name}.{field}", item)
        elif isinstance(value, tensor_type()):
            torch = sys.modules["torch"]
            forward = _tensor_types[type(value)] = torch.autograd.forward_ad
            has_tangent = forward._current_level >= 0 and forward.unpack_dual(value).tangent is not None
            if has_tangent or (value.requires_grad and torch.is_grad_enabled()):
                raise LaunchError(
                    f"{name} needs a gradient, but {self.function.__qualname__} has no backward pass; "
                    f"{self._advice}, or do without by using `torch.no_grad()` or `{name}.detach()`"
                )
        elif not is_foreign(value):
            _plain_types.add(type(value))

    def blame_tracer(self, arguments: dict[str, Any]) -> None:
        if not tensor_type() or are_launches_skipped():
            return
        for value in arguments.values():
            tracer = isinstance(value, tensor_type()) and active_tracer()
            if tracer or isinstance(value, sys.modules["torch"].fx.Proxy):
                raise LaunchError(
                    f"{self.function.__qualname__} is being traced by {tracer or 'torch.fx'}, which would "
                    f"leave it out; {self._advice}"
                ) from None


def _needs_no_care(source: Source, name: str) -> str:
    """A quick condition on a variable. It fails for any type that has not been seen before."""
    kind, plain, tensors, modules = map(source.name, (type, _plain_types, _tensor_types, sys.modules))
    return (
        f"({kind}({name}) in {plain} or (_tg_forward := {tensors}.get({kind}({name})))"
        " and _tg_forward._current_level < 0"
        f" and not ({name}.requires_grad and {modules}['torch'].is_grad_enabled()))"
    )


def _tuple_test(source: Source) -> Callable[[Any], bool]:
    lines = [
        "if not isinstance(items, tuple): return False",
        "for item in items:",
        f"    if not {_needs_no_care(source, 'item')}: return False",
        "return True",
    ]
    return source.function(["items"], lines)


_is_usual_tuple = _tuple_test(Source())


def _wrapper(call: _CarefulCall) -> Callable[..., Any]:
    """A wrapper that takes `*args` would cost half a microsecond, so this one has the same parameters."""
    source, parameters = Source(), inspect.signature(call.function).parameters
    declared, passed, usual = [], [], []
    for name, parameter in parameters.items():
        is_keyword = parameter.kind is parameter.KEYWORD_ONLY
        if not is_keyword and parameter.kind is not parameter.POSITIONAL_OR_KEYWORD:
            raise TypeError(
                f"a host function cannot have the {parameter.kind.description} parameter {name!r}"
            )
        declared += ["*"] if is_keyword and "*" not in declared else []
        is_required = parameter.default is parameter.empty
        declared.append(name if is_required else f"{name}={source.name(parameter.default)}")
        passed.append(f"{name}={name}" if is_keyword else name)
        usual.append(f"({_needs_no_care(source, name)} or {source.name(_is_usual_tuple)}({name}))")
    careful, by_name = source.name(call), ", ".join(f"{name!r}: {name}" for name in parameters)
    lines = [
        "try:",
        f"    if {' and '.join(usual) or True}: return {source.name(call.function)}({', '.join(passed)})",
        f"    return {careful}.run({{{by_name}}})",
        # Under a tracer the launch is refused, if a traced size does not trip the function before that.
        "except Exception:",
        f"    {careful}.blame_tracer({{{by_name}}})",
        "    raise",
    ]
    return source.function(declared, lines)

"""Operators of `torch.library`, made from functions that launch kernels."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from inspect import Parameter, Signature
from typing import Any, overload

import torch
from torch.autograd import forward_ad

from tegula.errors import TegulaError
from tegula.torch.gradients import Gradients
from tegula.torch.schema import TENSOR_CLASSES, schema_text, typed_signature, unchanged_classes, unique_name
from tegula.torch.shapes import dry_run

Function = Callable[..., Any]


class Operator(torch.library.CustomOpDef):  # type: ignore[misc]
    """A custom operator, as `torch.library.custom_op` gives, with a shorter way for plain eager calls.

    The dispatcher enters Python once for each of its layers, which costs many times a launch. So a call on
    ordinary tensors that nothing traces or transforms goes straight to the function.
    """

    def __init__(
        self,
        name: str,
        function: Function,
        signature: Signature,
        mutates: Collection[str] = (),
        backward: Function | None = None,
        fake: Function | None = None,
        subject: str | None = None,
    ) -> None:
        self._subject = subject = subject or function.__name__.lstrip("_")
        self._function, self._signature, self._mutates = function, signature, bool(mutates)
        gradients = backward and Gradients(subject, signature, backward)
        schema = schema_text(subject, signature, mutates)
        super().__init__(*name.split("::"), schema, function)
        super().register_kernel(None, self._run)
        self.register_fake(fake or partial(dry_run, self._run))
        self.__module__, self.__qualname__ = function.__module__, function.__qualname__
        self.__doc__, self.__name__, self.__signature__ = function.__doc__, function.__name__, signature

        arguments = torch._C.parse_schema(name + schema).arguments
        positional = [each for each in signature.parameters.values() if each.kind != Parameter.KEYWORD_ONLY]
        self._defaults = tuple(each.default for each in positional)
        self._classes = [unchanged_classes(each) for each in arguments]
        self._has_shortcut = len(positional) == len(arguments)
        self._tracked: Function | None = None
        if backward and gradients:
            checked = gradients.checked(backward)
            self.backward = Operator(
                f"{name}_backward", checked, gradients.signature, subject=f"the backward pass of {subject}"
            )
            compute = partial(gradients.compute, self.backward)
            super().register_autograd(compute, setup_context=gradients.save)
            self._tracked = _autograd_function(subject, self._run, gradients.save, compute).apply
        elif not mutates and signature.return_annotation is not None:
            super().register_autograd(self._refuse_gradient)

    def __reduce__(self) -> str:
        """It is pickled by name and never copied, as a function is, so that a model can hold one."""
        return self.__qualname__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if forward_ad._current_level >= 0:
            self._refuse_tangents([*args, *kwargs.values()])
        elif not torch.compiler.is_compiling() and (plain := self._plain_arguments(args, kwargs)):
            if not (torch.is_grad_enabled() and torch._C._any_requires_grad(*plain)):
                return self._run(*plain)
            if self._tracked:
                return self._tracked(*plain)
        if self._mutates and torch.is_grad_enabled():
            self._refuse_mutation([*args, *kwargs.values()])
        return self._opoverload(*args, **kwargs)

    def _plain_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
        """All the arguments in order, if the dispatcher would do no more than pass them on."""
        if kwargs:
            rest = list(self._signature.parameters.values())[len(args) :]
            if not kwargs.keys() <= {each.name for each in rest}:
                return None
            args += tuple(kwargs.get(each.name, each.default) for each in rest)
        args += self._defaults[len(args) :]
        if not self._has_shortcut or len(args) != len(self._classes) or _is_intercepted(args):
            return None
        for value, classes in zip(args, self._classes):
            if type(value) not in classes or (type(value) in TENSOR_CLASSES and _lacks_memory(value)):
                return None
        return args

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        result = self._function(*args, **kwargs)
        if result is None:
            return None
        # An operator's results must share memory neither with its inputs nor with each other.
        taken = [each.untyped_storage() for each in _tensors(args)]
        if isinstance(result, tuple | list):
            return type(result)([_unshared(each, taken) for each in result])
        return _unshared(result, taken)

    def _refuse_gradient(self, *_: Any) -> None:
        raise TegulaError(
            f"{self._subject} cannot be differentiated, because its operator has no `backward` function"
        )

    def _refuse_mutation(self, values: Sequence[Any]) -> None:
        for tensor in _tensors(values):
            if tensor.requires_grad:
                raise TegulaError(
                    f"{self._subject} writes in place, which gradients cannot flow through, but an argument "
                    "requires one; call it under `torch.no_grad()`, or return a new tensor"
                )

    def _refuse_tangents(self, values: Sequence[Any]) -> None:
        # The dispatcher would drop them without a word.
        if any(forward_ad.unpack_dual(each).tangent is not None for each in _tensors(values)):
            raise TegulaError(f"{self._subject} has no forward-mode derivative")

    # What these register is known to the dispatcher alone.

    def register_kernel(self, *args: Any, **kwargs: Any) -> Any:
        self._has_shortcut = False
        return super().register_kernel(*args, **kwargs)

    def register_autocast(self, *args: Any, **kwargs: Any) -> Any:
        self._has_shortcut = False
        return super().register_autocast(*args, **kwargs)

    def register_autograd(self, *args: Any, **kwargs: Any) -> Any:
        self._tracked = None
        return super().register_autograd(*args, **kwargs)


def _is_intercepted(args: tuple[Any, ...]) -> bool:
    """Whether a mode, a transform or a tracer wants to see each operator."""
    return (
        torch.overrides.has_torch_function(args)
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def _lacks_memory(tensor: Any) -> bool:
    return tensor.is_meta or not torch._C._has_storage(tensor)


def _tensors(values: Sequence[Any]) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += _tensors(value)
    return found


def _unshared(value: Any, taken: list[Any]) -> Any:
    if isinstance(value, torch.Tensor):
        if (storage := value.untyped_storage()) in taken:
            return value.clone()
        taken.append(storage)
    return value


def _autograd_function(name: str, run: Function, save: Function, compute: Function) -> Any:
    def forward(ctx: Any, *args: Any) -> Any:
        output = run(*args)
        save(ctx, args, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(compute)}
    return type(name, (torch.autograd.Function,), methods)


@overload
def op(
    function: Function,
    /,
    *,
    name: str | None = None,
    backward: Function | None = None,
    mutates: str | Collection[str] = (),
    fake: Function | None = None,
) -> Operator: ...


@overload
def op(
    name: str | None = None,
    *,
    backward: Function | None = None,
    mutates: str | Collection[str] = (),
    fake: Function | None = None,
) -> Callable[[Function], Operator]: ...


def op(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    backward: Function | None = None,
    mutates: str | Collection[str] = (),
    fake: Function | None = None,
) -> Any:
    """Makes a torch operator of a function that launches kernels, as a decorator with or without arguments.

    A parameter with no annotation has the type of its default, or else is a tensor.

    `backward` takes the gradient of each result, and then by name whatever it needs of the function's
    parameters, `output` (`output0`, `output1`... of a tuple) and `needs_grad`. It returns a gradient or None
    for each tensor parameter. `mutates` names the parameters that are written. `fake` gives empty results
    for `torch.compile`; by default the function itself does, with its launches skipped. `name`, such as
    "my_library::scale", is the operator's place in `torch.ops`.
    """
    if not callable(function):
        return partial(op, name=name or function, backward=backward, mutates=mutates, fake=fake)
    mutates = (mutates,) if isinstance(mutates, str) else tuple(mutates)
    if mutates and backward:
        raise TegulaError(f"{function.__name__} writes in place, so it cannot have a backward function")
    if name is None:
        name = unique_name(function, [backward, fake])
    elif not re.fullmatch(r"(?a)[A-Za-z_]\w*::[A-Za-z_]\w*", name):
        raise TegulaError(f"an operator's name looks like 'my_library::scale', but got {name!r}")
    return Operator(name, function, typed_signature(function, mutates), mutates, backward, fake)

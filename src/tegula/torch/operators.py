"""Operators of `torch.library`, made from functions that launch kernels."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from inspect import Parameter, Signature
from typing import Any, overload

import torch
from torch.autograd import forward_ad, profiler

from tegula import TegulaError
from tegula.host.dynamo import untraced
from tegula.host.torch_modes import is_watched, profiled
from tegula.torch.autocast import autocast_key, call_with_casts
from tegula.torch.contract import Contract, tensors_in
from tegula.torch.gradients import Gradients
from tegula.torch.graphs import Assumptions, is_being_compiled, note_ready_operator
from tegula.torch.schema import are_unchanged, schema_text, typed_signature, unchanged_classes, unique_name
from tegula.torch.shapes import dry_run

Function = Callable[..., Any]

_AUTOGRAD = torch._C.DispatchKey.AutogradFunctionality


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
        backward_of: Operator | None = None,
    ) -> None:
        subject = f"the backward pass of {backward_of._subject}" if backward_of else function.__name__
        self._subject: str = subject.lstrip("_")
        self._is_ready: bool = backward_of._is_ready if backward_of else _is_ready(name, function)
        self._signature, self._mutates = signature, bool(mutates)
        gradients = backward and Gradients(self._subject, signature, backward)
        schema = schema_text(self._subject, signature, mutates)
        self._contract = Contract(self._subject, function, signature, mutates)
        self._run = function if self._is_ready else self._contract.run
        self._assumptions = Assumptions(self._subject, name + schema)
        self._casts: dict[str, torch.dtype | None] = {}
        super().__init__(*name.split("::"), schema, function)
        super().register_kernel(None, self._run_dispatched)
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
            self.backward = Operator(f"{name}_backward", checked, gradients.signature, backward_of=self)
            compute = partial(gradients.compute, self.backward)
            super().register_autograd(compute, setup_context=gradients.save)
            self._tracked = _autograd_function(self._subject, self._run, gradients.save, compute).apply
        elif not mutates and signature.return_annotation is not None:
            super().register_autograd(self._refuse_gradient)

    def __reduce__(self) -> str:
        """It is pickled by name and never copied, as a function is, so that a model can hold one."""
        return self.__qualname__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if forward_ad._current_level >= 0:
            self._refuse_tangents([*args, *kwargs.values()])
        elif not torch.compiler.is_compiling() and (result := self._call_directly(args, kwargs)) is not self:
            return result
        if self._mutates and torch.is_grad_enabled():
            self._refuse_mutation([*args, *kwargs.values()])
        return self._opoverload(*args, **kwargs)

    @untraced
    def _call_directly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Does what the dispatcher would. It gives the operator itself for a call that it leaves to that."""
        if not (plain := self._plain_arguments(args, kwargs)):
            if any(each.is_neg() or each.is_conj() for each in self._contract.written(args)):
                raise TegulaError(
                    f"{self._subject} cannot write to a lazily negated or conjugated view; pass "
                    "`resolve_neg()` or `resolve_conj()` of it"
                )
            return self
        is_tracked = (
            torch.is_grad_enabled()
            and torch._C._any_requires_grad(*plain)
            and not torch._C._dispatch_tls_is_dispatch_key_excluded(_AUTOGRAD)
        )
        if not (run := self._tracked if is_tracked else self._run_untracked):
            return self
        if not profiler._is_profiler_enabled:
            return run(*plain)
        with profiled(self._qualname, plain):
            return run(*plain)

    def _plain_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
        """All the arguments in order, if the dispatcher would do no more than pass them on."""
        if kwargs:
            rest = list(self._signature.parameters.values())[len(args) :]
            if not kwargs.keys() <= {each.name for each in rest}:
                return None
            args += tuple(kwargs.get(each.name, each.default) for each in rest)
        args += self._defaults[len(args) :]
        if not self._has_shortcut or len(args) != len(self._classes) or self._is_intercepted(args):
            return None
        return args if are_unchanged(args, self._classes) else None

    def _is_intercepted(self, args: tuple[Any, ...]) -> bool:
        """Whether a mode, a transform or a tracer wants to see this operator."""
        return bool(
            torch.overrides.has_torch_function(args)
            or is_watched()
            or torch._C._are_functorch_transforms_active()
            or (self._casts and torch._C._is_any_autocast_enabled())
        )

    def _run_untracked(self, *args: Any) -> Any:
        if self._mutates:
            torch.autograd.graph.increment_version(self._contract.written(args))
        # Autograd must not follow what a user's function does with tensors that it has captured.
        if self._is_ready or not torch.is_grad_enabled():
            return self._run(*args)
        with torch._C._AutoDispatchBelowAutograd():
            return self._run(*args)

    def _run_dispatched(self, *args: Any, **kwargs: Any) -> Any:
        # A graph calls the dispatcher itself, which would drop these without a word.
        if forward_ad._current_level >= 0:
            with torch._C._SetExcludeDispatchKeyGuard(_AUTOGRAD, False):
                self._refuse_tangents(args)
        result = self._run(*args, **kwargs)
        self._assumptions.check([*args, *kwargs.values()], result)
        return result

    def _run_fake(self, fake: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = fake(*args, **kwargs)
        if is_being_compiled():
            if self._is_ready:
                note_ready_operator()
            else:
                self._assumptions.note([*args, *kwargs.values()], result)
        return result

    @untraced
    def _run_with_casts(self, device: str, /, *args: Any, **kwargs: Any) -> Any:
        return call_with_casts(self, device, self._casts[device], *args, **kwargs)

    def _refuse_gradient(self, *_: Any) -> None:
        raise TegulaError(
            f"{self._subject} cannot be differentiated, because its operator has no `backward` function"
        )

    def _refuse_mutation(self, values: Sequence[Any]) -> None:
        for tensor in tensors_in(values):
            if tensor.requires_grad:
                raise TegulaError(
                    f"{self._subject} writes in place, which gradients cannot flow through, but an argument "
                    "requires one; call it under `torch.no_grad()`, or return a new tensor"
                )

    def _refuse_tangents(self, values: Sequence[Any]) -> None:
        if any(forward_ad.unpack_dual(each).tangent is not None for each in tensors_in(values)):
            raise TegulaError(f"{self._subject} has no forward-mode derivative")

    def register_fake(self, fake: Function, /) -> Function:
        super().register_fake(partial(self._run_fake, fake))
        return fake

    def register_autocast(self, device_type: str, cast_inputs: torch.dtype | None) -> None:
        """As torch's own, but a `cast_inputs` of None means whichever dtype autocast is set to."""
        if not torch.amp.is_autocast_available(device_type):
            raise TegulaError(f"torch has no autocast for the device {device_type!r}; use 'cpu' or 'cuda'")
        if device_type not in self._casts:
            kernel = partial(self._run_with_casts, device_type)
            self._lib.impl(self._name, kernel, autocast_key(device_type))
        self._casts[device_type] = cast_inputs

    # What these register is known to the dispatcher alone.

    def register_kernel(self, *args: Any, **kwargs: Any) -> Any:
        self._has_shortcut = False
        return super().register_kernel(*args, **kwargs)

    def register_autograd(self, *args: Any, **kwargs: Any) -> Any:
        self._tracked, self._is_ready = None, False
        return super().register_autograd(*args, **kwargs)


def _is_ready(name: str, function: Function) -> bool:
    return name.startswith("tegula::") and str(function.__module__).startswith(f"{__package__}.")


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

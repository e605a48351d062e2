"""Calls of anything but a jit function: the language's own functions, and plain Python."""

from __future__ import annotations

import inspect
import math
import sys
import types
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from tegula.errors import CompileError
from tegula.frontend.advice import about_call, cannot_call
from tegula.frontend.constants import require_cheap, small
from tegula.frontend.guards import Guards, is_ours, is_watched
from tegula.frontend.methods import has_users_operators, is_users_function
from tegula.frontend.numpy_functions import in_place_of_numpy
from tegula.frontend.python_builtins import ALWAYS, WITH_RUN_TIME_ARGUMENTS
from tegula.frontend.structure import has_run_time_part
from tegula.language.limits import MAX_UNROLLED_ITERATIONS
from tegula.language.operands import Traced, describe
from tegula.language.program import require_unrollable

_PURE_MODULES = ("builtins", "math", "_operator", "numpy")
_READERS = {"eval", "getattr", "globals", "hasattr", "next", "open", "vars"}
_READERS |= {"fromfile", "genfromtxt", "load", "loadtxt", "memmap"}
"""The functions of those modules that read more than the values of their arguments."""
# These two groups can take run-time values as they are.
_ARITHMETIC = abs, divmod, pow, math.prod
_USERS_OF_OPERATORS = *_ARITHMETIC, sum
_REARRANGERS = dict, enumerate, isinstance, list, tuple, type, zip


class Partial(NamedTuple):
    """What `functools.partial` gives in a kernel. As a tuple, it may hold run-time values."""

    function: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


def listed(items: Any) -> list[Any]:
    """The items of something that is iterated at compile time."""
    try:
        iterator = iter(items)
    except TypeError:
        raise CompileError(f"{describe(items)} has no items; use a range, a list or a tuple") from None
    found = list(islice(iterator, MAX_UNROLLED_ITERATIONS + 1))
    require_unrollable(len(found))
    return found


def call(callee: Any, arguments: list[Any], keywords: dict[str, Any], guards: Guards) -> Any:
    if getattr(callee, "__name__", "") == "set_trace":
        raise CompileError("this would stop the compiler, not the kernel; write breakpoint()")
    require_cheap(callee, arguments)
    run_time = has_run_time_part([arguments, keywords])
    name = getattr(callee, "__name__", "it")
    if isinstance(callee, types.MethodType) and isinstance(callee.__self__, Traced):
        name = name.removeprefix("reduce_")
    if callee is print:
        arguments = [guards.text(each) for each in arguments]
    elif run_time and _is_one_of(callee, _USERS_OF_OPERATORS):
        _refuse_users_operators(name, arguments)
    if isinstance(callee, type | types.BuiltinFunctionType) and (
        run_time or callee is print or is_watched(arguments)
    ):
        callee = ALWAYS.get(callee) or (run_time and WITH_RUN_TIME_ARGUMENTS.get(callee)) or callee
    if run_time:
        callee = in_place_of_numpy(callee, arguments, keywords) or callee

    def compute() -> Any:
        result = callee(*arguments, **keywords)
        # A loop's body is compiled several times, which would exhaust an iterator.
        return listed(result) if isinstance(result, Iterator) else result

    if run_time and callee is getattr(sys.modules.get("tegula.ops"), name, None):
        raise CompileError(f"ops.{name} launches kernels on whole arrays; call it outside the kernel")
    if is_ours(callee):
        try:
            return guards.result(compute) if callee.__module__ == "tegula.runtime.settings" else compute()
        except TypeError:
            check_arguments(name, inspect.signature(callee), arguments, keywords)
            raise
    owner = getattr(callee, "__self__", None)
    if isinstance(callee, type) and issubclass(callee, tuple) and hasattr(callee, "_fields"):
        return guards.result(compute) if is_users_function(callee.__new__) else compute()
    if (isinstance(owner, list | tuple | dict) and has_run_time_part([owner, arguments, keywords])) or (
        run_time and _is_one_of(callee, _ARITHMETIC)
    ):
        return compute()
    if run_time and not _is_one_of(callee, _REARRANGERS):
        raise CompileError(cannot_call(callee))
    is_settled = _is_pure(callee, name, owner) and is_watched([arguments, keywords])
    return small(compute()) if is_settled else guards.result(compute)


def _refuse_users_operators(name: str, values: Any) -> None:
    """Such an operator is compiled only where the kernel spells it out."""
    for value in values:
        if has_users_operators(value):
            raise CompileError(
                f"{name} cannot use the operators of {type(value).__name__} on run-time values; "
                "write the operators out, or call a method"
            )
        if isinstance(value, list | tuple):
            _refuse_users_operators(name, value)


def _is_pure(callee: object, name: str, owner: object) -> bool:
    if owner is None or isinstance(owner, types.ModuleType):
        own = (vars(sys.modules[module]).get(name) for module in _PURE_MODULES)
        return name not in _READERS and any(callee is each for each in own)
    function = getattr(callee, "__func__", None)
    return is_watched(owner) and not is_users_function(function)


def _is_one_of(callee: object, functions: tuple[object, ...]) -> bool:
    return any(callee is function for function in functions)


def check_arguments(
    name: str, signature: inspect.Signature, arguments: list[Any], keywords: dict[str, Any]
) -> inspect.BoundArguments:
    try:
        return signature.bind(*arguments, **keywords)
    except TypeError as error:
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        advice = about_call(name, keywords, signature.parameters)
        raise CompileError(
            f"cannot call {name}: {error}; {advice}write {name}{inspect.Signature(bare)}"
        ) from None

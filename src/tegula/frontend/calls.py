"""Calls of anything but a jit function: the language's own functions, and plain Python."""

from __future__ import annotations

import inspect
import math
import types
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from tegula.errors import CompileError
from tegula.frontend.advice import cannot_call
from tegula.frontend.guards import Guards, is_ours, is_watched
from tegula.frontend.python_builtins import ALWAYS, WITH_RUN_TIME_ARGUMENTS
from tegula.frontend.structure import has_run_time_part
from tegula.ir.types import DType
from tegula.language.limits import MAX_UNROLLED_ITERATIONS
from tegula.language.operands import describe

_PURE_MODULES = ("builtins", "math", "_operator", "numpy")
# These two groups can take run-time values as they are.
_ARITHMETIC = abs, divmod, pow, math.prod
_REARRANGERS = dict, enumerate, isinstance, list, tuple, type, zip


def listed(items: Any) -> list[Any]:
    """The items of something that is iterated at compile time."""
    try:
        iterator = iter(items)
    except TypeError:
        raise CompileError(f"{describe(items)} has no items; use a range, a list or a tuple") from None
    found = list(islice(iterator, MAX_UNROLLED_ITERATIONS + 1))
    if len(found) > MAX_UNROLLED_ITERATIONS:
        raise CompileError(
            f"cannot unroll more than {MAX_UNROLLED_ITERATIONS:,} iterations; use a run-time range"
        )
    return found


def call(callee: Any, arguments: list[Any], keywords: dict[str, Any], guards: Guards) -> Any:
    if not callable(callee):
        advice = f"convert with .to(tg.{callee})" if isinstance(callee, DType) else "remove the parentheses"
        raise CompileError(f"{describe(callee)} cannot be called; {advice}")
    run_time = has_run_time_part([arguments, keywords])
    name = getattr(callee, "__name__", "it")
    if isinstance(callee, type | types.BuiltinFunctionType):
        callee = ALWAYS.get(callee) or (run_time and WITH_RUN_TIME_ARGUMENTS.get(callee)) or callee

    def compute() -> Any:
        result = callee(*arguments, **keywords)
        # A loop's body is compiled several times, which would exhaust an iterator.
        return listed(result) if isinstance(result, Iterator) else result

    if is_ours(callee):
        try:
            return compute()
        except TypeError:
            check_arguments(name, callee, arguments, keywords)
            raise
    owner = getattr(callee, "__self__", None)
    named_tuple = isinstance(callee, type) and issubclass(callee, tuple) and hasattr(callee, "_fields")
    if (
        named_tuple
        or isinstance(owner, list | tuple | dict)
        or (run_time and _is_one_of(callee, _ARITHMETIC))
    ):
        return compute()
    if run_time and not _is_one_of(callee, _REARRANGERS):
        raise CompileError(cannot_call(callee))
    module = getattr(callee, "__module__", None) or "builtins"
    pure = module in _PURE_MODULES and (isinstance(owner, types.ModuleType) or is_watched(owner))
    return compute() if pure and is_watched([arguments, keywords]) else guards.result(compute)


def _is_one_of(callee: object, functions: tuple[object, ...]) -> bool:
    return any(callee is function for function in functions)


def check_arguments(
    name: str, function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]
) -> inspect.BoundArguments:
    signature = inspect.signature(function)
    try:
        return signature.bind(*arguments, **keywords)
    except TypeError as error:
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        raise CompileError(f"cannot call {name}: {error}; write {name}{inspect.Signature(bare)}") from None

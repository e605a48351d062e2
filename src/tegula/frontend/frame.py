"""The variables of one call of a jit function, and the source position being compiled."""

from __future__ import annotations

import ast
import builtins
import inspect
import traceback
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

from tegula.errors import CompileError, Span, TegulaError
from tegula.frontend.budget import Budget
from tegula.frontend.guards import Guards
from tegula.frontend.source import KernelFunction
from tegula.ir.builder import Builder
from tegula.ir.nodes import Region
from tegula.language.tracing import ir


class Exit(IntEnum):
    """How control is leaving the statements being compiled."""

    NONE = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3


# Hidden variables, merged across branches like the user's.
EXIT = "the way out"
RESULT = "the returned value"

_EVALUATING_MODULES = {
    f"tegula.frontend.{name}" for name in ("calls", "constants", "expressions", "guards", "python_builtins")
}


class Unusable(str):
    """Why a variable has no one value. That is an error only if it is read."""


class Binding(NamedTuple):
    value: Any
    span: Span | None


class Path(NamedTuple):
    """The variables at one point, and the values that EXIT may have there."""

    variables: dict[str, Binding]
    exits: frozenset[Exit]

    def copy(self) -> Path:
        return Path(dict(self.variables), self.exits)


def _is_our_fault(error: Exception) -> bool:
    """Constant expressions are plain Python, and fail as Python does, in the modules that evaluate them."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return [name for name in modules if name.startswith("tegula.")][-1] not in _EVALUATING_MODULES


class _Position:
    """The one place where errors get a position. It is entered at every step, so it is no generator."""

    __slots__ = ("_budget", "_builder", "_outer", "_span")

    def __init__(self, builder: Builder, budget: Budget, span: Span) -> None:
        self._builder, self._budget, self._span, self._outer = builder, budget, span, builder.span

    def __enter__(self) -> None:
        self._builder.span = self._span
        self._budget.spend(1)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._builder.span = self._outer
        if not isinstance(error, Exception) or (isinstance(error, TegulaError) and error.span):
            return
        if isinstance(error, TegulaError):
            raise CompileError(error.message, self._span) from None
        if isinstance(error, RecursionError):
            problem = "the kernel nests too deeply; split this expression or block"
            raise CompileError(problem, self._span) from None
        text = f"{type(error).__name__}: {error}"
        if _is_our_fault(error):
            raise CompileError(f"internal error in Tegula; please report it ({text})", self._span) from error
        raise CompileError(f"this fails as plain Python, with {text}", self._span) from None


class Frame:
    def __init__(self, kernel: KernelFunction, guards: Guards, caller: Frame | None) -> None:
        self.kernel = kernel
        self.guards = guards
        self.budget: Budget = caller.budget if caller else Budget(ir())
        self.callers: list[KernelFunction] = [*caller.callers, caller.kernel] if caller else []
        self.call_site = ir().span if caller else None
        self.entry: Region = caller.entry if caller else ir().region
        """The kernel's outermost region, which every block runs."""
        self.signature_of: Callable[[Any], inspect.Signature] = (
            caller.signature_of if caller else cache(inspect.signature)
        )
        self._builder = ir()
        self._spans: dict[ast.AST, Span] = {}
        self.path = Path({}, frozenset())
        self.leave(Exit.NONE)

    def at(self, node: ast.expr | ast.stmt) -> _Position:
        """Within this `with` block, operations and errors have the position of `node`."""
        span = self._spans.get(node)
        if span is None:
            span = self._spans[node] = self.kernel.span(node, self.call_site)
        return _Position(self._builder, self.budget, span)

    def bind(self, name: str, value: Any) -> None:
        self.path.variables[name] = Binding(value, self._builder.span)

    def leave(self, exit: Exit) -> None:
        self.bind(EXIT, int(exit))
        self.path = Path(self.path.variables, frozenset([exit]))

    def forget_new(self, defined: set[str], why: str) -> None:
        """Makes the variables that a loop has introduced unusable."""
        for name, (_, span) in self.path.variables.items():
            if name not in defined and name != RESULT:
                reason = f"{name} is assigned at {span}, which {why}; give it a value before the loop"
                self.path.variables[name] = Binding(Unusable(reason), span)

    def lookup(self, name: str) -> Any:
        if name in self.path.variables:
            value = self.path.variables[name].value
            if isinstance(value, Unusable):
                raise CompileError(str(value))
            return value
        function = self.kernel.function
        code = function.__code__
        if name in code.co_varnames or name in code.co_cellvars:
            raise CompileError(f"{name} is read before it is assigned; give it a value first")
        if name in code.co_freevars and function.__closure__:
            return self.guards.cell(function.__closure__[code.co_freevars.index(name)], name)
        if name in function.__globals__:
            return self.guards.item(function.__globals__, name)
        if not hasattr(builtins, name):
            raise CompileError(
                f"the name {name} is not defined; assign it, import it or add it as a parameter"
            )
        self.guards.absence(function.__globals__, name)
        value = getattr(builtins, name)
        is_pythons_own = getattr(value, "__module__", None) == "builtins"
        return value if is_pythons_own else self.guards.item(vars(builtins), name)

"""A jit function and its source text."""

from __future__ import annotations

import ast
import inspect
import linecache
from collections.abc import Callable, Sequence
from functools import cached_property
from types import CellType, FunctionType
from typing import Any, Self

from tegula.errors import CompileError, Span
from tegula.frontend.annotations import AnnotationReader, Verdict


def _refuse_wrapper(function: FunctionType) -> None:
    """`functools.wraps` makes a function pass for another, though its own body is what would be compiled."""
    inner = getattr(function, "__wrapped__", None)
    if inner is None:
        return
    code = function.__code__
    wrapper = f"{code.co_qualname} ({code.co_filename}:{code.co_firstlineno})"
    if inspect.isfunction(inner) and CellType(inner) in (function.__closure__ or ()):
        raise CompileError(
            f"{function.__name__} reaches tg.jit inside another decorator's wrapper, {wrapper}, which is "
            "plain Python; put @tg.jit directly above the `def`, and decorate a function that launches it"
        )
    own, shown = (inspect.signature(function, follow_wrapped=follows) for follows in (False, True))
    if list(own.parameters) != list(shown.parameters):
        raise CompileError(
            f"functools.wraps hides the parameters of {wrapper} behind those of {function.__name__}; "
            "remove it, or give both the same parameters"
        )


class KernelFunction:
    """A Python function that is compiled, never run: a kernel, or a helper that kernels call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(function) or function.__name__ == "<lambda>":
            raise CompileError(f"tg.jit needs a function made with `def`, but got {function!r}")
        self.function = function
        _refuse_wrapper(function)
        self._file = function.__code__.co_filename
        # Read now, in case the file is edited before the first launch.
        linecache.checkcache(self._file)
        self._lines = linecache.getlines(self._file, function.__globals__)
        self._annotations = AnnotationReader(function, self._lines)

    @cached_property
    def verdict(self) -> Verdict:
        """Which parameters are constants. It is settled at first use, and a pickle brings it along."""
        return self._annotations.final()

    @property
    def constant_names(self) -> frozenset[str]:
        return self.verdict.constants

    @property
    def unaliased_names(self) -> frozenset[str]:
        return self.verdict.unaliased

    def may_be_constant(self, name: str) -> bool:
        """This settles nothing, so a decorator can ask before an alias further down is defined."""
        verdict: Verdict = vars(self).get("verdict", self._annotations.early)
        return name in verdict.constants | verdict.unresolved

    def __deepcopy__(self, memo: object = None) -> Self:
        """Like a function, it is its own copy."""
        return self

    __copy__ = __deepcopy__

    @cached_property
    def source(self) -> Sequence[str]:
        """The function's own lines, from its first decorator on. A pickle brings them along."""
        return inspect.getblock(self._lines[self.function.__code__.co_firstlineno - 1 :])

    @cached_property
    def definition(self) -> ast.FunctionDef:
        code, block = self.function.__code__, self.source
        if not block:
            raise CompileError(f"cannot find the source of {code.co_name}, {self._why_no_source()}")
        # An indented function parses as the body of an `if`, which keeps every column as it is.
        indented = block[0][0].isspace()
        tree = ast.parse("if 1:\n" * indented + "\n" * (code.co_firstlineno - 1 - indented) + "".join(block))
        node = tree.body[0].body[0] if indented else tree.body[0]  # type: ignore[attr-defined]
        if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
            raise CompileError(
                f"{code.co_name} in {self._file} must be a plain `def` whose source has not changed"
            )
        return node

    def _why_no_source(self) -> str:
        spec = self.function.__globals__.get("__spec__")
        if not spec or self._file.startswith("<"):
            return f"which comes from {self._file}; define it in a file, a notebook or IPython"
        return (
            f"because the module {spec.name} is installed without its .py file; "
            "kernels are compiled from their source, so install or bundle that file too"
        )

    def span(self, node: ast.expr | ast.stmt, caller: Span | None) -> Span:
        text = self.source[node.lineno - self.function.__code__.co_firstlineno].rstrip("\r\n")
        start, end = node.col_offset, node.end_col_offset if node.end_lineno == node.lineno else None
        if not text.isascii():
            start, end = (len(text.encode()[:offset].decode()) for offset in (start, end))
        return Span(self._file, node.lineno, start, end or len(text), text, self.function.__name__, caller)

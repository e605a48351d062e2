"""A jit function and its source text."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import typing
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

from tegula.errors import CompileError, Span
from tegula.language.program import ConstExpr


class KernelFunction:
    """A Python function that is compiled, never run: a kernel, or a helper that kernels call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(function) or function.__name__ == "<lambda>":
            raise CompileError(f"tg.jit needs a function made with `def`, but got {function!r}")
        self.function = function
        self._file = function.__code__.co_filename
        # Read now, in case the file is edited before the first launch.
        linecache.checkcache(self._file)
        self._lines = linecache.getlines(self._file, function.__globals__)
        annotations = inspect.get_annotations(function).items()
        self.constant_names = frozenset(name for name, note in annotations if self._marks_constant(note))

    def _marks_constant(self, annotation: object) -> bool:
        if isinstance(annotation, str):
            name = re.split(r"[\[\s]", annotation.strip("'\""))[0]
            return name.endswith("ConstExpr") or self.function.__globals__.get(name) is ConstExpr
        return ConstExpr in (annotation, typing.get_origin(annotation))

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
            raise CompileError(
                f"cannot find the source of {code.co_name}, which comes from {self._file}; "
                "define it in a file, a notebook or IPython"
            )
        # An indented function parses as the body of an `if`, which keeps every column as it is.
        indented = block[0][0].isspace()
        tree = ast.parse("if 1:\n" * indented + "".join(block))
        ast.increment_lineno(tree, code.co_firstlineno - 1 - indented)
        node = tree.body[0].body[0] if indented else tree.body[0]  # type: ignore[attr-defined]
        if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
            raise CompileError(
                f"{code.co_name} in {self._file} must be a plain `def` whose source has not changed"
            )
        return node

    def span(self, node: ast.expr | ast.stmt, caller: Span | None) -> Span:
        text = self.source[node.lineno - self.function.__code__.co_firstlineno].rstrip("\r\n")
        start, end = node.col_offset, node.end_col_offset if node.end_lineno == node.lineno else None
        if not text.isascii():
            start, end = (len(text.encode()[:offset].decode()) for offset in (start, end))
        return Span(self._file, node.lineno, start, end or len(text), text, self.function.__name__, caller)

"""Finds the parameters that are annotated ConstExpr, under any alias, postponed or not."""

from __future__ import annotations

import ast
import inspect
import sys
import typing
from collections import ChainMap
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType, FunctionType
from typing import Any

from tegula.language.program import ConstExpr


def constant_parameters(function: FunctionType) -> frozenset[str]:
    annotations = inspect.get_annotations(function)
    scopes = _enclosing_locals(function.__code__) if str in map(type, annotations.values()) else ()
    names = ChainMap(*scopes, function.__globals__)
    return frozenset(name for name, note in annotations.items() if _mentions_constant(note, names, ()))


def _enclosing_locals(code: CodeType) -> Iterator[dict[str, Any]]:
    """A postponed annotation captures nothing, so a local alias is only in the frame that defines `code`."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if any(each is code for each in frame.f_code.co_consts):
            code = frame.f_code
            yield frame.f_locals
        frame = frame.f_back


def _mentions_constant(note: object, names: Mapping[str, Any], outer: tuple[object, ...]) -> bool:
    if note is ConstExpr:
        return True
    if any(note is each for each in outer):
        return False
    return any(_mentions_constant(part, names, (*outer, note)) for part in _parts(note, names))


def _parts(note: object, names: Mapping[str, Any]) -> list[object]:
    if isinstance(note, str):
        try:
            return _named_in(ast.parse(note.strip(), mode="eval"), names)
        except (SyntaxError, ValueError):
            return []
    if isinstance(note, typing.ForwardRef):
        return [note.__forward_arg__]
    if origin := typing.get_origin(note):
        return [origin, *typing.get_args(note)]
    return [note.__value__] if type(note).__name__ == "TypeAliasType" else []  # type: ignore[attr-defined]


def _named_in(node: ast.AST, names: Mapping[str, Any]) -> list[object]:
    """What the names in an annotation stand for. It is not run: some may exist only for type checkers."""
    if isinstance(node, ast.Constant):
        return [node.value]
    if not isinstance(node, ast.Name | ast.Attribute):
        return [value for child in ast.iter_child_nodes(node) for value in _named_in(child, names)]
    first, *attributes = path = ast.unparse(node).split(".")
    value = names.get(first)
    for attribute in attributes:
        value = getattr(value, attribute, None)
    return [ConstExpr if path[-1] == "ConstExpr" else value]

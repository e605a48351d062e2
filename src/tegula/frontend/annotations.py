"""Finds the parameters that are annotated ConstExpr or NoAlias, under any alias, postponed or not."""

from __future__ import annotations

import ast
import builtins
import inspect
import sys
import typing
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from tegula.language.program import ConstExpr, NoAlias

_MARKS = {"ConstExpr": ConstExpr, "NoAlias": NoAlias}
_UNKNOWN = object()
# These have no alias of ConstExpr, and some take seconds to import.
_UNRELATED_PACKAGES = sys.stdlib_module_names | {"cupy", "jax", "numpy", "torch"}


class Verdict(NamedTuple):
    constants: frozenset[str]
    """The parameters that are ConstExpr."""
    unresolved: frozenset[str]
    """Those whose annotation has a name that cannot be found, and which may or may not be."""
    unaliased: frozenset[str]
    """Those that are NoAlias."""


class AnnotationReader:
    """Finds names when the function is defined, and those that were missing then when `final` is called."""

    def __init__(self, function: FunctionType, lines: Sequence[str]) -> None:
        self._function, self._lines = function, lines
        self._names: dict[str, object] = {
            each.__name__: each for each in getattr(function, "__type_params__", ())
        }
        self._frames = list(_enclosing_frames(function.__code__))
        self._is_final = False
        self.early = self._read()
        # A frame keeps its callers' variables alive, so it stays only if it may yet define an alias.
        missing = {name for name, value in self._names.items() if value is _UNKNOWN}
        self._names = {name: value for name, value in self._names.items() if name not in missing}
        self._frames = [frame for frame in self._frames if missing.intersection(_variables(frame))]

    def final(self) -> Verdict:
        self._is_final = True
        verdict = self._read() if self.early.unresolved else self.early
        self._frames = []
        return verdict

    def _read(self) -> Verdict:
        constants, unresolved, unaliased = set[str](), set[str](), set[str]()
        for name, note in inspect.get_annotations(self._function).items():
            parts = [] if name == "return" else list(self._parts(note, ()))
            if any(part is ConstExpr for part in parts):
                constants.add(name)
            elif any(part is NoAlias for part in parts):
                unaliased.add(name)
            elif any(part is _UNKNOWN for part in parts):
                unresolved.add(name)
        return Verdict(frozenset(constants), frozenset(unresolved), frozenset(unaliased))

    def _parts(self, note: Any, outer: tuple[object, ...]) -> Iterator[object]:
        """An annotation, and all that it is made of or stands for."""
        yield note
        if not any(note is each for each in outer):
            for part in self._direct_parts(note):
                yield from self._parts(part, (*outer, note))

    def _direct_parts(self, note: Any) -> list[object]:
        if isinstance(note, str):
            try:
                return self._named_in(ast.parse(note.strip(), mode="eval"))
            except (SyntaxError, ValueError):
                return []
        if isinstance(note, ast.AST):
            return self._named_in(note)
        if isinstance(note, typing.ForwardRef):
            return [note.__forward_arg__]
        if origin := typing.get_origin(note):
            # A string here is a literal or a remark. A name would be a `ForwardRef`.
            return [origin, *(each for each in typing.get_args(note) if not isinstance(each, str))]
        return [note.__value__] if type(note).__name__ == "TypeAliasType" else []

    def _named_in(self, node: ast.AST) -> list[object]:
        """What the names in an annotation stand for. It is not run: some may exist only for type checkers."""
        if isinstance(node, ast.Constant):
            return [node.value]
        if isinstance(node, ast.Subscript) and ast.unparse(node.value).endswith(("Literal", "Annotated")):
            annotated, *remarks = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            typed = [annotated] if ast.unparse(node.value).endswith("Annotated") else []
            return [*typed, *(each for each in remarks if not isinstance(each, ast.Constant))]
        if not isinstance(node, ast.Name | ast.Attribute):
            return list(ast.iter_child_nodes(node))
        first, *attributes = path = ast.unparse(node).split(".")
        if path[-1] in _MARKS:
            return [_MARKS[path[-1]]]
        if first not in self._names:
            self._names[first] = self._look_up(first)
        value = self._names[first]
        for attribute in attributes if value is not None else ():
            value = getattr(value, attribute, _UNKNOWN)
        return [value]

    def _look_up(self, name: str) -> object:
        for frame in self._frames:
            if name in frame.f_locals:
                return frame.f_locals[name]
            if name in _variables(frame) and not self._is_final:
                return _UNKNOWN
        for space in self._function.__globals__, vars(builtins):
            if name in space:
                return space[name]
        return self._for_type_checkers(name) if self._is_final else _UNKNOWN

    def _for_type_checkers(self, name: str) -> object:
        """What a name means under an `if TYPE_CHECKING:` of the function's file. None is no ConstExpr."""
        with suppress(SyntaxError, ValueError):
            for block in ast.walk(ast.parse("".join(self._lines))):
                if isinstance(block, ast.If) and "TYPE_CHECKING" in ast.unparse(block.test):
                    for statement in ast.walk(block):
                        if (value := self._bound_by(statement, name)) is not _UNKNOWN:
                            return value
        return _UNKNOWN

    def _bound_by(self, statement: Any, name: str) -> object:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                if (alias.asname or alias.name.partition(".")[0]) == name:
                    return self._imported(statement, alias, name)
        elif isinstance(statement, ast.ClassDef):
            return None if statement.name == name else _UNKNOWN
        elif isinstance(statement, ast.stmt) and (value := getattr(statement, "value", None)):
            targets = (each for each in ast.iter_child_nodes(statement) if each is not value)
            if any(isinstance(each, ast.Name) and each.id == name for each in targets):
                return value
        return _UNKNOWN

    def _imported(self, statement: ast.Import | ast.ImportFrom, alias: ast.alias, name: str) -> object:
        module = "." * getattr(statement, "level", 0) + (getattr(statement, "module", alias.name) or "")
        if module.partition(".")[0] in _UNRELATED_PACKAGES:
            return None
        prefix = f"from {module} " if isinstance(statement, ast.ImportFrom) else ""
        space = dict(self._function.__globals__)
        with suppress(Exception):
            exec(f"{prefix}import {ast.unparse(alias)}", space)
        return space.get(name, _UNKNOWN)


def _enclosing_frames(code: CodeType) -> Iterator[FrameType]:
    """A postponed annotation captures nothing, so a local alias is only in the frame that defines `code`."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if any(each is code for each in frame.f_code.co_consts):
            code = frame.f_code
            yield frame
        frame = frame.f_back


def _variables(frame: FrameType) -> tuple[str, ...]:
    return frame.f_code.co_varnames + frame.f_code.co_cellvars

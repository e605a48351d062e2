"""Tells which way the constant conditions of an unrolled loop will go, without compiling its iterations."""

from __future__ import annotations

import ast
from collections.abc import Collection, Hashable, Sequence
from typing import Any

from tegula.errors import CompileError
from tegula.frontend.expressions import assigned_names
from tegula.frontend.frame import Frame

_NUMBERS = bool, int, float
_SYNTAX = ast.Name, ast.Load, ast.Compare, ast.cmpop, ast.UnaryOp, ast.unaryop, ast.BinOp
# With no powers and no left shifts, every result is about as small as its operands.
_OPERATORS = ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.BitAnd, ast.BitOr, ast.RShift


def outcomes(
    frame: Frame, loop: ast.For, items: Sequence[Any], tests: Collection[ast.expr]
) -> list[Hashable]:
    """For each item, the truth of every test. Nothing, unless all are arithmetic on it and fixed numbers."""
    nodes = [node for test in tests for node in ast.walk(test)]
    if not isinstance(loop.target, ast.Name) or not all(map(_is_arithmetic, nodes)):
        return []
    variable, names = loop.target.id, {node.id for node in nodes if isinstance(node, ast.Name)}
    if any(names.intersection(assigned_names(statement)) for statement in loop.body):
        return []
    text = f"lambda {variable}: ({''.join(f'not ({ast.unparse(test)}), ' for test in tests)})"
    try:
        fixed = {name: frame.lookup(name) for name in names - {variable}}
        if all(type(value) in _NUMBERS for value in (*items, *fixed.values())):
            return list(map(eval(text, fixed), items))
    except (ArithmeticError, CompileError, TypeError):
        pass  # A test may be one that some iterations never reach.
    return []


def _is_arithmetic(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        return type(node.value) in _NUMBERS
    return isinstance(node, (*_SYNTAX, *_OPERATORS))

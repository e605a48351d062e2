"""The Python that users' classes bring along, which may read any state, even on a tuple or a number."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

from tegula.language.tile import Tile

_LIBRARIES = {*sys.stdlib_module_names, "numpy", "tegula", "torch"}
_COMMON_TYPES = {bool, int, float, str, tuple, list, Tile}
"""These spare the compiler a search at nearly every step."""
_NOT_OPERATORS = "__init__", "__new__", "__annotate_func__"
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def member_of(kind: type, name: str) -> object:
    """A class's attribute as it was written, or None."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def is_users_function(member: object) -> bool:
    return isinstance(member, FunctionType) and not _is_from_library(member)


def has_users_operators(value: object) -> bool:
    if type(value) in _COMMON_TYPES:
        return False
    members = (
        item for base in type(value).__mro__ if not _is_from_library(base) for item in vars(base).items()
    )
    return any(
        name.startswith("__") and name not in _NOT_OPERATORS and is_users_function(member)
        for name, member in members
    )


def operator_calls(function: Callable[..., Any], operands: Sequence[Any]) -> Iterator[tuple[str, list[Any]]]:
    """The special methods that Python tries for a function of `operator`, each with its arguments."""
    name = function.__name__.rstrip("_")
    yield f"__{name}__", list(operands)
    if len(operands) == 2:
        yield f"__{_MIRRORED.get(name, f'r{name}')}__", list(operands[::-1])


def _is_from_library(thing: type | FunctionType) -> bool:
    package = str(thing.__module__).partition(".")[0]
    return package in _LIBRARIES or package.startswith("namedtuple_")

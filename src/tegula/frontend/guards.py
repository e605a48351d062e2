"""What a compiled kernel has captured from Python, so that a change gives a new kernel."""

from __future__ import annotations

import dataclasses
import enum
import struct
import types
from collections import deque, namedtuple
from collections.abc import Callable, Hashable, ItemsView, KeysView, ValuesView
from typing import Any

import numpy as np

from tegula.errors import CompileError
from tegula.frontend.methods import has_users_operators, is_users_function, member_of
from tegula.frontend.source import KernelFunction
from tegula.ir.types import as_dtype
from tegula.language.operands import Traced

_VIEWS = ItemsView, KeysView, ValuesView
_MUTABLE = list, dict, set, deque, bytearray, np.ndarray, np.void, *_VIEWS
_IMMUTABLE = int, float, complex, str, tuple, range, np.generic, np.dtype
_BUILTIN_METHODS = types.BuiltinMethodType, types.MethodWrapperType
_BUILTIN_MEMBERS = (
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.GetSetDescriptorType,
    type(member_of(namedtuple("Record", "field"), "field")),
)
_WATCHED = Traced, int, float, str, bytes, range, np.ndarray, np.generic
_SIMPLE = int, float, complex, str, np.number, np.bool_, enum.Enum, KernelFunction
_EMPTY_CELL = types.CellType()


def is_constant(value: object) -> bool:
    """Whether a value may be given for a ConstExpr parameter."""
    if isinstance(value, list | tuple):
        return all(map(is_constant, value))
    if isinstance(value, types.FunctionType):
        return is_ours(value)
    return value is None or isinstance(value, _SIMPLE) or as_dtype(value) is not None


def is_ours(thing: object) -> bool:
    """Whether a module, function, class or object belongs to Tegula itself."""
    module = thing.__name__ if isinstance(thing, types.ModuleType) else getattr(thing, "__module__", None)
    return str(module).partition(".")[0] == "tegula"


def is_watched(value: object) -> bool:
    """Whether no change to a value can go unnoticed: it has no state, or `Guards.contents` sees it all."""
    if has_users_operators(value):
        return False
    if isinstance(value, _WATCHED):
        return True
    if isinstance(value, slice):
        return is_watched((value.start, value.stop, value.step))
    if isinstance(value, (list, tuple, set, frozenset, dict, *_VIEWS)):
        return all(map(is_watched, value.items() if isinstance(value, dict) else value))
    return is_constant(value) or is_ours(value)


class _Identity:
    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.thing is other.thing


def fingerprint(value: Any) -> tuple[Any, ...]:
    """A key that is equal only for constants that compile alike."""
    if isinstance(value, _IMMUTABLE) and hasattr(value, "__dict__") and not isinstance(value, enum.Enum):
        return _fingerprint_of_value(value), fingerprint(vars(value))
    return _fingerprint_of_value(value)


def _fingerprint_of_value(value: Any) -> tuple[Any, ...]:
    if isinstance(value, list | tuple):
        return type(value), *map(fingerprint, value)
    if isinstance(value, dict):
        return dict, fingerprint(list(value.items()))
    if isinstance(value, (set, deque, bytearray, *_VIEWS)):
        return type(value), fingerprint(list(value))
    if isinstance(value, _BUILTIN_METHODS) and _is_mutable(value.__self__):
        return value.__name__, fingerprint(value.__self__)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, float | complex):
        return type(value), struct.pack("dd", value.real, value.imag)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type(value), *(fingerprint(getattr(value, field.name)) for field in dataclasses.fields(value))
    return type(value), value if isinstance(value, Hashable) else _Identity(value)


def _is_builtin_attribute(owner: object, name: str) -> bool:
    """Whether an attribute follows from a value or contents alone. A subclass can add any other kind."""
    if not isinstance(owner, (*_IMMUTABLE, *_MUTABLE)):
        return False
    member = member_of(type(owner), name)
    if isinstance(member, types.FunctionType):
        return not is_users_function(member)
    # These two have members as `__slots__` makes them, but cannot be subclassed.
    return isinstance(member, _BUILTIN_MEMBERS) or isinstance(owner, range | np.dtype)


def _is_mutable(value: object) -> bool:
    if isinstance(value, _BUILTIN_METHODS):
        return _is_mutable(value.__self__)
    return isinstance(value, _MUTABLE) or (isinstance(value, tuple) and any(map(_is_mutable, value)))


class Guards:
    def __init__(self) -> None:
        self.items: list[tuple[dict[str, Any], str, object]] = []
        self.absent: list[tuple[dict[str, Any], str]] = []
        self.cells: list[tuple[types.CellType, object]] = []
        self.checks: list[Callable[[], bool]] = []
        self._seen: dict[Hashable, object] = {}

    def hold(self) -> bool:
        return (
            all(space.get(name, self) is value for space, name, value in self.items)
            and not any(name in space for space, name in self.absent)
            and all(cell != _EMPTY_CELL and cell.cell_contents is value for cell, value in self.cells)
            and all(check() for check in self.checks)
        )

    def _is_new(self, owner: object, name: Hashable = None) -> bool:
        key = id(owner), name
        new = key not in self._seen
        self._seen[key] = owner
        return new

    def item(self, space: dict[str, Any], name: str) -> Any:
        value = space[name]
        if self._is_new(space, name):
            self.items.append((space, name, value))
        return self.contents(value)

    def absence(self, space: dict[str, Any], name: str) -> None:
        """Notes that no global hides a builtin."""
        if self._is_new(space, name):
            self.absent.append((space, name))

    def cell(self, cell: types.CellType, name: str) -> Any:
        if cell == _EMPTY_CELL:
            raise CompileError(f"{name} has no value yet; assign it before the launch")
        if self._is_new(cell):
            self.cells.append((cell, cell.cell_contents))
        return self.contents(cell.cell_contents)

    def contents(self, value: Any) -> Any:
        """Notes what a container holds, since that can change while the container stays."""
        if _is_mutable(value) and self._is_new(value):
            self.result(lambda: value)
        return value

    def attribute(self, owner: Any, name: str) -> Any:
        value = getattr(owner, name)
        if is_ours(owner) or _is_builtin_attribute(owner, name):
            return value
        space = getattr(owner, "__dict__", None)
        if isinstance(space, dict) and space.get(name, self) is value:
            return self.item(space, name)
        return self.result(lambda: getattr(owner, name)) if self._is_new(owner, name) else value

    def apply(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """Applies a function without state of its own, whose inputs may have some."""
        return function(*inputs) if is_watched(inputs) else self.result(lambda: function(*inputs))

    def member(self, kind: type, name: str) -> None:
        if self._is_new(kind, (name,)):
            self.result(lambda: member_of(kind, name))

    def text(self, value: Any) -> Any:
        """Notes how a value that is printed would look."""
        if not is_watched(value):
            self.result(lambda: (str(value), repr(value)))
        return value

    def result(self, compute: Callable[[], Any]) -> Any:
        """Runs Python that may read any state. Each launch runs it again, to see that it gives the same."""
        value = compute()
        expected = fingerprint(value)
        if (
            isinstance(value, int | float | complex | np.generic | np.ndarray)
            and fingerprint(compute()) != expected
        ):
            raise CompileError(
                "this is plain Python that runs at compile time, and it gives a new value each time; "
                "pass the value as an argument, or use tg.rand"
            )

        def unchanged() -> bool:
            try:
                return fingerprint(compute()) == expected
            except Exception:
                return False

        self.checks.append(unchanged)
        return value

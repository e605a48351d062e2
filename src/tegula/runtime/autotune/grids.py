"""Grids that are functions of a launch's arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from types import FunctionType
from typing import Any

from tegula.errors import LaunchError

_Caller = Callable[[Callable[..., Any], Mapping[str, Any]], Any]
_MOST_CALLERS = 256


class Grids:
    """Calls the grid functions of one kernel. A lambda is new at each launch, but its code is not."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._callers: dict[object, _Caller] = {}

    def extents(self, grid: Any, values: Mapping[str, Any]) -> Any:
        if not callable(grid):
            return grid
        # The wrappers that one decorator makes share their code, but show different signatures.
        form = grid.__code__ if type(grid) is FunctionType and not grid.__dict__ else None
        if not (caller := self._callers.get(form)):
            caller = self._caller(grid)
            if form and len(self._callers) < _MOST_CALLERS:
                self._callers[form] = caller
        return caller(grid, values)

    def _caller(self, grid: Callable[..., Any]) -> _Caller:
        parameters = inspect.signature(grid).parameters.values()
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        known = [each.name for each in named if each.name in self._names]
        unknown = [each for each in named if each.name not in self._names and each.default is each.empty]
        if unknown == named[:1] and unknown and not known:
            return lambda grid, values: grid(dict(values))
        if unknown:
            raise LaunchError(
                f"the grid function takes {unknown[0].name}, but the arguments are {', '.join(self._names)}; "
                "take any of them by name, or all as one dict"
            )
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            return lambda grid, values: grid(**values)
        if len(named) == len(known) == 1:
            return lambda grid, values: _call_with_one(grid, known[0], values)
        return lambda grid, values: grid(**{name: values[name] for name in known})


def _call_with_one(grid: Callable[..., Any], name: str, values: Mapping[str, Any]) -> Any:
    try:
        return grid(**{name: values[name]})
    except (IndexError, TypeError) as error:
        error.add_note(f"The grid function got the argument {name}. To get a dict of all, rename it `args`.")
        raise

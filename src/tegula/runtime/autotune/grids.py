"""Grids that are functions of a launch's arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from tegula.errors import LaunchError


def extents_of(grid: Any, values: Mapping[str, Any]) -> Any:
    """The plain grid for a launch whose parameters have these values."""
    if not callable(grid):
        return grid
    if (names := taken_names(grid, values)) is None:
        return grid(dict(values))
    try:
        return grid(**{name: values[name] for name in names})
    except (IndexError, TypeError) as error:
        if len(names) == 1:
            error.add_note(
                f"The grid function got the argument {names[0]}. For a dict of all, rename it `args`."
            )
        raise


def taken_names(grid: Callable[..., Any], names: Collection[str]) -> list[str] | None:
    """Those of a kernel's parameters that a grid function takes by name; or None, if it takes a dict."""
    parameters = inspect.signature(grid).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    known = [each.name for each in named if each.name in names]
    unknown = [each.name for each in named if each.name not in names and each.default is each.empty]
    if len(unknown) == 1 and not known:
        return None
    if unknown:
        raise LaunchError(
            f"the grid function takes {unknown[0]}, but the arguments are {', '.join(names)}; "
            "take any of them by name, or all as one dict"
        )
    return list(names) if any(each.kind is each.VAR_KEYWORD for each in parameters) else known


def form_of(grid: Any) -> Hashable:
    """Equal for grids that are called alike. A lambda is new at each launch, but its code is not."""
    kind = type(grid)
    if kind is partial:
        return form_of(grid.func), len(grid.args), *grid.keywords
    if kind is MethodType:
        return (form_of(grid.__func__),)
    own: Any = grid.__code__ if kind is FunctionType else kind
    return (own, form_of(grid.__wrapped__)) if hasattr(grid, "__wrapped__") else own

"""Checks of the arguments that are not arrays. Each gives the plain Python value that a kernel expects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

import tegula as tg

_INTEGERS = int, np.integer
_NUMBERS = float, int, np.floating, np.integer
_FLAGS = int, np.bool_


def _refusal(name: str, value: object, wanted: str) -> tg.LaunchError:
    return tg.LaunchError(f"{name} is {value!r}; use {wanted}")


def integer(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, _INTEGERS) and least <= value <= most:
        return int(value)
    raise _refusal(name, value, f"an integer from {least} to {most}")


def number(name: str, value: Any) -> float:
    if isinstance(value, _NUMBERS):
        return float(value)
    raise _refusal(name, value, "a number")


def flag(name: str, value: Any) -> bool:
    if isinstance(value, _FLAGS):
        return bool(value)
    raise _refusal(name, value, "True or False")


def choice(name: str, value: Any, choices: Mapping[str, Any]) -> Any:
    if isinstance(value, str) and value in choices:
        return choices[value]
    raise _refusal(name, value, " or ".join(map(repr, choices)))


def function(name: str, value: Any, named: Mapping[str, Any] | None = None) -> Any:
    """None, or a function of tiles, which may be given by name."""
    if value is None or callable(value):
        return value
    if named and isinstance(value, str) and value in named:
        return named[value]
    raise _refusal(name, value, " or ".join([*map(repr, named or ()), "a jit function"]))

"""The functions of the language that stand in for NumPy's, when those are given a run-time value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tegula.errors import CompileError
from tegula.frontend.advice import PUBLIC_NAMES
from tegula.ir.types import as_dtype
from tegula.language.shapes import concat
from tegula.language.unary import to

_RENAMED_UFUNCS = {"multiply": "mul", "rint": "round", "subtract": "sub"}
# A function that is no ufunc may mean something else under the same name, so these are listed.
_FUNCTIONS = {
    **{name: name for name in ("all", "any", "argmax", "argmin", "cumprod", "cumsum", "std", "var")},
    **{name: name for name in ("broadcast_to", "expand_dims", "reshape", "squeeze", "transpose")},
    **{name: name for name in ("argsort", "flip", "roll", "sort", "split", "stack", "take_along_axis")},
    **{name: name for name in ("angle", "full_like", "imag", "real", "round", "where", "zeros_like")},
    "array": "array",
    **{name: f"reduce_{name}" for name in ("max", "mean", "min", "prod", "sum")},
    "amax": "reduce_max",
    "amin": "reduce_min",
    "clip": "clamp",
}


def in_place_of_numpy(
    callee: Any, arguments: list[Any], keywords: dict[str, Any]
) -> Callable[..., Any] | None:
    name = getattr(callee, "__name__", "")
    if not isinstance(name, str) or vars(np).get(name) is not callee:
        return None
    if isinstance(callee, np.ufunc):
        return _for_ufunc(callee, len(arguments) != callee.nin or bool(keywords))
    if isinstance(callee, type) and issubclass(callee, np.generic) and as_dtype(callee):
        return lambda input: to(input, callee)
    if callee is np.concatenate:
        return lambda tiles, axis=0: concat(tiles, axis=axis)
    return PUBLIC_NAMES.get(_FUNCTIONS.get(name, ""))


def _for_ufunc(ufunc: np.ufunc, has_options: bool) -> Callable[..., Any] | None:
    """It is found under any of its names in NumPy, such as `abs` for `absolute`."""
    names = [_RENAMED_UFUNCS.get(name, name) for name, each in vars(np).items() if each is ufunc]
    function = next((PUBLIC_NAMES[name] for name in names if name in PUBLIC_NAMES), None)
    if function and has_options:
        raise CompileError(
            f"on tiles, np.{ufunc.__name__} takes only its operands; "
            "assign the result, and use .to or tg.where on it"
        )
    return function

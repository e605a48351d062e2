"""Runs Python in the default floating-point mode, so that a thread's own mode reaches no constant."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_SMALLEST_NORMAL, _EPSILON = sys.float_info.min, sys.float_info.epsilon
_ENVIRONMENT_WORDS = 16
"""More than any system's `fenv_t` takes."""


@contextmanager
def default_float_mode() -> Iterator[None]:
    """In a `with` block, this thread keeps subnormals and rounds to nearest."""
    keeps_subnormals = _SMALLEST_NORMAL / 2 * 2 == _SMALLEST_NORMAL
    if keeps_subnormals and 1 + _EPSILON / 8 == 1 - _EPSILON / 8:
        yield
        return
    library, own = _c_library(), (ctypes.c_int64 * _ENVIRONMENT_WORDS)()
    library.fegetenv(own)
    try:
        _reset(library)
        yield
    finally:
        library.fesetenv(own)


@cache
def _c_library() -> Any:
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)


def _reset(library: Any) -> None:
    """`fesetenv(FE_DFL_ENV)`, where the macro is each system's own."""
    if sys.platform == "win32":
        library._fpreset()
    elif sys.platform == "linux":
        library.fesetenv(ctypes.c_void_p(-1))
    else:
        library.fesetenv(library["_FE_DFL_ENV" if sys.platform == "darwin" else "__fe_dfl_env"])

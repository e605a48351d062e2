"""Turns generated source into Python functions."""

from __future__ import annotations

import linecache
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tegula.errors import TegulaError

_FILE = "<tegula kernel>"
_locks: dict[int, threading.RLock] = {}


def language_lock() -> threading.RLock:
    """Triton's interpreter patches `triton.language` while it runs, so nothing else may then use it."""
    # A forked child gets its own, since the thread that held its parent's is not there to release it.
    return _locks.setdefault(os.getpid(), threading.RLock())


def require_triton() -> None:
    try:
        import triton  # noqa: F401
    except ImportError as error:
        raise TegulaError(
            'the triton back end needs Triton; on Linux, install it with `pip install "tegula[gpu]"`'
        ) from error


def load(text: str, **names: Any) -> dict[str, Any]:
    """The globals of a module with this text."""
    space = {"__name__": "tegula_kernel", **names}
    exec(compile(text, _FILE, "exec"), space)
    return space


@contextmanager
def readable(text: str) -> Iterator[None]:
    """Lets `inspect` find the source of what `load` gives, which is how Triton reads a function."""
    linecache.cache[_FILE] = len(text), None, text.splitlines(keepends=True), _FILE
    try:
        yield
    finally:
        linecache.cache.pop(_FILE, None)

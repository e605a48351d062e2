"""The choices that a user can override: the back end, the number of threads and the cache folder."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tegula.backends.cpu.native.host import MAX_THREADS, available_cpus
from tegula.errors import TegulaError

BACKENDS = ("cpu", "interpreter", "triton")

# Names are interned, because the native launcher compares this one by identity.
_DEFAULT_BACKEND = sys.intern(os.environ.get("TEGULA_BACKEND") or "cpu")
chosen_backend = ContextVar("backend", default=_DEFAULT_BACKEND)
# No environment variable can hold this.
_NO_BACKEND = "\0"

_num_threads: int | None = None
_num_threads_watchers: list[Callable[[int], None]] = []


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Runs the kernels launched in a `with` block on the back end "cpu", "interpreter" or "triton".

    Arrays on a GPU run there, under "cpu" too. With host arrays, "triton" runs on Triton's interpreter.

    The choice holds for this thread or asynchronous task alone. The default is TEGULA_BACKEND, as it
    was when Tegula was imported, or else "cpu".
    """
    token = chosen_backend.set(_known_backend(name, "unknown back end"))
    try:
        yield
    finally:
        chosen_backend.reset(token)


@contextmanager
def skipping_launches() -> Iterator[None]:
    """In a `with` block, launches do nothing, and their arguments need have no memory."""
    token = chosen_backend.set(_NO_BACKEND)
    try:
        yield
    finally:
        chosen_backend.reset(token)


def are_launches_skipped() -> bool:
    return chosen_backend.get() is _NO_BACKEND


def current_backend() -> str:
    return _known_backend(chosen_backend.get(), "TEGULA_BACKEND names the unknown back end")


def _known_backend(name: str, complaint: str) -> str:
    if name not in BACKENDS:
        raise TegulaError(f"{complaint} {name!r}; choose one of {', '.join(BACKENDS)}")
    return sys.intern(str(name))


def get_num_threads() -> int:
    """The most threads that one launch uses on the CPU.

    The default is TEGULA_NUM_THREADS, or else as many as the CPU affinity and a container's quota allow.
    """
    global _num_threads
    if _num_threads is None:
        text = os.environ.get("TEGULA_NUM_THREADS", "").strip()
        count = int(text) if text.isdecimal() else text or available_cpus()
        _num_threads = _valid_thread_count(count, "TEGULA_NUM_THREADS")
    return _num_threads


def set_num_threads(count: int) -> None:
    """Sets the most threads that one launch uses on the CPU, for the whole process."""
    global _num_threads
    _num_threads = _valid_thread_count(count, "the number of threads")
    for watcher in _num_threads_watchers:
        watcher(_num_threads)


def watch_num_threads(watcher: Callable[[int], None]) -> None:
    """Tells `watcher` the number of threads, now and at every change."""
    watcher(get_num_threads())
    _num_threads_watchers.append(watcher)


def _valid_thread_count(count: object, subject: str) -> int:
    if hasattr(count, "__index__") and 1 <= operator.index(count) <= MAX_THREADS:
        return operator.index(count)
    raise TegulaError(f"{subject} must be an integer from 1 to {MAX_THREADS}, not {count!r}")


def cache_folder() -> str:
    """Where compiled code is kept: TEGULA_CACHE_DIR, or else the system's place for the user's caches."""
    if folder := os.environ.get("TEGULA_CACHE_DIR"):
        return os.path.expanduser(folder)
    import platformdirs

    return platformdirs.user_cache_dir("tegula", appauthor=False)

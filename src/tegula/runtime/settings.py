"""The choices that a user can override: the back end, the number of threads and the cache folder."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from tegula.errors import TegulaError
from tegula.host.system import MAX_THREADS, available_cpus
from tegula.host.torch_threads import torch_thread_count

BACKENDS = ("cpu", "interpreter", "triton")

# Names are interned, because the native launcher compares this one by identity.
_DEFAULT_BACKEND = sys.intern(os.environ.get("TEGULA_BACKEND") or "cpu")
chosen_backend = ContextVar("backend", default=_DEFAULT_BACKEND)
# No environment variable can hold this.
_NO_BACKEND = "\0"

_chosen_threads: int | None = None
_num_threads_watchers: list[Callable[[int, int], None]] = []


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
    """Whether this is inside `with skipping_launches():`."""
    return chosen_backend.get() is _NO_BACKEND


def current_backend() -> str:
    return _known_backend(chosen_backend.get(), "TEGULA_BACKEND names the unknown back end")


def _known_backend(name: str, complaint: str) -> str:
    if name not in BACKENDS:
        raise TegulaError(f"{complaint} {name!r}; choose one of {', '.join(BACKENDS)}")
    return sys.intern(str(name))


def get_num_threads() -> int:
    """The most threads that one launch uses on the CPU.

    Unless `set_num_threads` or TEGULA_NUM_THREADS sets it, this is torch's count once torch is imported, and
    OMP_NUM_THREADS before that, but no more than the CPU affinity and a container's quota allow.
    """
    # Every matrix product asks, so this makes few calls.
    if _chosen_threads:
        return _chosen_threads
    count, limit = _default_thread_rule()
    if limit and (torch_count := torch_thread_count()):
        return torch_count if torch_count < limit else limit
    return count


def set_num_threads(count: int | None) -> None:
    """Sets the most threads that one launch uses on the CPU, for the whole process. None is the default."""
    global _chosen_threads
    _chosen_threads = None if count is None else _valid_thread_count(count, "the number of threads")
    for watcher in _num_threads_watchers:
        watcher(*_thread_rule())


def has_chosen_threads() -> bool:
    return _chosen_threads is not None


def watch_num_threads(watcher: Callable[[int, int], None]) -> None:
    """Tells `watcher`, now and at every change, the number of threads and how far it follows torch's."""
    watcher(*_thread_rule())
    _num_threads_watchers.append(watcher)


def _thread_rule() -> tuple[int, int]:
    """The number of threads without torch, and the limit up to which torch's replaces it, or 0."""
    return (_chosen_threads, 0) if _chosen_threads else _default_thread_rule()


@cache
def _default_thread_rule() -> tuple[int, int]:
    if text := os.environ.get("TEGULA_NUM_THREADS", "").strip():
        return _valid_thread_count(int(text) if text.isdecimal() else text, "TEGULA_NUM_THREADS"), 0
    # OpenMP takes one count for each level of nesting, and ignores a bad value.
    outermost, cpus = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip(), available_cpus()
    return min(int(outermost) or cpus, cpus) if outermost.isdecimal() else cpus, cpus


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

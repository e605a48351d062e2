"""Torch's threads, once the user has imported it: how many it wants, and its OpenMP team for our launches."""

from __future__ import annotations

import ctypes
import os
import sys
from types import ModuleType
from typing import Any

from tegula.host.system import is_forked_child

EXTENSION_MODULE = "torch._C"

_OMP_PAUSE_SOFT = 1


def torch_thread_count() -> int | None:
    """`torch.get_num_threads()`, if torch is imported."""
    extension = sys.modules.get(EXTENSION_MODULE)
    return extension.get_num_threads() if extension else None


def thread_counter(extension: ModuleType) -> Any:
    """`torch.get_num_threads` as a C function."""
    try:
        # `at::get_num_threads`. OpenMP's own count is wrong in a thread that torch has not yet run on.
        return ctypes.CDLL(extension.__file__)._ZN2at15get_num_threadsEv
    except (AttributeError, OSError):
        return ctypes.CFUNCTYPE(ctypes.c_int)(extension.get_num_threads)


def borrow_team(extension: ModuleType) -> tuple[Any, Any] | None:
    """`omp_get_thread_num` and `GOMP_parallel` of torch's OpenMP, if launches can use them."""
    # In a forked child, GNU OpenMP waits for ever for threads that only the parent has.
    if not hasattr(os, "register_at_fork") or is_forked_child():
        return None
    try:
        library = ctypes.CDLL(extension.__file__)
        functions = library.omp_get_thread_num, library.GOMP_parallel
    except (AttributeError, OSError):
        return None
    # So would torch in a child, after a launch has started the team. The team ends before a fork, and the
    # next parallel region starts another. An OpenMP from before version 5 can only be held to one thread.
    if pause := getattr(library, "omp_pause_resource_all", None):
        os.register_at_fork(before=lambda: pause(_OMP_PAUSE_SOFT))
    else:
        os.register_at_fork(after_in_child=lambda: extension.set_num_threads(1))
    return functions

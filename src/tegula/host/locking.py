"""The lock around everything that traces, compiles or loads a kernel."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tegula.host.float_mode import default_float_mode

compile_lock = threading.RLock()

# A child forked in the middle of a compilation would find this lock, and LLVM's, held for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compile_lock.acquire, after_in_parent=compile_lock.release, after_in_child=compile_lock.release
    )


@contextmanager
def compiling() -> Iterator[None]:
    """Holds the lock for work that computes with a kernel's constants, and whose result all threads share."""
    with compile_lock, default_float_mode():
        # The compiler makes many objects and little garbage, so collections would only walk the heap.
        was_collecting = gc.isenabled()
        try:
            gc.disable()
            yield
        finally:
            if was_collecting:
                gc.enable()

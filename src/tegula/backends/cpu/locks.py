"""The locks of `abi`, which all kernels of this process share."""

from __future__ import annotations

import ctypes
import os
from functools import partial

from tegula.backends.cpu import abi

_memory = ctypes.create_string_buffer(abi.LOCKS_BYTES + abi.LOCK_BYTES)
# Threads may still be in a kernel while Python exits.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_memory))
_start = ctypes.addressof(_memory) + -ctypes.addressof(_memory) % abi.LOCK_BYTES
if hasattr(os, "register_at_fork"):
    # The threads that held locks are not in the child.
    os.register_at_fork(after_in_child=partial(ctypes.memset, _start, 0, abi.LOCKS_BYTES))

KERNEL_IMPORTS = {abi.LOCKS: _start}

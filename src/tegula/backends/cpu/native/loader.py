"""Links object code into this process."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import llvmlite.binding as llvm

from tegula.host.locking import compile_lock

# A linker takes 150 KB, and keeps 10 KB for each library that it ever had. So each serves only a few,
# and goes when the last of them does.
_LIBRARIES_PER_LINKER = 32

_library_numbers = itertools.count()
_unused: list[list[Any]] = []


class LoadedCode:
    """Machine code in memory, which is freed with this object.

    Symbols that the code needs come from `imports`, or else from the process.
    """

    def __init__(self, object_code: bytes, exports: Sequence[str], imports: Mapping[str, int] = {}) -> None:
        library = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for name, address in imports.items():
            library.import_symbol(name, address)
        for name in exports:
            library.export_symbol(name)
        with compile_lock:
            _unload()
            number = next(_library_numbers)
            linker = _linker(number // _LIBRARIES_PER_LINKER)
            tracker = library.link(linker, f"tegula{number}")
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        weakref.finalize(self, _unload, [tracker, linker]).atexit = False


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # LLVM's own default for Windows is its older linker.
    return llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32")


def _unload(*libraries: list[Any]) -> None:
    """Frees libraries, each given as [tracker, linker], now or at the next chance.

    The garbage collector calls this in any thread at any point, so it must not wait for the lock.
    """
    _unused.extend(libraries)
    if compile_lock.acquire(blocking=False):
        try:
            while _unused:
                library = _unused.pop()
                library[0].close()
                library.clear()
        finally:
            compile_lock.release()

"""Links object code into this process."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm

_library_numbers = itertools.count()


@cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)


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
        self._tracker = library.link(_linker(), f"tegula{next(_library_numbers)}")

    def address(self, name: str) -> int:
        return self._tracker[name]

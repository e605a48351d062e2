"""A kernel as an object file and a C header, which need neither Python nor Tegula."""

from __future__ import annotations

import os
from pathlib import Path

from tegula.backends.cpu import abi
from tegula.backends.cpu.emit.kernel import emit_kernel
from tegula.backends.cpu.export.driver import emit_driver
from tegula.backends.cpu.export.header import write_header
from tegula.backends.cpu.export.interface import describe
from tegula.backends.cpu.export.processor import checkable
from tegula.backends.cpu.llvm.machine import emit_linked_object
from tegula.backends.cpu.lowering import lower
from tegula.backends.cpu.target import Target
from tegula.errors import CompileError, TegulaError
from tegula.ir.nodes import Function
from tegula.ir.signature import Signature


def export(function: Function, signature: Signature, target: Target, path: str | os.PathLike[str]) -> None:
    """Writes `path.o` and `path.h`. The last part of `path` begins every name that they define."""
    path = os.fspath(path)
    folder, stem = os.path.split(path)
    if stem in ("", os.curdir, os.pardir):
        example = os.path.join(path, function.name)
        raise TegulaError(f"export takes a file name without its suffix, such as {example!r}, not {path!r}")
    if folder and not os.path.isdir(folder):
        raise TegulaError(f"cannot export to {path!r}, because there is no folder {folder!r}")
    for op in function.reports():
        if op.name == "print":
            raise CompileError("a kernel that prints cannot be exported to C; remove this `print`", op.span)

    target = checkable(target)
    kernel, scratch_bytes = emit_kernel(lower(function, target), target, stands_alone=True)
    interface = describe(stem, function, signature, target, scratch_bytes)
    object_code = emit_linked_object(emit_driver(interface), kernel, [abi.ENTRY], target)
    header = write_header(interface)
    Path(f"{path}.o").write_bytes(object_code)
    Path(f"{path}.h").write_text(header, encoding="ascii")

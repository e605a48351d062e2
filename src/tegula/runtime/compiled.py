"""A kernel compiled for one signature and one processor."""

from __future__ import annotations

import os
import struct
from typing import TYPE_CHECKING

from tegula.backends.cpu.abi import Binary
from tegula.errors import TegulaError
from tegula.host.dynamo import untraced
from tegula.host.locking import compiling
from tegula.ir.index.workspace import fresh_workspace
from tegula.ir.nodes import Function
from tegula.ir.printer import print_function

if TYPE_CHECKING:
    from tegula.backends.cpu.explanation import Explanation
    from tegula.backends.cpu.target import Target
    from tegula.runtime.arguments import Arguments

STAGES = ("tile", "loops", "llvm", "asm", "pto1", "pto2")

_SCRATCH_BYTES = struct.Struct("<Q")


class CompiledKernel:
    """What `kernel.compile(...)` returns. Each stage is made when it is first asked for."""

    def __init__(self, function: Function, target: Target, examples: Arguments | None = None) -> None:
        self.function = function
        self.target = target
        self._signature = examples.signature if examples else {}
        arrays = examples.arrays if examples else {}
        self._shapes = {name: array.shape for name, array in arrays.items() if array.is_contiguous}

    def __repr__(self) -> str:
        return f"<compiled kernel {self.function.name} for {self.target.cpu}>"

    @untraced
    def text(self, stage: str) -> str:
        """The kernel at one stage of the compiler: "tile", "pto1", "pto2", "loops", "llvm" or "asm"."""
        if stage not in STAGES:
            raise TegulaError(f"unknown stage {stage!r}; choose one of {', '.join(STAGES)}")
        if stage == "tile":
            return print_function(self.function)
        if stage in ("pto1", "pto2"):
            from tegula.pto.kernel_text import kernel_text

            return kernel_text(
                self.function.for_any_size(), self._signature, self._shapes, level=int(stage[-1])
            )
        with compiling():
            from tegula.backends.cpu.compiler import stage_text

            return stage_text(self.function, self.target, stage)

    @untraced
    def explain(self) -> Explanation:
        """What the CPU compiler made of each source line. It renders in a terminal and in Jupyter."""
        with compiling():
            from tegula.backends.cpu.explanation import explain

            with fresh_workspace():
                return explain(self.function, self.target)

    @untraced
    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes `path.o` and `path.h`, with which a C program runs the kernel without Python."""
        with compiling():
            from tegula.backends.cpu.export import export

            with fresh_workspace():
                export(self.function.for_any_size(), self._signature, self.target, path)

    @property
    def scratch_bytes(self) -> int:
        """The memory that each thread needs beyond the arguments."""
        return self.binary.scratch_bytes

    @property
    @untraced
    def binary(self) -> Binary:
        """The machine code, from the disk cache if it is there."""
        with compiling():
            from tegula.runtime.cache import fetch_code

            entry = fetch_code(self.text("tile"), self.target, self._compile)
        return Binary(entry[_SCRATCH_BYTES.size :], *_SCRATCH_BYTES.unpack_from(entry))

    def _compile(self) -> bytes:
        from tegula.backends.cpu.compiler import compile_function

        binary = compile_function(self.function, self.target)
        return _SCRATCH_BYTES.pack(binary.scratch_bytes) + binary.object_code

"""A kernel compiled for one signature and one kind of GPU."""

from __future__ import annotations

import os
from functools import cached_property
from importlib.util import find_spec
from typing import Any, NoReturn

from tegula.backends.triton import compiler
from tegula.backends.triton.abi import named_target
from tegula.errors import TegulaError
from tegula.host.arrays import gpu_for
from tegula.host.dynamo import untraced
from tegula.host.gpus import INSTALL_ADVICE
from tegula.host.locking import compiling
from tegula.ir.nodes import Function
from tegula.runtime.arguments import Arguments
from tegula.runtime.compiled import CompiledKernel
from tegula.runtime.gpu.code import target_of
from tegula.runtime.gpu.values import launch_facts

_SHARED_STAGES = "tile", "pto1", "pto2"


class GpuKernel(CompiledKernel):
    """What `kernel.compile(...)` returns for a GPU. The examples' alignment and size count as at a launch."""

    target: Any

    def __init__(self, function: Function, target: str | None, examples: Arguments) -> None:
        kind: Any = target_of(gpu_for(examples.arrays)) if target is None else named_target(target)
        function = function.with_masks()
        super().__init__(function, kind, examples)
        self._facts = launch_facts(function, examples.signature, (1, 1, 1), examples.numbers())

    def __repr__(self) -> str:
        return f"<compiled kernel {self.function.name} for {self.target}>"

    @untraced
    def text(self, stage: str) -> str:
        """The kernel at one stage: "tile", "pto1", "pto2", "triton", "ttir", "ttgir", "llvm" or "asm"."""
        if stage in _SHARED_STAGES:
            return super().text(stage)
        if stage not in compiler.STAGES:
            stages = ", ".join((*_SHARED_STAGES, *compiler.STAGES))
            raise TegulaError(f"unknown stage {stage!r} for {self.target}; choose one of {stages}")
        return self._kernel.text(stage)

    @property
    def warps(self) -> int:
        """The warps of one block."""
        return self._kernel.warps

    @property
    def stages(self) -> int:
        """How many iterations of a loop have their loads in flight."""
        return self._kernel.stages

    @property
    def shared_bytes(self) -> int:
        """The shared memory of one block."""
        return self._kernel.shared_bytes

    @property
    def scratch_bytes(self) -> int:
        """The device memory that each block needs beyond the arguments."""
        return self._kernel.scratch_bytes

    @property
    def binary(self) -> NoReturn:
        raise self._cpu_only("binary")

    def explain(self) -> NoReturn:
        raise self._cpu_only("explain()")

    def export(self, path: str | os.PathLike[str]) -> NoReturn:
        raise self._cpu_only("export()")

    def _cpu_only(self, what: str) -> TegulaError:
        return TegulaError(f'{what} is for CPUs, but the target is {self.target}; compile with target="cpu"')

    @cached_property
    @untraced
    def _kernel(self) -> compiler.DeviceKernel:
        if not find_spec("triton"):
            raise TegulaError(f"compiling for {self.target} needs the package triton; {INSTALL_ADVICE}")
        with compiling():
            return compiler.compile_kernel(self.function, self._facts, self.target)

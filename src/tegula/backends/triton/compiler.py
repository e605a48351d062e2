"""Compiles tile IR for a GPU, which need not be present."""

from __future__ import annotations

from typing import Any, NamedTuple

from tegula.backends.triton.abi import Facts, Parameter, Target
from tegula.ir.nodes import Function

STAGES = ("triton", "ttir", "ttgir", "llvm", "asm")


class DeviceKernel(NamedTuple):
    compiled: Any
    """Triton's `CompiledKernel`, not yet loaded on a device."""
    source: str
    parameters: tuple[Parameter, ...]
    scratch_bytes: int
    """The memory that each block of the grid needs, behind the "scratch" parameter, aligned to 16."""
    warps: int
    stages: int

    @property
    def shared_bytes(self) -> int:
        return int(self.compiled.metadata.shared)

    def text(self, stage: str) -> str:
        """The kernel at one of STAGES. "asm" is PTX or AMDGCN."""
        texts = self.compiled.asm
        key = {"llvm": "llir", "asm": "ptx" if "ptx" in texts else "amdgcn"}.get(stage, stage)
        return self.source if stage == "triton" else str(texts[key])


def compile_kernel(
    function: Function, facts: Facts, target: Target, warps: int | None = None, stages: int | None = None
) -> DeviceKernel:
    """Warps and stages are chosen from the tiles unless given, and step down until the kernel fits."""
    raise NotImplementedError

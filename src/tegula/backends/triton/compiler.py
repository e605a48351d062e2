"""Compiles tile IR for a GPU, which need not be present."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

from tegula.backends.triton.abi import ALIGNMENT, Facts, GpuTarget, Parameter
from tegula.backends.triton.generator import TritonProgram, generate
from tegula.backends.triton.loading import language_lock, load, readable, require_triton
from tegula.backends.triton.sizing import choose_stages, choose_warps
from tegula.errors import CompileError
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
    function: Function, facts: Facts, target: GpuTarget, warps: int | None = None, stages: int | None = None
) -> DeviceKernel:
    """Warps and stages are chosen from the tiles unless given, and stages step down until the kernel fits."""
    require_triton()
    warps = warps or choose_warps(function, target)
    program = generate(function, facts, target, warps * target.warp_size)
    for fewer in range(stages or choose_stages(function, target), 0, -1):
        compiled = _compile(program, facts, target, warps, fewer)
        if compiled.metadata.shared <= target.shared_bytes:
            parameters = tuple(program.parameters.values())
            return DeviceKernel(compiled, program.text, parameters, program.scratch_bytes, warps, fewer)
    raise CompileError(
        f"{function.name} needs {compiled.metadata.shared} bytes of shared memory even with no loads ahead, "
        f"but a block on {target} has {target.shared_bytes}; use smaller tiles"
    )


def _compile(program: TritonProgram, facts: Facts, target: GpuTarget, warps: int, stages: int) -> Any:
    """Triton keeps the result in its own cache on disk."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    options = {
        "num_warps": warps,
        "num_stages": stages,
        # Assertions vanish without `debug`, which would also make integers that wrap a fault.
        "debug": True,
        "sanitize_overflow": False,
        # The IR says which products fuse with a sum, and subnormals stay.
        "enable_fp_fusion": False,
        "enable_reflect_ftz": False,
    }
    hints = {
        (index,): [["tt.divisibility", ALIGNMENT]]
        for index, each in enumerate(program.parameters.values())
        if each.source == "scratch" or (each.source == "argument" and each.place in facts.aligned)
    }
    architecture = int(target.architecture[3:]) if target.platform == "cuda" else target.architecture
    with language_lock(), readable(program.text):
        space = load(program.text)
        space |= {name: triton.JITFunction(each) for name, each in space.items() if inspect.isfunction(each)}
        signature = {name: each.type for name, each in program.parameters.items()}
        source = ASTSource(space[program.name], signature, attrs=hints)
        return triton.compile(source, GPUTarget(target.platform, architecture, target.warp_size), options)

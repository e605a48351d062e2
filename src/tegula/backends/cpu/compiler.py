"""The CPU pipeline: tile IR, fused loops, LLVM IR, machine code."""

from __future__ import annotations

from tegula.backends.cpu.abi import Binary
from tegula.backends.cpu.emit.kernel import emit_kernel
from tegula.backends.cpu.llvm.machine import emit_assembly, emit_object
from tegula.backends.cpu.loop_text import print_program
from tegula.backends.cpu.lowering import lower
from tegula.backends.cpu.target import Target
from tegula.ir.index.workspace import fresh_workspace
from tegula.ir.nodes import Function


@fresh_workspace()
def compile_function(function: Function, target: Target) -> Binary:
    text, scratch_bytes = emit_kernel(lower(function, target), target)
    return Binary(emit_object(text, target), scratch_bytes)


@fresh_workspace()
def stage_text(function: Function, target: Target, stage: str) -> str:
    program = lower(function, target)
    if stage == "loops":
        return print_program(program)
    text, _ = emit_kernel(program, target)
    return text if stage == "llvm" else emit_assembly(text, target)

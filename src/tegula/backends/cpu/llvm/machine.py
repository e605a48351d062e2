"""LLVM IR text to machine code."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tegula.backends.cpu.target import Target


@cache
def target_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.feature_string, opt=2, reloc="pic", codemodel="small"
    )


@contextmanager
def _optimised(text: str, target: Target) -> Iterator[Any]:
    # The code arrives vectorised, hoisted and free of common subexpressions, so a short pipeline does.
    # InstCombine is left out: it costs a sixth of the time, and turns a maximum into slower selects.
    machine = target_machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.data_layout = str(machine.target_data)
        module.verify()
        with (
            llvm.create_pipeline_tuning_options(speed_level=1) as options,
            llvm.create_pass_builder(machine, options) as builder,
            llvm.create_new_module_pass_manager() as passes,
        ):
            passes.add_sroa_pass()
            passes.add_sccp_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, builder)
        yield module


def emit_object(text: str, target: Target) -> bytes:
    with _optimised(text, target) as module:
        return target_machine(target).emit_object(module)


def emit_assembly(text: str, target: Target) -> str:
    with _optimised(text, target) as module:
        return target_machine(target).emit_assembly(module)

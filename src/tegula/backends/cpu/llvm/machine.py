"""LLVM IR text to machine code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tegula.backends.cpu.target import Target


@cache
def target_machine(target: Target, is_scattered: bool = False) -> Any:
    """If `is_scattered`, an object's code and its constants may end up any distance apart."""
    reloc, code_model = ("static", "large") if is_scattered else ("pic", "small")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.feature_string, opt=2, reloc=reloc, codemodel=code_model
    )


@contextmanager
def _parsed(text: str, target: Target, *libraries: str) -> Iterator[Any]:
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.data_layout = str(target_machine(target).target_data)
        for library in libraries:
            parsed = llvm.parse_assembly(library, context)
            parsed.data_layout = module.data_layout
            module.link_in(parsed)
        yield module


def _optimised(module: Any, target: Target) -> Any:
    # The code arrives vectorised, hoisted and free of common subexpressions, so a short pipeline does.
    # InstCombine is left out: it costs a sixth of the time, and turns a maximum into slower selects.
    module.verify()
    with (
        llvm.create_pipeline_tuning_options(speed_level=1) as options,
        llvm.create_pass_builder(target_machine(target), options) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, builder)
    return module


def _loading_machine(target: Target) -> Any:
    """On Windows, LLVM's older linker loads kernels, and it allocates each section by itself."""
    return target_machine(target, True) if target.is_windows else target_machine(target)


def emit_object(text: str, target: Target) -> bytes:
    with _parsed(text, target) as module:
        return _loading_machine(target).emit_object(_optimised(module, target))


def emit_assembly(text: str, target: Target) -> str:
    with _parsed(text, target) as module:
        return _loading_machine(target).emit_assembly(_optimised(module, target))


def emit_linked_object(text: str, library: str, hidden: Iterable[str], target: Target) -> bytes:
    """One object from two modules, which does not export the `hidden` functions."""
    llvm.initialize_native_asmparser()  # For inline assembly.
    with _parsed(text, target, library) as module:
        for name in hidden:
            module.get_function(name).linkage = "internal"
        return target_machine(target).emit_object(_optimised(module, target))

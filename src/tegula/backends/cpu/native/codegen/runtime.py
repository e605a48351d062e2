"""The whole runtime as one object, which exports `entry` and `launch`."""

from __future__ import annotations

import llvmlite.binding as llvm

from tegula.backends.cpu.llvm.builder import LlvmModule
from tegula.backends.cpu.native.codegen.arguments import define_arguments
from tegula.backends.cpu.native.codegen.blocks import define_blocks
from tegula.backends.cpu.native.codegen.entry import define_entry
from tegula.backends.cpu.native.codegen.overlap import define_overlap
from tegula.backends.cpu.native.codegen.pool import define_pool
from tegula.backends.cpu.native.codegen.schedule import define_schedule
from tegula.backends.cpu.native.codegen.support import define_look_up
from tegula.backends.cpu.target import Target

_PARTS = (
    define_look_up,
    define_blocks,
    define_pool,
    define_schedule,
    define_arguments,
    define_overlap,
    define_entry,
)


def compile_runtime(target: Target) -> bytes:
    module = LlvmModule(target)
    for define_part in _PARTS:
        define_part(module)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Not optimised: that would add 80 ms to a launch with an empty cache, to save 50 ns a launch.
    with (
        llvm.Target.from_triple(target.triple).create_target_machine(
            opt=0, reloc="pic", codemodel="small"
        ) as machine,
        llvm.create_context() as context,
        llvm.parse_assembly(str(module), context) as parsed,
    ):
        parsed.data_layout = str(machine.target_data)
        parsed.verify()
        return machine.emit_object(parsed)

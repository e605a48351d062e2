"""The entry point of a kernel, as `abi` describes it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from tegula.backends.cpu import abi
from tegula.backends.cpu.emit import access
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.emit.float_mode import default_float_mode
from tegula.backends.cpu.emit.locks import define_own_locks
from tegula.backends.cpu.emit.scratch import ScratchLayout
from tegula.backends.cpu.emit.statements import Statements, Stop, is_long, slot_at
from tegula.backends.cpu.llvm.builder import (
    I32,
    I64,
    PTR,
    U64,
    LlvmBuilder,
    LlvmModule,
    Val,
    Variable,
    register_type,
)
from tegula.backends.cpu.loops import Program
from tegula.backends.cpu.target import Target

_PARAMETERS = PTR, I64, I64, PTR, PTR, I64, I64


def emit_kernel(program: Program, target: Target, *, stands_alone: bool = False) -> tuple[str, int]:
    """The LLVM IR of a program, and the bytes of scratch that it needs. Alone, it imports no locks."""
    module = LlvmModule(target)
    scratch_bytes = _emit_blocks(module.function("blocks", I32, _PARAMETERS, attributes="noinline"), program)
    entry = module.function(abi.ENTRY, I32, _PARAMETERS, exported=True)
    with default_float_mode(entry):
        status = entry.call("blocks", I32, *entry.parameters)
    access.finish_streaming(entry)
    entry.finish(status)
    if stands_alone:
        define_own_locks(module)
    return str(module), scratch_bytes


def _emit_blocks(builder: LlvmBuilder, program: Program) -> int:
    slots, first_block, last_block, scratch, report, later, resumes = builder.parameters
    emit = Emitter(ScratchLayout(program, is_long(program.setup + program.body)), scratch)
    for slot, variable in (
        *enumerate(program.grid, abi.GRID_SLOT),
        *enumerate(program.parameters, abi.HEADER_SLOTS),
    ):
        blank = builder.const(register_type(variable.dtype), 0)
        emit.let(variable, access.load(slot_at(slots, slot, variable.dtype), None, blank))
    emit.let(program.resumes, resumes.ne(0))
    routines: dict[Hashable, str] = {}
    status, ending = builder.variable(builder.const(I32, abi.Status.DONE)), builder.label()

    def stop(reason: Val) -> None:
        status.set(reason)
        builder.jump(ending)

    def statements(block: Val, stop: Stop | None) -> Statements:
        return Statements(emit, [slots, scratch, report, block], routines, stop)

    statements(first_block, stop).run(program.setup)

    extents = [emit(variable) for variable in program.grid]
    position, rest = [], first_block.cast(U64)
    for extent in extents[:2]:
        position.append(builder.variable((rest % extent).cast(I64)))
        rest //= extent
    position.append(builder.variable(rest.cast(I64)))
    with builder.range(first_block, last_block) as block:
        for variable, axis in zip(program.block_index, position):
            emit.let(variable, axis.get())
        emit.let(program.has_next_block, block + 1 < last_block)
        emit.let(program.blocks_left, last_block - block + later)
        statements(block, stop).block(program.body)
        _advance(position, extents)
    if program.ending:
        with builder.if_(later > 0):
            builder.return_(builder.const(I32, abi.Status.HOLDING))
    builder.fall_into(ending)
    statements(first_block, None).run(program.ending)
    builder.finish(status.get())
    return emit.scratch.size


def _advance(position: Sequence[Variable], extents: Sequence[Val]) -> None:
    """Steps to the next block. The last axis never wraps."""
    axis, *slower = position
    following = axis.get() + 1
    axis.set(following)
    if slower:
        with axis.builder.if_(following.eq(extents[0]), rare=True):
            axis.set(0)
            _advance(slower, extents[1:])

"""The entry point of a kernel, as `abi` describes it, and the statements inside."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tegula.backends.cpu import abi
from tegula.backends.cpu.emit import access
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.emit.micro_kernel import emit_micro_kernel
from tegula.backends.cpu.emit.nests import emit_nest
from tegula.backends.cpu.emit.scratch import plan_scratch
from tegula.backends.cpu.emit.sorting import emit_argsort
from tegula.backends.cpu.llvm.builder import I32, I64, PTR, U64, VOID, Builder, Module, Val, register_type
from tegula.backends.cpu.loops import Call, For, If, Let, Nest, Program, Report, Statement
from tegula.backends.cpu.routines import Argsort, MicroKernel, Prefetch
from tegula.backends.cpu.target import Target
from tegula.ir.index import Expr
from tegula.ir.types import DType, int64

_ROUTINES: dict[type, Callable[[Builder, Any], None]] = {
    MicroKernel: emit_micro_kernel,
    Argsort: emit_argsort,
    Prefetch: lambda builder, _: access.prefetch(builder.parameters[0].cast(PTR)),
}


def emit_kernel(program: Program, target: Target) -> tuple[str, int]:
    """The LLVM IR of a program, and the bytes of scratch that it needs."""
    module = Module(target)
    builder = module.function(abi.ENTRY, I32, [PTR, I64, I64, PTR, PTR], exported=True)
    slots, first_block, last_block, scratch, report = builder.parameters
    offsets, scratch_bytes = plan_scratch(program.body)
    emit = Emitter(builder, {memory: builder.offset(scratch, offset) for memory, offset in offsets.items()})
    for slot, variable in (
        *enumerate(program.grid, abi.GRID_SLOT),
        *enumerate(program.parameters, abi.HEADER_SLOTS),
    ):
        emit.bind(
            variable,
            access.load(
                _slot(slots, slot, variable.dtype), None, builder.const(register_type(variable.dtype), 0)
            ),
        )

    for nest in program.setup:
        emit_nest(emit, nest)

    extents = [emit(variable) for variable in program.grid]
    position, rest = [], first_block.cast(U64)
    for extent in extents[:2]:
        position.append(builder.variable((rest % extent).cast(I64)))
        rest //= extent
    position.append(builder.variable(rest.cast(I64)))
    with builder.range(first_block, last_block) as block:
        with emit.scope({variable: axis.get() for variable, axis in zip(program.block_index, position)}):
            _Statements(emit, slots, report, block).block(program.body)
        carry = builder.const(I64, 1)
        for axis, extent in zip(position, extents):
            following = axis.get() + carry
            wraps = following.eq(extent)
            axis.set(builder.select(wraps, 0, following))
            carry = wraps.cast(I64)
    access.finish_streaming(builder)
    builder.finish(builder.const(I32, 0))
    return str(module), scratch_bytes


def _slot(slots: Val, number: int, dtype: DType) -> access.Place:
    return access.Place(slots.builder.offset(slots, number, 8), 1, dtype, 1)


class _Statements:
    def __init__(self, emit: Emitter, slots: Val, report: Val, block: Val) -> None:
        self.emit = emit
        self.builder = emit.builder
        self._slots, self._report, self._block = slots, report, block
        self._routines: dict[Hashable, str] = {}

    def block(self, statements: Sequence[Statement]) -> None:
        with self.emit.scope():
            for statement in statements:
                self._statement(statement)

    def _now(self, expr: Expr) -> Val:
        with self.emit.scope():
            return self.emit(expr)

    def _statement(self, statement: Statement) -> None:
        emit, builder = self.emit, self.builder
        match statement:
            case Nest():
                emit_nest(emit, statement)
            case Let(variable, value):
                emit.bind(variable, self._now(value))
            case If(condition, [Report(fatal=True)] as then, []):
                with builder.if_(self._now(condition), rare=True):
                    self.block(then)
            case If(condition, then, otherwise):
                for taken in builder.if_else(self._now(condition)):
                    self.block(then if taken else otherwise)
            case For(variable, start, stop, step, proceed, body):
                done = builder.label()
                with (
                    builder.range(self._now(start), self._now(stop), step) as position,
                    emit.scope({variable: position}),
                ):
                    if not proceed.constant:
                        builder.leave_unless(self._now(proceed), done)
                    self.block(body)
                builder.fall_into(done)
            case Call(routine, arguments):
                builder.call(self._routine(routine, len(arguments)), VOID, *map(self._now, arguments))
            case Report():
                self._emit_report(statement)

    def _routine(self, routine: Hashable, arity: int) -> str:
        if routine not in self._routines:
            name = self._routines[routine] = f"{type(routine).__name__}{len(self._routines)}"
            builder = self.builder.module.function(name, VOID, [I64] * arity, attributes="noinline")
            _ROUTINES[type(routine)](builder, routine)
            builder.finish()
        return self._routines[routine]

    def _emit_report(self, report: Report) -> None:
        builder = self.builder
        values = [builder.const(I64, report.site), self._block, *map(self._now, report.values)]
        dtypes = [int64, int64, *(value.dtype for value in report.values)]
        for slot, (value, dtype) in enumerate(zip(values, dtypes)):
            access.store(value, _slot(self._report, slot, dtype), None)
        if report.fatal:
            access.finish_streaming(builder)
            builder.return_(builder.const(I32, 1))
        else:
            builder.call(
                builder.load(PTR, builder.offset(self._slots, abi.PRINT_HOOK_SLOT, 8)), VOID, self._report
            )

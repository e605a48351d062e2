"""The statements of the loop IR. A very long list of them is cut into functions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from tegula.backends.cpu import abi
from tegula.backends.cpu.emit import access
from tegula.backends.cpu.emit.dot_kernel import emit_dot_kernel
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.emit.micro_kernel import emit_micro_kernel
from tegula.backends.cpu.emit.nests import emit_nest
from tegula.backends.cpu.emit.sorting import emit_argsort
from tegula.backends.cpu.llvm.builder import I32, I64, PTR, VOID, Builder, Val
from tegula.backends.cpu.loops import Call, For, If, Let, Nest, Report, Statement, bodies_of
from tegula.backends.cpu.routines import Argsort, DotKernel, MicroKernel, Prefetch
from tegula.ir.index import Expr
from tegula.ir.types import DType, int64

_ROUTINES: dict[type, Callable[[Builder, Any], None]] = {
    MicroKernel: emit_micro_kernel,
    DotKernel: emit_dot_kernel,
    Argsort: emit_argsort,
    Prefetch: lambda builder, _: access.prefetch(builder.parameters[0].cast(PTR)),
}
# Allocating registers takes time in proportion to a function's values times its loops.
_LONG_WEIGHT = 1024
_LOOP_WEIGHT = 16


def _weight(statement: Statement) -> int:
    inner = sum(_weight(each) for body in bodies_of(statement) for each in body)
    return inner + (_LOOP_WEIGHT if isinstance(statement, Nest) and statement.axes else 1)


def is_long(statements: Sequence[Statement]) -> bool:
    return sum(map(_weight, statements)) > _LONG_WEIGHT


def _parts(statements: Sequence[Statement]) -> Iterator[Sequence[Statement]]:
    start = total = 0
    for end, statement in enumerate(statements, 1):
        total += _weight(statement)
        if total >= _LONG_WEIGHT // 4 or end == len(statements):
            yield statements[start:end]
            start, total = end, 0


def slot_at(slots: Val, number: int, dtype: DType) -> access.Place:
    return access.Place(slots.builder.offset(slots, number, 8), 1, dtype, 1)


class Statements:
    def __init__(self, emit: Emitter, context: Sequence[Val], routines: dict[Hashable, str]) -> None:
        """`context` holds the slots, the scratch, the report and the block's number."""
        self.emit = emit
        self.builder = emit.builder
        self._context = context
        self._slots, _, self._report, self._block = context
        self._routines = routines

    def block(self, statements: Sequence[Statement]) -> None:
        with self.emit.scope():
            self.run(statements)

    def run(self, statements: Sequence[Statement]) -> None:
        """Emits statements whose variables stay bound."""
        if self.emit.scratch.holds_scalars and is_long(statements):
            for part in _parts(statements):
                self._call_part(part)
        else:
            self._inline(statements)

    def _inline(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            self._statement(statement)

    def _call_part(self, statements: Sequence[Statement]) -> None:
        module, types = self.builder.module, [value.type for value in self._context]
        name = f"part{len(module.functions)}"
        part = module.function(name, I32, types, attributes="noinline")
        emit = Emitter(self.emit.scratch, part.parameters[1])
        Statements(emit, part.parameters, self._routines)._inline(statements)
        part.finish(part.const(I32, 0))
        status = self.builder.call(name, I32, *self._context)
        with self.builder.if_(status.ne(0), rare=True):
            self.builder.return_(status)

    def _now(self, expr: Expr) -> Val:
        with self.emit.scope():
            return self.emit(expr)

    def _statement(self, statement: Statement) -> None:
        emit, builder = self.emit, self.builder
        match statement:
            case Nest():
                emit_nest(emit, statement)
            case Let(variable, value):
                emit.let(variable, self._now(value))
            case If(condition, [Report(fatal=True)] as then, []):
                with builder.if_(self._now(condition), rare=True):
                    self.block(then)
            case If(condition, then, otherwise):
                for taken in builder.if_else(self._now(condition)):
                    self.block(then if taken else otherwise)
            case For(variable, start, stop, step, proceed, body):
                done = builder.label()
                with builder.range(*map(self._now, (start, stop, step))) as position, emit.scope():
                    emit.let(variable, position)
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
            access.store(value, slot_at(self._report, slot, dtype), None)
        if report.fatal:
            access.finish_streaming(builder)
            builder.return_(builder.const(I32, 1))
        else:
            builder.call(
                builder.load(PTR, builder.offset(self._slots, abi.PRINT_HOOK_SLOT, 8)), VOID, self._report
            )

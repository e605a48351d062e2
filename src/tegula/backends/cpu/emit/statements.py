"""The statements of the loop IR. A very long list of them is cut into functions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from tegula.backends.cpu import abi
from tegula.backends.cpu.atomic_routines import ClearCopy, Locking, MergeCopy
from tegula.backends.cpu.emit import access
from tegula.backends.cpu.emit.copies import emit_clear, emit_merge
from tegula.backends.cpu.emit.dot_kernel import emit_dot_kernel
from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.emit.locks import emit_locking
from tegula.backends.cpu.emit.micro_kernel import emit_micro_kernel
from tegula.backends.cpu.emit.nests import emit_nest
from tegula.backends.cpu.emit.polling import is_polled, work_of_turn
from tegula.backends.cpu.emit.sorting import emit_argsort
from tegula.backends.cpu.llvm.builder import I32, I64, PTR, VOID, LlvmBuilder, Val, Variable
from tegula.backends.cpu.loops import (
    For,
    If,
    Let,
    Nest,
    Report,
    RoutineCall,
    Statement,
    all_bodies,
    bodies_of,
    is_check,
)
from tegula.backends.cpu.routines import Argsort, DotKernel, MicroKernel, Prefetch
from tegula.ir.index import Expr
from tegula.ir.types import DType, int64

Stop = Callable[[Val], None]
"""Emits the end of the blocks' run, with a status."""

_ROUTINES: dict[type, Callable[[LlvmBuilder, Any], None]] = {
    MicroKernel: emit_micro_kernel,
    DotKernel: emit_dot_kernel,
    Argsort: emit_argsort,
    Locking: emit_locking,
    ClearCopy: emit_clear,
    MergeCopy: emit_merge,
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
    def __init__(
        self, emit: Emitter, context: Sequence[Val], routines: dict[Hashable, str], stop: Stop | None
    ) -> None:
        """`context` holds the slots, the scratch, the report and the block's number.

        Without `stop`, the statements must run to their end, and so never poll.
        """
        self._stop, self._polls = stop or emit.builder.return_, stop is not None
        self.emit = emit
        self.builder = emit.builder
        self._context = context
        self._slots, _, self._report, self._block = context
        self._routines = routines
        self._work_left: Variable | None = None
        """Until the next poll. The loops inside a polled loop share its count."""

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
        Statements(emit, part.parameters, self._routines, part.return_ if self._polls else None)._inline(
            statements
        )
        part.finish(part.const(I32, abi.Status.DONE))
        status = self.builder.call(name, I32, *self._context)
        with self.builder.if_(status.ne(abi.Status.DONE), rare=True):
            self._stop(status)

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
            case If(condition, then, _) if is_check(statement):
                with builder.if_(self._now(condition), rare=True):
                    self.block(then)
            case If(condition, then, otherwise):
                for taken in builder.if_else(self._now(condition)):
                    self.block(then if taken else otherwise)
            case For():
                self._loop(statement)
            case RoutineCall(Prefetch(), [address]):
                access.prefetch(self._now(address).cast(PTR))
            case RoutineCall(routine, arguments):
                builder.call(self._routine(routine, len(arguments)), VOID, *map(self._now, arguments))
            case Report():
                self._emit_report(statement)

    def _loop(self, loop: For) -> None:
        start, stop, step = map(self._now, (loop.start, loop.stop, loop.step))
        if not (self._polls and is_polled(loop)):
            self._turns(loop, start, stop, step)
            return
        # It runs in stretches, which are counted afterwards, so that a turn pays nothing.
        builder, outer, work = self.builder, self._work_left, work_of_turn(loop)
        inside = (each for body in all_bodies(loop.body) for each in body)
        if not outer and any(map(is_polled, inside)):
            self._work_left = builder.variable(builder.const(I64, abi.POLL_WORK))
        position, stretch = builder.variable(start), builder.label()
        builder.fall_into(stretch)
        first = position.get()
        end = builder.minimum(stop, first + step * (abi.POLL_WORK // work + 1))
        self._turns(loop, first, end, step, position)
        if left := self._work_left:
            left.set(left.get() - (position.get() - first) // step * work)
        # A whole stretch is more than POLL_WORK, so only after a poll can there be another.
        with builder.if_(left.get() < 0 if left else end < stop, rare=True):
            if left:
                left.set(abi.POLL_WORK)
            self._poll()
            builder.leave_unless((position.get() < end) | (end >= stop), stretch)
        self._work_left = outer

    def _turns(self, loop: For, start: Val, stop: Val, step: Val, following: Variable | None = None) -> None:
        builder = self.builder
        done = builder.label()
        with builder.range(start, stop, step) as position, self.emit.scope():
            self.emit.let(loop.variable, position)
            if not loop.proceed.constant:
                builder.leave_unless(self._now(loop.proceed), done)
            self.block(loop.body)
            if following:
                following.set(position + step)
        builder.fall_into(done)

    def _poll(self) -> None:
        with self.builder.if_(self._hook().ne(0)):
            self._write_report(abi.POLL, [])
            self._call_hook()

    def _routine(self, routine: Hashable, arity: int) -> str:
        if routine not in self._routines:
            name = self._routines[routine] = f"{type(routine).__name__}{len(self._routines)}"
            builder = self.builder.module.function(name, VOID, [I64] * arity, attributes="noinline")
            _ROUTINES[type(routine)](builder, routine)
            builder.finish()
        return self._routines[routine]

    def _emit_report(self, report: Report) -> None:
        self._write_report(report.site, report.values)
        if report.fatal:
            self._stop(self.builder.const(I32, abi.Status.FAILED))
        else:
            self._call_hook()

    def _write_report(self, site: int, shown: Sequence[Expr]) -> None:
        values = [self.builder.const(I64, site), self._block, *map(self._now, shown)]
        dtypes = [int64, int64, *(value.dtype for value in shown)]
        for slot, (value, dtype) in enumerate(zip(values, dtypes)):
            access.store(value, slot_at(self._report, slot, dtype), None)

    def _hook(self) -> Val:
        return self.builder.load(PTR, self.builder.offset(self._slots, abi.HOOK_SLOT, 8))

    def _call_hook(self) -> None:
        with self.builder.if_(self.builder.call(self._hook(), I32, self._report).eq(0), rare=True):
            self._stop(self.builder.const(I32, abi.Status.STOPPED))

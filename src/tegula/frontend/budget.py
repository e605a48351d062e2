"""Counts the work of compiling a kernel, and refuses the kernel when that passes a limit."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tegula.errors import CompileError
from tegula.ir.builder import Builder
from tegula.language.limits import MAX_OPERATIONS, MAX_RECURSIVE_SHARE, MAX_RETYPING_LOOPS, MAX_STEPS

STEPS_PER_TURN = 8
"""What it costs to start an iteration of an unrolled loop, or a call of a helper."""


class Budget:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._steps = self._retyping = 0
        self._max_steps, self._max_operations = MAX_STEPS, MAX_OPERATIONS
        self._recursing: str | None = None

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps <= self._max_steps and self._builder.count <= self._max_operations:
            return
        if self._steps <= MAX_STEPS and self._builder.count <= MAX_OPERATIONS:
            problem = f"{self._recursing} keeps calling itself, past the limit on size; use a loop"
        else:
            limits = f"{MAX_OPERATIONS:,} operations or {MAX_STEPS:,} steps"
            problem = f"the kernel unrolls to over {limits}; use run-time loops"
        raise CompileError(problem, self._builder.span)

    @contextmanager
    def recursing(self, name: str) -> Iterator[None]:
        """A helper calls itself, which may take only a share of the limits."""
        outer = self._recursing, self._max_steps, self._max_operations
        self._recursing = self._recursing or name
        self._max_steps = min(self._max_steps, self._steps + int(MAX_RECURSIVE_SHARE * MAX_STEPS))
        self._max_operations = min(
            self._max_operations, self._builder.count + int(MAX_RECURSIVE_SHARE * MAX_OPERATIONS)
        )
        try:
            yield
        finally:
            self._recursing, self._max_steps, self._max_operations = outer

    @contextmanager
    def retyping(self) -> Iterator[None]:
        """A loop's body is compiled again, now that the types of its variables are known."""
        if self._retyping >= MAX_RETYPING_LOOPS:
            raise CompileError(
                f"over {MAX_RETYPING_LOOPS} nested loops each start a variable as a literal; "
                "start them with their dtype and shape, as with tg.zeros"
            )
        self._retyping += 1
        try:
            yield
        finally:
            self._retyping -= 1

"""Counts the work of compiling a kernel, and refuses the kernel when that passes a limit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn, TypeVar

from tegula.errors import CompileError
from tegula.ir.builder import Builder
from tegula.language.limits import MAX_OPERATIONS, MAX_RECURSIVE_SHARE, MAX_RETYPING_LOOPS, MAX_STEPS

STEPS_PER_TURN = 8
"""What it costs to start an iteration of an unrolled loop, or a call of a helper."""
_EVIDENCE = 0.02
"""The share of a limit that like turns of a loop must use before the rest are taken to cost the same."""
_MARGIN = 1.5
"""Later turns may share operations with earlier ones, so a near miss is left to the count."""

_Item = TypeVar("_Item")


def _share(steps: int, operations: int) -> float:
    return max(steps / MAX_STEPS, operations / MAX_OPERATIONS)


class Budget:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._steps = self._retyping = 0
        self._max_steps, self._max_operations = MAX_STEPS, MAX_OPERATIONS
        self._recursing: str | None = None
        self.decisions = 0
        """The conditions met so far. What they guard may cost more in some turns of a loop than in others."""

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps <= self._max_steps and self._builder.count <= self._max_operations:
            return
        if self._steps > MAX_STEPS or self._builder.count > MAX_OPERATIONS:
            self._refuse()
        problem = f"{self._recursing} keeps calling itself, past the limit on size; use a loop"
        raise CompileError(problem, self._builder.span)

    def turns(self, items: Sequence[_Item]) -> Iterator[_Item]:
        """Pays for an unrolled loop. One without conditions is refused once it is on course for the limit."""
        decisions, cost, alike = self.decisions, (0, 0), 0
        for place, item in enumerate(items):
            steps, operations, left = self._steps, self._builder.count, len(items) - place
            is_steady = alike > 1 and self.decisions == decisions and alike * _share(*cost) > _EVIDENCE
            if is_steady and _share(steps + left * cost[0], operations + left * cost[1]) > _MARGIN:
                self._refuse()
            self.spend(STEPS_PER_TURN)
            yield item
            latest = self._steps - steps, self._builder.count - operations
            alike, cost = alike + 1 if latest == cost else 1, latest

    def _refuse(self) -> NoReturn:
        self._steps += MAX_STEPS  # Whoever catches the error to try another way is refused too.
        limits = f"{MAX_OPERATIONS:,} operations or {MAX_STEPS:,} steps"
        raise CompileError(f"the kernel unrolls to over {limits}; use run-time loops", self._builder.span)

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

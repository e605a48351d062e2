"""Places the tiles of a program in the thread's scratch memory."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from operator import attrgetter

from tegula.backends.cpu.abi import SCRATCH_ALIGNMENT
from tegula.backends.cpu.loops import For, If, Memory, Program, Statement, used_by
from tegula.ir.index import Var
from tegula.passes.buffer_plan import Lifetime, plan_buffers

# Routines load whole registers past a row's last element.
OVERRUN_BYTES = 512


class ScratchLayout:
    """The offset of each tile; and of each scalar, if a program's functions must share them."""

    def __init__(self, program: Program, holds_scalars: bool) -> None:
        self.tiles, self.size = _plan(program)
        self.holds_scalars = holds_scalars
        self._cells: dict[Var | Memory, int] = {}

    def cell(self, scalar: Var | Memory) -> int:
        if scalar not in self._cells:
            self._cells[scalar] = self.size
            self.size += 8
        return self._cells[scalar]


def _plan(program: Program) -> tuple[dict[Memory, int], int]:
    """The offset of each memory of more than one element, and the size of all."""
    spans: dict[Memory, tuple[int, int]] = {}
    loops: list[tuple[int, int, set[Memory]]] = []
    steps = itertools.count()

    def visit(statements: Sequence[Statement]) -> set[Memory]:
        used: set[Memory] = set()
        for statement in statements:
            step = next(steps)
            own = used_by(statement)
            for memory in sorted((memory for memory in own if memory.count > 1), key=attrgetter("name")):
                spans[memory] = spans.get(memory, (step,))[0], step
                used.add(memory)
            if isinstance(statement, If):
                used |= visit(statement.then) | visit(statement.otherwise)
            elif isinstance(statement, For):
                used |= visit_loop(step, statement.body)
        return used

    def visit_loop(step: int, body: Sequence[Statement]) -> set[Memory]:
        inner = visit(body)
        loops.append((step, next(steps), inner))
        return inner

    visit(program.setup)
    visit_loop(next(steps), program.body)
    visit(program.ending)
    # What enters or leaves a loop must last through every turn.
    for start, end, inner in loops:
        for memory in inner:
            first, last = spans[memory]
            if first <= start or last > end:
                spans[memory] = min(first, start), max(last, end)
    lifetimes = {memory: Lifetime(memory.count * memory.step, *span) for memory, span in spans.items()}
    offsets, size = plan_buffers(lifetimes, SCRATCH_ALIGNMENT)
    return offsets, size + OVERRUN_BYTES * bool(size)

"""Places the tiles of a program in the thread's scratch memory."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tegula.backends.cpu.abi import SCRATCH_ALIGNMENT
from tegula.backends.cpu.loops import For, If, Memory, Nest, Statement, read_by, written_by
from tegula.passes.buffer_plan import Lifetime, plan_buffers

# The micro-kernel loads whole registers past a row's last column.
_OVERRUN_BYTES = 512


def plan_scratch(body: Sequence[Statement]) -> tuple[dict[Memory, int], int]:
    """The offset of each memory of more than one element, and the size of all."""
    lifetimes: dict[Memory, Lifetime] = {}
    steps = itertools.count()

    def visit(statements: Sequence[Statement]) -> set[Memory]:
        used: set[Memory] = set()
        for statement in statements:
            start = next(steps)
            own = read_by(statement) | (written_by(statement) if isinstance(statement, Nest) else set())
            for memory in sorted(
                (memory for memory in own if memory.count > 1), key=lambda memory: memory.name
            ):
                first = lifetimes[memory].first if memory in lifetimes else start
                lifetimes[memory] = Lifetime(memory.count * memory.step, first, start)
                used.add(memory)
            if isinstance(statement, If):
                used |= visit(statement.then) | visit(statement.otherwise)
            elif isinstance(statement, For):
                inner, end = visit(statement.body), next(steps)
                # What enters a loop must last through every turn.
                lifetimes.update(
                    {m: lifetimes[m]._replace(last=end) for m in inner if lifetimes[m].first <= start}
                )
                used |= inner
        return used

    visit(body)
    offsets, size = plan_buffers(lifetimes, SCRATCH_ALIGNMENT)
    return offsets, size + _OVERRUN_BYTES * bool(size)

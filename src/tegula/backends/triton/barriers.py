"""Keeps program order among the threads of a block, which hold different elements from access to access."""

from __future__ import annotations

from collections.abc import Iterable

from tegula.backends.ordering import Ordering
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.ops import Effect
from tegula.ir.type_rules import SWAPS

Access = tuple[Value, str]
"""An array, and what is done to it. Accesses of one kind commute, except for "write"."""


def accesses_needing_barriers(function: Function, ordering: Ordering) -> set[Op]:
    found = set()

    def accesses(ops: Iterable[Op]) -> set[Access]:
        return {
            (origin, _kind(op, ordering))
            for op in ops
            if op.definition.effect in (Effect.READ, Effect.WRITE)
            for origin in ordering.affected(op)
        }

    def visit(region: Region, pending: set[Access]) -> set[Access]:
        """Takes and gives the accesses that some thread may not have made yet."""
        for op in region.ops:
            if op.name == "if":
                pending = visit(op.regions[0], pending) | visit(op.regions[1], pending)
            elif op.name == "loop":
                pending = pending | visit(op.regions[0], pending | accesses(op.walk()))
            elif made := accesses([op]):
                if any(a is b and (x != y or x == "write") for a, x in made for b, y in pending):
                    found.add(op)
                    pending = set()
                pending = pending | made
        return pending

    visit(function.body, set())
    return found


def _kind(op: Op, ordering: Ordering) -> str:
    if op.name == "atomic" and ordering.of(op) == "relaxed" and op.attributes["combine"] not in SWAPS:
        return f"{op.attributes['combine']} {op.result.dtype}"
    return "read" if op.name == "load" else "write"

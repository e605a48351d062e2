"""The regions with which scans combine elements."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from tegula.ir.nodes import Op, Region, Value

T = TypeVar("T")


def dependent_ops(region: Region) -> dict[Op, None]:
    """The region's own operations that depend on its arguments, in order."""
    varying = set(region.arguments)
    found: dict[Op, None] = {}
    for op in region.ops:
        if any(not varying.isdisjoint(inner.inputs()) for inner in op.walk()):
            varying.update(op.results)
            found[op] = None
    return found


def is_elementwise(ops: Iterable[Op]) -> bool:
    return all(op.definition.elementwise or op.name == "broadcast" for op in ops)


def evaluated(
    region: Region, arguments: Sequence[T], steady: Callable[[Value], T], step: Callable[[Op, list[T]], T]
) -> list[T]:
    """What an elementwise region yields. `steady` gives the values that do not depend on its arguments."""
    known = dict(zip(region.arguments, arguments))

    def find(values: Sequence[Value]) -> list[T]:
        return [known[value] if value in known else steady(value) for value in values]

    for op in dependent_ops(region):
        operands = find(op.operands)
        known[op.result] = operands[0] if op.name == "broadcast" else step(op, operands)
    return find(region.yields)

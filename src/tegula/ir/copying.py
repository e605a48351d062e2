"""Rebuilds a function, operation by operation. A pass says only what it does differently."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tegula.ir.builder import Builder
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.types import BufferType, TileType

Retype = Callable[[TileType | BufferType], TileType | BufferType]
Rule = Callable[["Copier", Op, list[Value]], Sequence[Value] | None]
"""Given an operation and the copies of its operands: what stands for its results, or None to copy it."""


class Copier:
    def __init__(self, builder: Builder, rule: Rule, values: dict[Value, Value]) -> None:
        self.builder = builder
        self.values = values
        """What stands for each value of the original."""
        self._rule = rule

    def inline(self, region: Region) -> list[Value]:
        """Appends the operations of a region, whose arguments must have values. Gives what it yields."""
        for op in region.ops:
            self.builder.span = op.span
            operands = [self.values[operand] for operand in op.operands]
            results = self._rule(self, op, operands)
            self.values.update(zip(op.results, self.copy(op, operands) if results is None else results))
        return [self.values[value] for value in region.yields]

    def copy(self, op: Op, operands: Sequence[Value], retype: Retype = lambda type: type) -> list[Value]:
        """`retype` applies to what passes through its regions."""
        if not op.regions:
            return self.builder.copy(op, operands)
        regions = [self._nested(region, retype) for region in op.regions]
        self.builder.span = op.span
        copied = self.builder.op(
            op.name, operands, [retype(each.type) for each in op.results], regions, **op.attributes
        )
        for new, old in zip(copied.results, op.results):
            new.bounds = old.bounds
        return copied.results

    def _nested(self, region: Region, retype: Retype) -> Region:
        copy = Region([Value(retype(each.type), bounds=each.bounds) for each in region.arguments])
        self.values.update(zip(region.arguments, copy.arguments))
        with self.builder.inside(copy):
            copy.yields = self.inline(region)
        return copy


def rewritten(function: Function, rule: Rule) -> Function:
    """A simplified copy with the same parameters."""
    builder = Builder(Region(function.parameters), simplify=True)
    Copier(builder, rule, {parameter: parameter for parameter in function.parameters}).inline(function.body)
    return Function(function.name, builder.region, function.names)

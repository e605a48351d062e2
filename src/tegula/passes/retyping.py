"""Rebuilds a function with other values in place of those whose dtypes no back end knows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from tegula.errors import CompileError
from tegula.ir.builder import Builder
from tegula.ir.copying import Copier
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.types import BufferType, DType, TileType
from tegula.passes.dead_code import remove_dead_code

Parts = Sequence[Value]


class Retyping(ABC):
    """A tile becomes one or more *parts* of its shape. Regions and moves of elements need no rules."""

    advice: str
    """What to do about an operation that has no rule."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.builder = Builder(Region(), simplify=True)
        self._copier = Copier(self.builder, self._rebuilt, {})
        self._parts: dict[Value, Parts] = {}

    @abstractmethod
    def replaces(self, dtype: DType) -> bool: ...

    @abstractmethod
    def part_types(self, type: TileType | BufferType) -> Sequence[TileType | BufferType]:
        """What stands for a type that is replaced. A buffer stays one value."""

    @abstractmethod
    def lowered(self, op: Op, *operands: Parts) -> Parts | None:
        """The parts of the result, or None if there is no rule."""

    def is_needed(self) -> bool:
        dtypes = {result.dtype for op in self._function.body.walk() for result in op.results}
        return any(map(self.replaces, dtypes)) or self._has_replaced(self._function.parameters)

    def run(self) -> Function:
        function = self._function
        self.builder.region.arguments = self._arrivals(function.parameters)
        self._copier.inline(function.body)
        remove_dead_code(rebuilt := Function(function.name, self.builder.region, function.names))
        return rebuilt

    def each_part(self, op: Op, *operands: Parts) -> list[Value]:
        """The operation on each part in turn. An operand with one part serves every part."""
        results = []
        for place, type in enumerate(self.part_types(op.result.type)):
            values = [parts[place % len(parts)] for parts in operands]
            results += self.builder.copy(Op(op.name, values, [type], op.attributes), values)
        return results

    def _has_replaced(self, values: Iterable[Value]) -> bool:
        return any(self.replaces(value.dtype) for value in values)

    def _parts_of(self, value: Value) -> Parts:
        return self._parts.get(value) or [self._copier.values[value]]

    def _arrivals(self, values: Sequence[Value], maker: Op | None = None) -> list[Value]:
        """New values for the arguments of a region, or the results of an operation with regions."""
        for value in values:
            self._parts[value] = (
                [Value(type, maker) for type in self.part_types(value.type)]
                if self.replaces(value.dtype)
                else [Value(value.type, maker, value.bounds)]
            )
            self._copier.values[value] = self._parts[value][0]
        return self._flat(values)

    def _flat(self, values: Sequence[Value]) -> list[Value]:
        return [part for value in values for part in self._parts_of(value)]

    def _rebuilt(self, copier: Copier, op: Op, _: list[Value]) -> Sequence[Value] | None:
        if op.regions or op.name == "no_buffer":
            regions = [self._nested(region) for region in op.regions]
            self.builder.span = op.span
            copy = self.builder.op(op.name, self._flat(op.operands), (), regions, **op.attributes)
            copy.results = self._arrivals(op.results, copy)
            return [copier.values[result] for result in op.results]
        if not self._has_replaced([*op.operands, *op.results]):
            return None
        operands = [self._parts_of(operand) for operand in op.operands]
        parts = (self.each_part if op.definition.moves else self.lowered)(op, *operands)
        if parts is None:
            dtype = next(each.dtype for each in (*op.operands, *op.results) if self.replaces(each.dtype))
            raise CompileError(f"{op.name} cannot take {dtype}; {self.advice}", op.span)
        self._parts.update(zip(op.results, [parts]))
        return parts[:1]

    def _nested(self, region: Region) -> Region:
        with self.builder.inside(Region(self._arrivals(region.arguments))) as copy:
            self._copier.inline(region)
        copy.yields = self._flat(region.yields)
        return copy

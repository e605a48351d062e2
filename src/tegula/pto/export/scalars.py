"""Expressions of the index algebra as `arith` operations."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from tegula.ir.index import Apply, Const, Expr, Sum, Var
from tegula.ir.types import DTYPES, DType, int64
from tegula.pto.arith import arith_name, predicate_name
from tegula.pto.syntax import Extent, Place, PtoBlock, PtoValue
from tegula.pto.types import I1, I64, INDEX, Type, scalar_of


class Scalars:
    """Appends to a block, and computes each scalar once in each scope."""

    def __init__(self) -> None:
        self.block = self.prologue = PtoBlock()
        """What is the same throughout a launch of one block goes in the prologue."""
        self.place: Place = None
        self.known: dict[Expr, PtoValue] = {}
        self.grid_parameters: list[PtoValue] = []
        self._invariants: dict[Expr, PtoValue] = {}

    @contextmanager
    def inside(self, block: PtoBlock) -> Iterator[PtoBlock]:
        outer, size, self.block = self.block, len(self.known), block
        yield block
        self.block = outer
        while len(self.known) > size:
            self.known.popitem()

    def add(self, name: str, operands: list[PtoValue], type: Type, **fields: Any) -> PtoValue:
        return self.block.add(name, self.place, operands, type, **fields)

    def extent(self, expr: Expr) -> Extent:
        return self.value(expr) if expr.constant is None else int(expr.constant)

    def value(self, expr: Expr) -> PtoValue:
        if found := self.known.get(expr) or self._invariants.get(expr):
            return found
        if isinstance(expr, Const | Var):
            with self.inside(self.prologue):
                found = self._invariants[expr] = (
                    self._constant(expr) if isinstance(expr, Const) else self._grid(expr.name)
                )
            return found
        found = self.known[expr] = self._sum(expr) if isinstance(expr, Sum) else self._apply(expr)  # type: ignore[arg-type]
        return found

    def _constant(self, expr: Const) -> PtoValue:
        # MLIR's constants are signless.
        signless = Const(expr.constant, DTYPES[expr.dtype.name.removeprefix("u")])
        return self.block.constant(signless.constant, scalar_of(signless.dtype))

    def _grid(self, name: str) -> PtoValue:
        """PTO counts blocks along one axis, so the extents of a grid of more are passed as parameters."""
        query, axis = name[:-2], int(name[-1])
        if query == "block_num" and axis < len(self.grid_parameters):
            return self.grid_parameters[axis]
        number = self.add("arith.index_cast", [self.add(f"pto.get_{query}", [], I64)], INDEX)
        for extent in self.grid_parameters[:axis]:
            number = self._step("div", number, extent)
        for extent in self.grid_parameters[axis:][:1]:
            number = self._step("fmod", number, extent)
        number.name = name
        return number

    def _step(self, step: str, *operands: PtoValue) -> PtoValue:
        type = operands[0].type
        return self.add(arith_name(step, type.dtype.kind) or "", list(operands), type)

    def _sum(self, expr: Sum) -> PtoValue:
        total = None
        for product, coefficient in sorted(expr.terms.items(), key=lambda term: term[1] < 0):
            subtracts = total is not None and coefficient < 0
            scale = -coefficient if subtracts else coefficient
            factors = [*product, Const(scale)] if scale != 1 or not product else product
            term = reduce(lambda a, b: self._step("mul", a, b), map(self.value, factors))
            total = self._step("sub" if subtracts else "add", total, term) if total else term
        assert total
        return total

    def _apply(self, expr: Apply) -> PtoValue:
        name, first = expr.name, expr.args[0]
        values = [self.value(arg) for arg in expr.args]
        if name == "nonnegative":
            name, values = "less_equal", [self.value(Const(0)), *values]
        elif name == "bitwise_not":
            name, values = "bitwise_xor", [*values, self.value(Const(-1, first.dtype))]
        elif name == "negative" and not first.dtype.is_float:
            name, values = "sub", [self.value(Const(0, first.dtype)), *values]
        elif name == "remainder":
            name, values = (
                "sub",
                [values[0], self._step("mul", self._step("floor_divide", *values), values[1])],
            )
        elif name == "floor_divide" and first.bounds[0] >= 0 and expr.args[1].bounds[0] > 0:
            name = "div"
        if name == "every":
            return reduce(lambda a, b: self._step("bitwise_and", a, b), values)
        if name == "where":
            return self.add("arith.select", values, values[1].type)
        if name == "convert":
            return self._convert(values[0], expr.dtype)
        if predicate := predicate_name(name):
            return self.add("arith.cmpi", values, I1, literal=predicate)
        return self._step(name, *values)

    def _convert(self, value: PtoValue, dtype: DType) -> PtoValue:
        source, type = value.type.dtype, scalar_of(dtype)
        if source.is_bool:
            return self.add("arith.select", [value, *(self.value(Const(n, dtype)) for n in (1, 0))], type)
        widens = dtype.bits > source.bits
        if not dtype.is_float:
            name = "index_cast" if int64 in (source, dtype) else "extsi" if widens else "trunci"
        elif source.is_float:
            name = "extf" if widens else "truncf"
        else:
            name, value = "sitofp", self.add("arith.index_cast", [value], I64) if source is int64 else value
        return self.add(f"arith.{name}", [value], type)

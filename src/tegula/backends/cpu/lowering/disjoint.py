"""Proves that two stores to one array never meet, from their coordinates.

No launch writes an array that overlaps itself, so elements whose indices differ along any axis are distinct,
whatever the strides are.
"""

from __future__ import annotations

import math
from collections import defaultdict
from functools import cached_property

from tegula.backends.cpu.loops import extent
from tegula.backends.cpu.lowering.indices import element, index_of, row_major, unravel, variables
from tegula.ir.index import Const, Expr, Var, apply, slope, substitute
from tegula.ir.nodes import Function, Op, Value
from tegula.ir.types import int64

_ARITHMETIC = "add", "sub", "mul", "negative"
_POLYNOMIAL = *_ARITHMETIC, "reshape", "broadcast"
_MAX_DEPTH = 32


class StorePlaces:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._polynomials: dict[Value, Expr | None] = {}

    def steps(self, store: Op) -> list[Expr | None] | None:
        """How far the offsets move along each axis, if they are a polynomial."""
        offsets = self._polynomial(store["offsets"])
        return [slope(offsets, axis) for axis in variables(index_of(store.joint_shape))] if offsets else None

    def are_disjoint(self, first: Op, second: Op) -> bool:
        """For stores of one shape to one parameter."""
        axes = variables(index_of(first.joint_shape))
        for a, b in zip(self._coordinates(first), self._coordinates(second)):
            steps = [step.constant if (step := slope(a, axis)) else None for axis in axes]
            if (gap := (b - a).constant) and None not in steps:
                sizes = [abs(int(step or 0)) for step in steps]
                span = sum(size * (extent(axis) - 1) for size, axis in zip(sizes, axes))
                if abs(gap) + span <= int64.limits[1] and (abs(gap) > span or gap % math.gcd(*sizes)):
                    return True
        return False

    def _coordinates(self, store: Op) -> list[Expr]:
        """The index along each axis whose stride is a parameter, and then the rest of the offset."""
        if not (offsets := self._polynomial(store["offsets"])):
            return []
        names = dict(zip(self._function.parameters, self._function.names))
        given = [p for p in names if names[p] == names[store["buffer"]] and not p.is_buffer]
        # Only strides may be negative.
        strides = [each for each in given if each.bounds[0] < 0]
        if not all(map(self._only_addresses, strides)):
            return [offsets]
        symbols = [symbol for each in strides if isinstance(symbol := self._polynomial(each), Var)]
        rest = substitute(offsets, dict.fromkeys(symbols, Const(0)))
        indices = [slope(offsets, symbol) for symbol in symbols]
        return [*filter(None, indices), rest] if all(indices) else []

    def _only_addresses(self, value: Value) -> bool:
        """A stride that a kernel puts into an index or a descriptor is also tested, and so fails this."""
        pending, seen = [value], {value}
        while pending:
            for op in self._users[current := pending.pop()]:
                if op.name in _POLYNOMIAL:
                    pending += {op.result} - seen
                    seen.add(op.result)
                elif op.name not in ("load", "store") or current in op.operands[2:]:
                    return False
        return self._yielded.isdisjoint(seen)

    @cached_property
    def _users(self) -> dict[Value, list[Op]]:
        users = defaultdict(list)
        for op in self._function.body.walk():
            for operand in op.operands:
                users[operand].append(op)
        return users

    @cached_property
    def _yielded(self) -> set[Value]:
        return {value for op in self._function.body.walk() for each in op.regions for value in each.yields}

    def _polynomial(self, value: Value, depth: int = _MAX_DEPTH) -> Expr | None:
        """A value in terms of its index, and of a variable for each scalar that is no sum or product."""
        if value not in self._polynomials:
            self._polynomials[value] = self._expanded(value, depth) if depth else None
        return self._polynomials[value]

    def _expanded(self, value: Value, depth: int) -> Expr | None:
        if value.constant is not None:
            return Const(value.constant)
        if value.made_by("iota"):
            return index_of(value.shape)[0]
        if not (op := value.made_by(*_POLYNOMIAL)):
            return Var(f"scalar{len(self._polynomials)}") if math.prod(value.shape) == 1 else None
        operands = [found for each in op.operands if (found := self._polynomial(each, depth - 1))]
        if len(operands) < len(op.operands):
            return None
        if op.name == "reshape":
            position = row_major(index_of(value.shape), value.shape)
            return element(operands[0], op["a"].shape, unravel(position, op["a"].shape))
        return apply(op.name, *operands) if op.name in _ARITHMETIC else operands[0]

"""Faults that are known before a kernel starts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tegula.backends.triton.abi import Grid, launch_checks
from tegula.ir import reports, semantics
from tegula.ir.nodes import Function, Op, Value


class LaunchChecks:
    """`run` takes microseconds for each operation. Its outcome depends only on the grid and on `places`."""

    def __init__(self, function: Function) -> None:
        checks = set(launch_checks(function))
        needed: set[Value] = set()
        self._ops: list[Op] = []
        for op in reversed(function.body.ops):
            if op in checks or needed.intersection(op.results):
                needed.update(op.operands)
                self._ops.append(op)
        self._ops.reverse()
        self._parameters = {place: each for place, each in enumerate(function.parameters) if each in needed}
        self.places = list(self._parameters)

    def __bool__(self) -> bool:
        return bool(self._ops)

    def run(self, grid: Grid, values: Sequence[Any]) -> None:
        """Raises the first fault. `values` has an entry for each IR parameter."""
        known = {
            each: semantics.as_array(values[place], each.dtype) for place, each in self._parameters.items()
        }
        for op in self._ops:
            operands = [known[operand] for operand in op.operands]
            if op.name == "check":
                if not operands[0]:
                    raise reports.fault(op, (0, 0, 0), operands[1:])
            elif op.definition.elementwise:
                known[op.result] = semantics.evaluate(op.name, operands, op.result.dtype, **op.attributes)
            else:
                number = op.attributes["value"] if op.name == "constant" else grid[op.attributes["axis"]]
                known[op.result] = semantics.as_array(number, op.result.dtype)

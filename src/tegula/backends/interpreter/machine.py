"""Walks a function once for each block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tegula.backends.interpreter.memory import Memory
from tegula.backends.interpreter.rules import RULES
from tegula.ir import reports, semantics
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.types import BufferType

Point = tuple[int, int, int]


def run(function: Function, grid: Point, arguments: Sequence[Any]) -> None:
    """Runs every block. `arguments` holds a NumPy array for each buffer and a number for each scalar."""
    inputs = [
        Memory(argument, parameter.type.step)
        if isinstance(parameter.type, BufferType)
        else semantics.as_array(argument, parameter.dtype)
        for parameter, argument in zip(function.parameters, arguments)
    ]
    with np.errstate(all="ignore"):
        for z in range(grid[2]):
            for y in range(grid[1]):
                for x in range(grid[0]):
                    _Block(grid, (x, y, z)).region(function.body, inputs)


class _Block:
    def __init__(self, grid: Point, position: Point) -> None:
        self.grid = grid
        self.position = position
        self.values: dict[Value, Any] = {}

    def region(self, region: Region, arguments: Sequence[Any]) -> list[Any]:
        values = self.values
        values.update(zip(region.arguments, arguments))
        for op in region.ops:
            values.update(zip(op.results, self._op(op, [values[operand] for operand in op.operands])))
        return [values[value] for value in region.yields]

    def _op(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        if op.definition.elementwise:
            return [semantics.evaluate(op.name, operands, op.result.dtype, **op.attributes)]
        if op.name in RULES:
            return [np.asarray(RULES[op.name](op, *operands))]
        return getattr(self, f"run_{op.name}")(op, *operands) or ()

    def run_block_idx(self, op: Op) -> Sequence[Any]:
        return [np.array(self.position[op.attributes["axis"]], np.int64)]

    def run_block_num(self, op: Op) -> Sequence[Any]:
        return [np.array(self.grid[op.attributes["axis"]], np.int64)]

    def run_local_buffer(self, op: Op) -> Sequence[Any]:
        words = np.zeros(op.attributes["size"] // 8 + 1, np.uint64)
        return [Memory(words.view(view.dtype.numpy), 1) for view in op.results]

    def run_if(self, op: Op, condition: Any) -> Sequence[Any]:
        return self.region(op.regions[0 if condition else 1], ())

    def run_loop(self, op: Op, count: Any, proceed: Any, *initial: Any) -> Sequence[Any]:
        carried = list(initial)
        for iteration in range(int(count)):
            if not proceed:
                break
            proceed, *carried = self.region(op.regions[0], [np.array(iteration, np.int64), *carried])
        return carried

    def run_check(self, op: Op, *operands: Any) -> None:
        if not operands[0].all():
            condition, *shown = np.broadcast_arrays(*operands)
            first = int(np.argmin(condition))
            raise reports.fault(op, self.position, [values.flat[first] for values in shown])

    run_assume = run_check

    def run_prefetch(self, op: Op, *operands: Any) -> None:
        """There is no cache to fill."""

    def run_print(self, op: Op, *values: Any) -> None:
        print(reports.render(op, values))

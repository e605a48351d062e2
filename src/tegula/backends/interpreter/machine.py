"""Walks a function for one block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tegula.backends.interpreter.memory import local_memory
from tegula.backends.interpreter.observer import Observer, Point
from tegula.backends.interpreter.rules import RULES
from tegula.ir import reports, semantics
from tegula.ir.nodes import Function, Op, Region, Value


class RunningBlock:
    def __init__(self, grid: Point, position: Point, observers: Sequence[Observer]) -> None:
        self._grid = grid
        self._position = position
        self._observers = observers
        self._values: dict[Value, Any] = {}

    def run(self, function: Function, inputs: Sequence[Any]) -> None:
        for observer in self._observers:
            observer.start(self._position)
        self._values.update(zip(function.parameters, inputs))
        self._region(function.body)

    def _region(self, region: Region) -> None:
        values = self._values
        for op in region.ops:
            if op.regions:
                (self._if if op.name == "if" else self._loop)(op)
                continue
            operands = [values[operand] for operand in op.operands]
            results = self._op(op, operands)
            values.update(zip(op.results, results))
            for observer in self._observers:
                observer.follow(op, operands, results)

    def _carry(self, sources: Sequence[Value], destinations: Sequence[Value]) -> None:
        self._values.update(zip(destinations, [self._values[source] for source in sources]))
        for observer in self._observers:
            observer.carry(sources, destinations)

    def _decide(self, op: Op, value: Value) -> int:
        for observer in self._observers:
            observer.decide(op, value)
        return int(self._values[value])

    def _if(self, op: Op) -> None:
        region = op.regions[0 if self._decide(op, op["condition"]) else 1]
        self._region(region)
        self._carry(region.yields, op.results)

    def _loop(self, op: Op) -> None:
        body, (count, proceed, *carried) = op.regions[0], op.operands
        for iteration in range(self._decide(op, count)):
            if not self._decide(op, proceed):
                break
            self._carry(carried, body.arguments[1:])
            self._values[body.arguments[0]] = np.array(iteration, np.int64)
            self._region(body)
            proceed, *carried = body.yields
        self._carry(carried, op.results)

    def _op(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        if op.definition.elementwise:
            return [semantics.evaluate(op.name, operands, op.result.dtype, **op.attributes)]
        if op.name in RULES:
            return [np.asarray(RULES[op.name](op, *operands))]
        return getattr(self, f"run_{op.name}")(op, *operands) or ()

    def run_block_idx(self, op: Op) -> Sequence[Any]:
        return [np.array(self._position[op.attributes["axis"]], np.int64)]

    def run_block_num(self, op: Op) -> Sequence[Any]:
        return [np.array(self._grid[op.attributes["axis"]], np.int64)]

    def run_local_buffer(self, op: Op) -> Sequence[Any]:
        return local_memory(op)

    def run_check(self, op: Op, *operands: Any) -> None:
        if not operands[0].all():
            condition, *shown = np.broadcast_arrays(*operands)
            first = int(np.argmin(condition))
            raise reports.fault(op, self._position, [values.flat[first] for values in shown])

    run_assume = run_check

    def run_prefetch(self, op: Op, *operands: Any) -> None:
        """There is no cache to fill."""

    def run_print(self, op: Op, *values: Any) -> None:
        print(reports.render(op, values))

    def run_breakpoint(self, op: Op, *values: Any) -> None:
        op.attributes["pause"](values)

"""Removes operations, results and carried values that no effect depends on."""

from __future__ import annotations

from collections import defaultdict
from itertools import compress

from tegula.ir.nodes import Function, Op, Region, Value, reached, region_flows
from tegula.ir.ops import Effect


def remove_dead_code(function: Function) -> None:
    needs: dict[Op | Value, list[Op | Value]] = defaultdict(list)
    effects: list[Op | Value] = []

    def link(region: Region, parent: Op | None) -> None:
        for op in region.ops:
            needs[op] += _own_inputs(op)
            if parent:
                needs[op].append(parent)
            if op.definition.effect in (Effect.WRITE, Effect.REPORT, Effect.HINT):
                effects.append(op)
            for result in op.results:
                needs[result].append(op)
            for source, destination in region_flows(op):
                needs[destination].append(source)
            for inner in op.regions:
                link(inner, op)

    link(function.body, None)
    _sweep(function.body, reached(effects, needs))


def _own_inputs(op: Op) -> list[Value]:
    """What the operation needs whichever of its results are used."""
    if op.name == "loop":
        return [*op.named("count", "proceed"), op.regions[0].yields[0]]
    return op.operands if op.name == "if" else list(op.inputs())


def _sweep(region: Region, live: set[Op | Value]) -> None:
    region.ops = [op for op in region.ops if op in live]
    for op in region.ops:
        for inner in op.regions:
            _sweep(inner, live)
        if op.definition.effect is not Effect.NESTED:
            continue
        keep = [result in live for result in op.results]
        if op.name == "loop":
            body = op.regions[0]
            keep = [kept or argument in live for kept, argument in zip(keep, body.arguments[1:])]
            op.operands[2:] = compress(op.operands[2:], keep)
            body.arguments[1:] = compress(body.arguments[1:], keep)
        op.results = list(compress(op.results, keep))
        for inner in op.regions:
            first = int(op.name == "loop")
            inner.yields[first:] = compress(inner.yields[first:], keep)

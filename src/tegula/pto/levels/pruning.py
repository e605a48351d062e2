"""Removes the operations and carried values of a level 1 function that nothing depends on."""

from __future__ import annotations

from collections import defaultdict

from tegula.ir.nodes import reached
from tegula.ir.ops import OPS, Effect
from tegula.pto.spelling import SPELLINGS
from tegula.pto.syntax import PtoBlock, PtoFunction, PtoOp, PtoValue, channels, lanes

# Making a view checks it, and a layout checks its argument.
_EFFECTS = {"pto.tstore", "pto.make_tensor_view", "tegula.write", "tegula.layout"} | {
    name
    for name, each in SPELLINGS.items()
    if OPS[each.op].effect in (Effect.WRITE, Effect.REPORT, Effect.HINT)
}


def prune(function: PtoFunction) -> None:
    needs: dict[PtoOp | PtoValue, list[PtoOp | PtoValue]] = defaultdict(list)
    effects: list[PtoOp | PtoValue] = list(function.body.yields)
    for op in function.body.walk():
        needs[op] += _own_inputs(op)
        for result in op.results:
            needs[result].append(op)
        for inner in (inner for region in op.regions for inner in region.ops):
            needs[inner].append(op)
        for sources, ends in lanes(op):
            for end in ends:
                needs[end] += (*sources, *ends)
        if op.name in _EFFECTS:
            effects.append(op)
    _sweep(function.body, reached(effects, needs))


def _own_inputs(op: PtoOp) -> list[PtoValue]:
    """For an operation with regions, only what steers it."""
    if not op.regions:
        return op.inputs()
    if op.name == "scf.if":
        return op.operands
    if not channels(op):
        return [*op.operands, *op.regions[0].yields]
    return [value for channel in channels(op) for items, start in channel.sources for value in items[:start]]


def _sweep(block: PtoBlock, live: set[PtoOp | PtoValue]) -> None:
    block.ops = [op for op in block.ops if op in live]
    for op in block.ops:
        for channel in channels(op):
            channel.keep([value in live for value in channel.ends[0].values])
        for region in op.regions:
            _sweep(region, live)

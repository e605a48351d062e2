"""Copies a function with its calls and sections inlined, and its sync operations dropped."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tegula.pto.arith import SECTIONS, SYNCS
from tegula.pto.syntax import PtoBlock, PtoFunction, PtoOp, PtoValue


def inline_calls(function: PtoFunction, functions: Mapping[str, PtoFunction]) -> PtoFunction:
    copies: dict[PtoValue, PtoValue] = {}

    def inline(block: PtoBlock, arguments: list[PtoValue], ops: list[PtoOp]) -> list[PtoValue]:
        copies.update(zip(block.arguments, arguments))
        for op in block.ops:
            if op.name == "func.call":
                results = inline(functions[op.literal].body, [copies[value] for value in op.operands], ops)
                copies.update(zip(op.results, results))
            elif op.name in SECTIONS:
                inline(op.regions[0], [], ops)
            elif op.name not in SYNCS:
                copy = op.copy(copies.__getitem__)
                copy.regions = [copied(region) for region in op.regions]
                copies.update(zip(op.results, copy.results))
                ops.append(copy)
        return [copies[value] for value in block.yields]

    def copied(block: PtoBlock) -> PtoBlock:
        copy = PtoBlock([PtoValue(argument.type, argument.name) for argument in block.arguments])
        copy.yields = inline(block, copy.arguments, copy.ops)
        return copy

    return replace(function, body=copied(function.body))

"""Moves checks that depend on the arguments alone to the front, so that they fail before any write."""

from __future__ import annotations

from tegula.ir.nodes import Function
from tegula.ir.ops import Effect


def hoist_argument_checks(function: Function) -> None:
    uniform = set(function.parameters)
    front, rest = [], []
    for op in function.body.ops:
        movable = op.name == "check" or (op.definition.effect is Effect.NONE and op.name != "block_idx")
        if movable and uniform.issuperset(op.operands) and not any(result.shape for result in op.results):
            uniform.update(op.results)
            front.append(op)
        else:
            rest.append(op)
    function.body.ops = front + rest

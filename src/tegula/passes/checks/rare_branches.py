"""Has each branch that only looks for a fault compute its own tiles.

Otherwise a tile that it shares with the usual path would count as used twice, and be kept in memory.
"""

from __future__ import annotations

from tegula.ir.nodes import Op, Region, Value
from tegula.ir.ops import Effect

_MAX_COPIES = 40
_CHEAP = ("broadcast", "reshape", "transpose", "slice")


def isolate_rare_branches(region: Region) -> None:
    for op in region.ops:
        if op.name == "if" and not op.results and _only_checks(op):
            for branch in op.regions:
                _isolate(branch)
        else:
            for inner in op.regions:
                isolate_rare_branches(inner)


def _only_checks(op: Op) -> bool:
    return all(each.name in ("if", "check") or each.definition.effect is Effect.NONE for each in op.walk())


def _isolate(branch: Region) -> None:
    own, ops = set(branch.walk()), list[Op]()
    copies: dict[Value, Value] = {}

    def copied(value: Value) -> Value:
        op = value.op
        is_lazy = op and (op.definition.elementwise or op.name in _CHEAP)
        if (
            op
            and is_lazy
            and value.shape
            and op not in own
            and value not in copies
            and len(copies) < _MAX_COPIES
        ):
            copy = Op(op.name, op.operands, [value.type], op.attributes, span=op.span)
            copies[value], copy.result.bounds = copy.result, value.bounds
            copy.operands = list(map(copied, op.operands))
            ops.append(copy)
        return copies.get(value, value)

    for op in branch.walk():
        op.operands = list(map(copied, op.operands))
    branch.ops[:0] = ops

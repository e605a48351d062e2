"""Finds the accesses that only a ragged end keeps from being 16 bytes wide.

Triton widens an access only if its mask cannot change within 16 bytes. Where that is unknown, tiles that do
not reach the end get a branch of their own. A wrong guess here costs speed, and nothing else.
"""

from __future__ import annotations

from tegula.backends.triton.abi import ALIGNMENT, Facts
from tegula.ir.nodes import Function, Op, Value, conjuncts

_KEEPING_MULTIPLES = ("add", "sub", "negative", "minimum", "maximum", "broadcast", "reshape")


def _aligned_values(function: Function, facts: Facts) -> set[Value]:
    """The multiples of ALIGNMENT, and the tiles whose rows count up from one."""
    aligned = {function.parameters[place] for place in facts.aligned}
    for op in function.body.walk():
        known = [operand in aligned for operand in op.operands]
        if (
            (op.name == "constant" and op.attributes["value"] % ALIGNMENT == 0)
            or (op.name == "iota" and len(op.result.shape) == 1)
            or (op.name == "mul" and any(known))
            or (op.name == "where" and all(known[1:]))
            or (op.name in _KEEPING_MULTIPLES and all(known))
        ):
            aligned.add(op.result)
    return aligned


def ragged_ends(function: Function, facts: Facts) -> dict[Op, list[Op]]:
    """For each such load or store, the intervals in its mask that are to blame."""
    aligned = _aligned_values(function, facts)
    found: dict[Op, list[Op]] = {}
    # A load under a branch is not pipelined.
    loops = (op for op in function.body.walk() if op.name == "loop")
    pipelined = {op for loop in loops if any(op.name == "matmul" for op in loop.walk()) for op in loop.walk()}
    for op in function.body.walk():
        is_plain = op.name == "load" or (op.name == "store" and op.attributes["unique"])
        if is_plain and op not in pipelined and aligned.issuperset(op.named("buffer", "offsets")):
            intervals = [each.op for each in conjuncts(op["mask"]) if each.op and each.op.name == "interval"]
            ragged = [
                each
                for each in intervals
                if len(each.result.shape) == 1
                and each.result.shape[0] % ALIGNMENT == 0
                and not aligned.issuperset(each.operands)
            ]
            found |= {op: ragged} if ragged else {}
    return found

"""How many of the low bits of what is read from a memory can change a program's results."""

from __future__ import annotations

from collections.abc import Iterable

from tegula.backends.cpu.loops import Memory, Read, Statement, inputs_of
from tegula.ir.index import Apply, Expr, Sum

MODULAR = {"add", "sub", "mul", "negative", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"}
"""The operations whose low bits depend only on those of their operands."""
_ALL = 64


def wanted_bits(statements: Iterable[Statement]) -> dict[Memory, int]:
    pending = [(expr, _ALL) for statement in statements for expr in inputs_of(statement)]
    seen: dict[Expr, int] = {}
    wanted: dict[Memory, int] = {}
    while pending:
        node, bits = pending.pop()
        bits = min(bits, node.dtype.bits) if node.dtype.is_integer else _ALL
        if not node.memories or seen.get(node, 0) >= bits:
            continue
        seen[node] = bits
        if isinstance(node, Read):
            wanted[node.memory] = max(bits, wanted.get(node.memory, 0))
        is_modular = isinstance(node, Sum) or (
            isinstance(node, Apply) and (node.name in MODULAR or node.name in ("convert", "where"))
        )
        pending += [(arg, bits if is_modular else _ALL) for arg in node.args]
    return wanted

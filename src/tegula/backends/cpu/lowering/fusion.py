"""Joins neighbouring nests over one box that share work, so that one pass does both."""

from __future__ import annotations

from collections.abc import Iterable

from tegula.backends.cpu.loops import For, If, Let, Memory, Nest, Read, Statement, read_by, reads, written_by
from tegula.backends.cpu.lowering.costs import vector_axis
from tegula.backends.cpu.lowering.tiles import MAX_DEPTH
from tegula.backends.cpu.target import Target
from tegula.ir.index import Expr, substitute

_MAX_EFFECTS = 4
_MAX_DISTANCE = 64


def fuse_nests(statements: list[Statement], target: Target) -> list[Statement]:
    result: list[Statement] = []
    for statement in statements:
        if isinstance(statement, If):
            statement.then, statement.otherwise = (
                fuse_nests(b, target) for b in (statement.then, statement.otherwise)
            )
        elif isinstance(statement, For):
            statement.body = fuse_nests(statement.body, target)
        elif isinstance(statement, Nest) and statement.axes and not statement.ordered:
            statement = _absorb_earlier(result, statement, target)
        result.append(statement)
    return result


def _absorb_earlier(before: list[Statement], nest: Nest, target: Target) -> Nest:
    """Moves an earlier nest down into this one, past statements that have nothing to do with it."""
    read: set[Memory] = set()
    written: set[Memory] = set()
    for place in reversed(range(max(0, len(before) - _MAX_DISTANCE), len(before))):
        earlier = before[place]
        if not isinstance(earlier, Let | Nest):
            break
        if isinstance(earlier, Nest):
            free = not _overlap(written_by(earlier), read | written) and not _overlap(
                read_by(earlier), written
            )
            if free and (fused := _fused(earlier, nest, target)):
                del before[place]
                return fused
            written |= written_by(earlier)
        read |= read_by(earlier)
    return nest


def _overlap(some: Iterable[Memory], others: set[Memory]) -> bool:
    return any(memory.overlaps(other) for memory in some for other in others)


def _fused(first: Nest, second: Nest, target: Target) -> Nest | None:
    if first.axes != second.axes or first.ordered or len(first.effects) + len(second.effects) > _MAX_EFFECTS:
        return None
    if _overlap(written_by(first), written_by(second)):
        return None
    forwarded: dict[Expr, Expr] = {
        Read(effect.memory, effect.offset): effect.value
        for effect in first.effects
        if effect.kind == "write" and effect.memory.count
    }
    first_reads, second_reads = set(reads(first.inputs)), set(reads(second.inputs))
    if second_reads.isdisjoint(first_reads | forwarded.keys()):
        return None
    if _overlap({read.memory for read in second_reads if read not in forwarded}, written_by(first)):
        return None
    for effect in second.effects:
        overwritten = (read for read in first_reads if read.memory.overlaps(effect.memory))
        if not all(
            effect.kind == "write" and (r.memory, r.offset) == (effect.memory, effect.offset)
            for r in overwritten
        ):
            return None
    memo: dict[Expr, Expr] = {}
    fused = Nest(first.axes, first.effects + second.mapped(lambda e: substitute(e, forwarded, memo)).effects)
    shallow = all(expr.depth <= MAX_DEPTH for expr in fused.inputs)
    return fused if shallow and vector_axis(first, target) is vector_axis(second, target) else None

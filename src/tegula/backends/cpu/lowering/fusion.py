"""Joins neighbouring nests over one box that share work, so that one pass does both."""

from __future__ import annotations

from collections.abc import Iterable

from tegula.backends.cpu.loops import (
    Let,
    Memory,
    Nest,
    Program,
    Read,
    Statement,
    all_bodies,
    inputs_of,
    is_check,
    read_by,
    reads,
    written_by,
)
from tegula.backends.cpu.lowering.tiles import MAX_DEPTH
from tegula.backends.cpu.lowering.vector_axes import vector_axis
from tegula.backends.cpu.target import Target
from tegula.ir.index import Expr, substitute

_MAX_EFFECTS = 4
_MAX_DISTANCE = 64
_MAX_TRIES = 3


def fuse_nests(program: Program, target: Target) -> None:
    for body in all_bodies(program.body):
        done: list[Statement] = []
        for statement in body:
            if not (
                isinstance(statement, Nest) and statement.axes and _join_earlier(done, statement, target)
            ):
                done.append(statement)
        body[:] = done


def _join_earlier(done: list[Statement], nest: Nest, target: Target) -> bool:
    """Moves an earlier nest down into this one. What needs the earlier nest moves down after it."""
    between: list[Statement] = []
    tries = 0
    for earlier in reversed(done[-_MAX_DISTANCE:]):
        if tries == _MAX_TRIES or not (isinstance(earlier, Let | Nest) or is_check(earlier)):
            break
        if isinstance(earlier, Nest) and (fused := _fused(earlier, nest, target)):
            before: list[Statement] = []
            after: list[Statement] = []
            for statement in reversed(between):
                follows = any(_must_follow(statement, other) for other in (earlier, *after))
                (after if follows else before).append(statement)
            if not any(_must_follow(nest, other) for other in after):
                done[-len(between) - 1 :] = [*before, fused, *after]
                return True
            tries += 1
        between.append(earlier)
    return False


def _must_follow(later: Statement, earlier: Statement) -> bool:
    """Nothing rises above a check, and only work on scratch sinks below one."""
    inputs = [expr for body in all_bodies([later]) for each in body for expr in inputs_of(each)]
    if isinstance(earlier, Let) and any(earlier.variable in expr.variables for expr in inputs):
        return True
    changes, changed = written_by(later), written_by(earlier)
    if is_check(earlier) or (is_check(later) and any(memory.origins for memory in changed)):
        return True
    if _orders(earlier, later) or _orders(later, earlier):
        return True
    needed = {memory for expr in inputs for memory in expr.memories}
    return _overlap(changed, needed | changes) or _overlap(changes, read_by(earlier))


def _orders(atomic: Statement, other: Statement) -> bool:
    is_ordering = isinstance(atomic, Nest) and atomic.effects[0].order != "relaxed"
    return is_ordering and any(memory.origins for memory in read_by(other) | written_by(other))


def _overlap(some: Iterable[Memory], others: set[Memory]) -> bool:
    return any(memory.overlaps(other) for memory in some for other in others)


def _fused(first: Nest, second: Nest, target: Target) -> Nest | None:
    if (
        first.axes != second.axes
        or first.ordered
        or second.ordered
        or len(first.effects) + len(second.effects) > _MAX_EFFECTS
    ):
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

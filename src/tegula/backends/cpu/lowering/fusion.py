"""Joins neighbouring nests over one box that share work, so that one pass does both."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from tegula.backends.cpu.costs import arithmetic, computed
from tegula.backends.cpu.loops import (
    Let,
    Memory,
    Nest,
    Program,
    Read,
    Statement,
    all_bodies,
    extent,
    inputs_of,
    is_check,
    read_by,
    reads,
    used_by,
    written_by,
)
from tegula.backends.cpu.lowering.plans import vector_axes
from tegula.backends.cpu.lowering.tiles import MAX_DEPTH
from tegula.backends.cpu.ranges import rewritten
from tegula.backends.cpu.target import Target
from tegula.ir.index import Expr, Var

_MAX_EFFECTS = 4
_MAX_DISTANCE = 64
_MAX_TRIES = 3
_LEAST_SHARED_WORK = 8


def fuse_nests(program: Program, target: Target) -> None:
    readers = Counter(m for body in all_bodies(program.body) for each in body for m in read_by(each))
    fuse = partial(_fused, readers=readers, target=target)
    for body in all_bodies(program.body):
        done: list[Statement] = []
        for statement in body:
            done.append(statement)
            while _join_last(done, fuse):
                pass
        body[:] = done


def _join_last(done: list[Statement], fuse: Callable[[Nest, Nest], Nest | None]) -> bool:
    """Moves an earlier nest down into the last statement. What needs the earlier nest moves down after it."""
    if not (isinstance(nest := done[-1], Nest) and nest.axes):
        return False
    between: list[Statement] = []
    tries = 0
    for earlier in reversed(done[-_MAX_DISTANCE:-1]):
        if tries == _MAX_TRIES or not (isinstance(earlier, Let | Nest) or is_check(earlier)):
            break
        if isinstance(earlier, Nest) and _can_fuse(earlier, nest):
            before: list[Statement] = []
            after: list[Statement] = []
            for statement in reversed(between):
                follows = any(_must_follow(statement, other) for other in (earlier, *after))
                (after if follows else before).append(statement)
            if not any(_must_follow(nest, other) for other in after) and (fused := fuse(earlier, nest)):
                done[-len(between) - 2 :] = [*before, fused, *after]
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
    return is_ordering and any(memory.origins for memory in used_by(other))


def _overlap(some: Iterable[Memory], others: set[Memory]) -> bool:
    return any(memory.overlaps(other) for memory in some for other in others)


def _renamed(nest: Nest, axes: tuple[Var, ...]) -> Nest:
    return nest if nest.axes == axes else replace(rewritten(nest, dict(zip(nest.axes, axes))), axes=axes)


def _forwarded(nest: Nest) -> dict[Expr, Expr]:
    writes = (effect for effect in nest.effects if effect.kind == "write" and effect.memory.count)
    return {Read(effect.memory, effect.offset): effect.value for effect in writes}


def _can_fuse(first: Nest, second: Nest) -> bool:
    """Whether they share work, and each index of the second needs only the same index of the first."""
    if [*map(extent, first.axes)] != [*map(extent, second.axes)] or first.is_scalar or second.is_scalar:
        return False
    if first.ordered or second.ordered or _overlap(written_by(first), written_by(second)):
        return False
    shared = set(computed(e.value for e in first.effects)).intersection(
        computed(e.value for e in second.effects)
    )
    shares_work = arithmetic(node for node in shared if node.variables) >= _LEAST_SHARED_WORK
    if not shares_work and read_by(second).isdisjoint(used_by(first)):
        return False
    first = _renamed(first, second.axes)
    first_reads, second_reads, forwarded = (
        set(reads(first.inputs)),
        set(reads(second.inputs)),
        _forwarded(first),
    )
    if not shares_work and second_reads.isdisjoint(first_reads | forwarded.keys()):
        return False
    if _overlap({read.memory for read in second_reads if read not in forwarded}, written_by(first)):
        return False
    return all(
        effect.kind == "write" and (read.memory, read.offset) == (effect.memory, effect.offset)
        for effect in second.effects
        for read in first_reads
        if read.memory.overlaps(effect.memory)
    )


def _fused(first: Nest, second: Nest, readers: Counter[Memory], target: Target) -> Nest | None:
    """The joint nest, unless it would be worse than the two. `readers` counts the statements that read."""
    first = _renamed(first, second.axes)
    private = {memory for memory in read_by(second) if memory.count and readers[memory] == 1}
    kept = [effect for effect in first.effects if effect.memory not in private]
    if len(kept) + len(second.effects) > max(_MAX_EFFECTS, len(second.effects)):
        return None
    fused = Nest(first.axes, kept + rewritten(second, _forwarded(first)).effects)
    if any(expr.depth > MAX_DEPTH for expr in fused.inputs):
        return None
    if vector_axes(first, target) != vector_axes(second, target):
        return None
    readers.update(read_by(fused))
    readers.subtract([*read_by(first), *read_by(second)])
    return fused

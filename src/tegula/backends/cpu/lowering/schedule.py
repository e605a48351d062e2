"""Gives each nest its vector axis, and makes its reads dense along it: by splitting, merging or copying."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from tegula.backends.cpu.costs import Pattern, arithmetic, pattern
from tegula.backends.cpu.loops import Nest, Program, Read, Update, all_bodies, extent, reads
from tegula.backends.cpu.lowering.borders import without_borders
from tegula.backends.cpu.lowering.indices import row_major
from tegula.backends.cpu.lowering.plans import Motion, vector_axes
from tegula.backends.cpu.lowering.short_axes import merged
from tegula.backends.cpu.lowering.streaming import can_stream
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.ranges import rewritten, shared_conditions
from tegula.backends.cpu.target import LINE_BYTES
from tegula.ir.index import Expr, Var, every

# A transposing nest repeats its value once for each row of a block.
_MAX_TRANSPOSED_WORK = 4


def schedule_nests(program: Program, writer: Writer) -> None:
    for body in all_bodies(program.body):
        statements, body[:] = list(body), []
        for statement in statements:
            if (
                isinstance(statement, Nest)
                and statement.axes
                and not (statement.ordered or statement.is_scalar)
            ):
                with writer.into(body):
                    statement = _scheduled(statement, writer)
            body.append(statement)


def _innermost(axes: tuple[Var, ...], *last: Var) -> tuple[Var, ...]:
    return *(axis for axis in axes if axis not in last), *last


def _scheduled(nest: Nest, writer: Writer) -> Nest:
    """Writes what must come first."""
    writer.source = nest.effects[0].source
    vectors = vector_axes(nest, writer.target)
    nest, axis = without_borders(nest, vectors[0], writer), vectors[0]
    if len(vectors) > 1:
        nest = merged(nest, vectors)
        axis = nest.axes[-1]
    if len(nest.axes) == 1:
        return nest
    # Reads that give other reads their addresses stay as they are.
    placing = set(reads(arg for read in reads(nest.inputs) for arg in read.args))
    accesses = {
        read: Motion.of(read.memory, read.offset, nest.axes)
        for read in reads(effect.value for effect in nest.effects)
        if read not in placing
    }
    crossing = {read: dense for read, access in accesses.items() if (dense := access.transposed_from(axis))}
    if crossing and _transposes_whole(nest, axis, across := next(iter(crossing.values()))):
        return replace(nest, axes=_innermost(nest.axes, across, axis), transposing=True)

    staged: dict[Expr, Expr] = {}
    copies: dict[tuple[Var, ...], list[Update]] = defaultdict(list)
    for read, access in accesses.items():
        if read in crossing or access.repeats(axis) > 1:
            axes = tuple(each for each in nest.axes if each in read.variables)
            axes = _innermost(axes, *filter(None, [crossing.get(read)]), axis)
            copy = _copy(read, axes, nest, writer)
            staged[read] = Read(copy.memory, copy.offset)
            if read in crossing:
                writer.body.append(Nest(axes, [copy], transposing=True))
            else:
                copies[axes].append(copy)
    writer.body += [Nest(axes, effects) for axes, effects in copies.items()]
    return replace(rewritten(nest, staged), axes=_innermost(_sums_last(nest, axis), axis))


def _copy(read: Read, axes: tuple[Var, ...], nest: Nest, writer: Writer) -> Update:
    """The write of what a nest needs of a read, into scratch that is dense along the last axis."""
    # A spare line in each row keeps the rows of a block out of one another's cache sets.
    shape = *map(extent, axes[:-1]), extent(axes[-1]) + LINE_BYTES // read.dtype.itemsize
    memory = writer.scratch(read.dtype, shape, "a copy that lies along the vectors")
    mask = every(c for c in shared_conditions(nest) if c.variables.isdisjoint(set(nest.axes) - set(axes)))
    return Update("write", memory, row_major(axes, shape), read, mask, source=writer.source)


def _transposes_whole(nest: Nest, axis: Var, across: Var) -> bool:
    effect = nest.effects[0]
    return (
        len(nest.effects) == 1
        and effect.kind == "write"
        and not can_stream(effect, axis)
        and pattern(effect.memory, effect.offset, axis) is Pattern.DENSE
        and arithmetic([effect.value]) <= _MAX_TRANSPOSED_WORK
        and all(pattern(r.memory, r.offset, across) is not Pattern.GATHERED for r in reads(nest.inputs))
    )


def _sums_last(nest: Nest, axis: Var) -> tuple[Var, ...]:
    """Puts summed axes inside kept ones, so that partial sums stay in registers."""
    for effect in nest.effects:
        if effect.kind == "accumulate" and axis not in effect.offset.variables:
            return _innermost(nest.axes, *(each for each in nest.axes if each not in effect.offset.variables))
    return nest.axes

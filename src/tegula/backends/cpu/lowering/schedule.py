"""Orders the axes of each nest, and turns reads across the grain into transposes of blocks."""

from __future__ import annotations

from dataclasses import replace

from tegula.backends.cpu.costs import Pattern, arithmetic, pattern, transposed_from
from tegula.backends.cpu.loops import Nest, Program, Read, Statement, Update, all_bodies, extent, reads
from tegula.backends.cpu.lowering.indices import row_major
from tegula.backends.cpu.lowering.streaming import can_stream
from tegula.backends.cpu.lowering.vector_axes import vector_axis
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.ranges import shared_conditions
from tegula.backends.cpu.target import LINE_BYTES
from tegula.ir.index import Expr, Var, every, substitute

# A transposing nest repeats its value once for each row of a block.
_MAX_TRANSPOSED_WORK = 4


def schedule_nests(program: Program, writer: Writer) -> None:
    for body in all_bodies(program.body):
        scheduled: list[Statement] = []
        for statement in body:
            if isinstance(statement, Nest) and len(statement.axes) > 1 and not statement.ordered:
                scheduled += _schedule(statement, writer)
            else:
                scheduled.append(statement)
        body[:] = scheduled


def _innermost(axes: tuple[Var, ...], *last: Var) -> tuple[Var, ...]:
    return *(axis for axis in axes if axis not in last), *last


def _schedule(nest: Nest, writer: Writer) -> list[Nest]:
    axis = vector_axis(nest, writer.target)
    # Reads that give other reads their addresses stay as they are.
    placing = set(reads(arg for read in reads(nest.inputs) for arg in read.args))
    crossing = {
        read: dense
        for read in reads(effect.value for effect in nest.effects)
        if read not in placing and (dense := transposed_from(read, axis, nest.axes))
    }
    if crossing and _transposes_whole(nest, axis, across := next(iter(crossing.values()))):
        return [replace(nest, axes=_innermost(nest.axes, across, axis), transposing=True)]

    nests: list[Nest] = []
    staged: dict[Expr, Expr] = {}
    domain, writer.source = shared_conditions(nest), nest.effects[0].source
    for read, across in crossing.items():
        axes = _innermost(tuple(each for each in nest.axes if each in read.variables), across, axis)
        # A spare line in each row keeps the rows of a block out of one another's cache sets.
        shape = *map(extent, axes[:-1]), extent(axis) + LINE_BYTES // read.dtype.itemsize
        memory, offset = writer.scratch(read.dtype, shape, "a transposed operand"), row_major(axes, shape)
        mask = every(c for c in domain if c.variables.isdisjoint(set(nest.axes) - set(axes)))
        staging = Update("write", memory, offset, read, mask, source=writer.source)
        nests.append(Nest(axes, [staging], transposing=True))
        staged[read] = Read(memory, offset)
    nest = nest.mapped(lambda expr: substitute(expr, staged))
    return [*nests, replace(nest, axes=_innermost(_sums_last(nest, axis), axis))]


def _transposes_whole(nest: Nest, axis: Var, across: Var) -> bool:
    effect = nest.effects[0]
    return (
        len(nest.effects) == 1
        and effect.kind == "write"
        and not can_stream(effect, axis)
        and pattern(effect.memory, effect.offset, axis) is Pattern.DENSE
        and arithmetic([effect.value]) <= _MAX_TRANSPOSED_WORK
        and all(
            pattern(r.memory, r.offset, across) is not Pattern.GATHERED
            for r in reads(nest.inputs, usual=True)
        )
    )


def _sums_last(nest: Nest, axis: Var) -> tuple[Var, ...]:
    """Puts summed axes inside kept ones, so that partial sums stay in registers."""
    for effect in nest.effects:
        if effect.kind == "accumulate" and axis not in effect.offset.variables:
            return _innermost(nest.axes, *(each for each in nest.axes if each not in effect.offset.variables))
    return nest.axes

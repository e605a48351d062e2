"""Cuts long sums of floats into pieces, so that their error does not grow with their length.

After each piece the partial sums move into totals. What rounding drops on the way stays behind, and starts
the next piece: Kahan's method, at a cost for each piece instead of each term.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from tegula.backends.cpu.costs import JAMMED_ROWS, LONG_CHAIN, can_jam
from tegula.backends.cpu.loops import Memory, Nest, Program, Read, Update, all_bodies, extent
from tegula.backends.cpu.lowering.indices import index_of, inside, variables
from tegula.backends.cpu.lowering.packing import Range
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.ranges import assuming, own_range
from tegula.ir.index import TRUE, Const, Expr, Var, apply, conjuncts, every, where


class Sums(NamedTuple):
    """The elements of scratch that are being added to."""

    memory: Memory
    axes: tuple[Var, ...]
    offset: Expr
    mask: Expr = TRUE

    @classmethod
    def filling(cls, memory: Memory) -> Sums:
        index = index_of((memory.count,))
        return cls(memory, variables(index), index[0])

    def write(self, writer: Writer, values: dict[Memory, Expr]) -> None:
        effects = [Update("write", memory, self.offset, value, self.mask) for memory, value in values.items()]
        writer.body.append(Nest(self.axes, effects))


@contextmanager
def in_pieces(
    writer: Writer, sums: Sequence[Sums], cuts: Sequence[tuple[Range, int]]
) -> Iterator[list[Range]]:
    """Loops over pieces of some ranges, each at most so long. The body adds one piece's terms to the sums."""
    is_cut = writer.let(apply("bitwise_not", every(stop - start <= size for (start, stop), size in cuts)))
    totals = [writer.scratch(each.memory.dtype, (each.memory.count,), "long sums") for each in sums]
    reads = [(Read(total, each.offset), Read(each.memory, each.offset)) for each, total in zip(sums, totals)]
    with writer.when(is_cut):
        for each, total in zip(sums, totals):
            each.write(writer, {total: Const(0, total.dtype)})
    with ExitStack() as loops:
        pieces = []
        for (start, stop), size in cuts:
            first = loops.enter_context(writer.steps(start, stop, size))
            pieces.append((first, writer.let(apply("minimum", first + size, stop))))
        yield pieces
        with writer.when(is_cut):
            for each, total, read in zip(sums, totals, reads):
                each.write(writer, dict(zip((total, each.memory), _carried(*read))))
    with writer.when(is_cut):
        for each, read in zip(sums, reads):
            each.write(writer, {each.memory: apply("add", *read)})


def _carried(total: Expr, partial: Expr) -> tuple[Expr, Expr]:
    """The sum of two floats, and what its rounding drops from `partial`."""
    new = apply("add", total, partial)
    dropped = apply("sub", partial, apply("sub", new, total))
    is_finite = apply("less", apply("abs", dropped), Const(math.inf, new.dtype))
    return new, where(is_finite, dropped, Const(0, new.dtype))


def cut_long_sums(program: Program, writer: Writer) -> None:
    """For sums across rows, which are kept in memory. Those in registers see to themselves."""
    for body in all_bodies(program.body):
        statements, body[:] = list(body), []
        for statement in statements:
            if isinstance(statement, Nest) and (sizes := _piece_sizes(statement)):
                with writer.into(body):
                    _cut(statement, sizes, writer)
            else:
                body.append(statement)


def _piece_sizes(nest: Nest) -> dict[Var, int]:
    """How far a piece may go along each axis that must be cut."""
    sizes: dict[Var, int] = {}
    for effect in nest.effects:
        kept = [place for place, axis in enumerate(nest.axes) if axis in effect.offset.variables]
        if not (effect.sums_floats and kept):
            continue
        summed = [axis for axis in nest.axes[: kept[-1]] if axis not in effect.offset.variables]
        rows_at_once = 1
        if summed and summed[-1] is nest.axes[-2]:
            solved = assuming(nest, own_range(nest, summed[-1], nest.axes[-1:])[1])
            rows_at_once = JAMMED_ROWS if can_jam(solved, *nest.axes[-2:]) else 1
        # Cutting takes three more passes over the sums, which a few pieces would not repay.
        room = LONG_CHAIN // 2 * rows_at_once
        for axis in reversed(summed) if math.prod(map(extent, summed)) > 4 * room else ():
            if extent(axis) > room:
                sizes[axis] = min(room, sizes.get(axis, room))
            room = max(room // extent(axis), 1)
    return sizes


def _cut(nest: Nest, sizes: dict[Var, int], writer: Writer) -> None:
    writer.source = nest.effects[0].source
    axes = [axis for axis in nest.axes if axis in sizes]
    spans = (own_range(nest, axis, set(nest.axes) - {axis})[0] for axis in axes)
    cuts = [((writer.let(start), writer.let(stop)), sizes[axis]) for axis, (start, stop) in zip(axes, spans)]
    long = [each for each in nest.effects if each.sums_floats and not each.offset.variables >= set(axes)]
    with in_pieces(writer, [_sums_of(effect, nest) for effect in long], cuts) as pieces:
        mask = every(inside(axis, *piece) for axis, piece in zip(axes, pieces))
        writer.body.append(nest.masked(mask))


def _sums_of(effect: Update, nest: Nest) -> Sums:
    summed = set(nest.axes) - effect.offset.variables
    mask = every(c for c in conjuncts(effect.mask) if summed.isdisjoint(c.variables) and not c.memories)
    return Sums(effect.memory, tuple(axis for axis in nest.axes if axis not in summed), effect.offset, mask)

"""Fetches the next tile of an input while the longest pass over this one computes.

The next tile is guessed to be as far from this one as this one was from the last. That covers blocks and
loops alike, whatever arithmetic places their tiles, and a wrong guess costs only time.
"""

from __future__ import annotations

from collections.abc import Sequence

from tegula.backends.cpu.costs import LONG_ROW_BYTES, Pattern, arithmetic, pattern
from tegula.backends.cpu.loops import (
    Effect,
    For,
    Let,
    Nest,
    Program,
    Read,
    Statement,
    bodies_of,
    extent,
    reads,
)
from tegula.backends.cpu.lowering.writer import Writer
from tegula.ir.index import Const, Expr, Var, substitute
from tegula.ir.types import int64

# How many nests after a read its prefetch may be.
_REACH = 8


def prefetch_next_tiles(program: Program, writer: Writer) -> None:
    def visit(body: list[Statement], moving: set[Var]) -> None:
        """`moving` holds the scalars that change between one run of the body and the next."""
        nests = [statement for statement in body if isinstance(statement, Nest) and statement.axes]
        statements, body[:] = list(body), []
        seen: set[Expr] = set()
        for statement in statements:
            if isinstance(statement, Let) and (
                statement.value.memories or moving & statement.value.variables
            ):
                moving.add(statement.variable)
            for inner in bodies_of(statement):
                visit(inner, {statement.variable} if isinstance(statement, For) else moving)
            if nests and statement is nests[0]:
                for read in reads(nests[0].inputs):
                    wanted = (
                        not nests[0].is_prefetched
                        and read.memory.origins
                        and moving & read.offset.variables
                        and not read.offset.memories
                    )
                    if wanted and read.offset not in seen and (host := _host(read, nests[:_REACH])):
                        seen.add(read.offset)
                        with writer.into(body):
                            ahead = read.offset + _hop(read, nests[0], program, writer)
                        host.prefetches = [*host.prefetches, (read.memory, ahead)]
                del nests[0]
            body.append(statement)

    visit(program.body, set(program.block_index))


def _host(read: Read, nests: Sequence[Nest]) -> Nest | None:
    """The nest with the most work for each prefetch, of those that walk the first one's tile line by line."""
    axes = nests[0].axes
    # The processor follows a long row by itself, but stops while other passes run.
    follows = len(axes) == 1 or extent(axes[-1]) * read.dtype.itemsize >= LONG_ROW_BYTES
    able = [
        nest
        for nest in reversed(nests)
        if set(nest.axes) == set(axes)
        and not nest.transposing
        and pattern(read.memory, read.offset, nest.axes[-1]) is Pattern.DENSE
    ]
    if follows and all(nest is nests[0] for nest in able):
        return None
    return max(
        able,
        key=lambda nest: arithmetic(e.value for e in nest.effects) / (1 + len(nest.prefetches)),
        default=None,
    )


def _hop(read: Read, nest: Nest, program: Program, writer: Writer) -> Expr:
    """How far the tile has moved since the last time."""
    last = writer.scratch(int64, ())
    program.setup.append(Nest((), [Effect("write", last, Const(0), Const(0))]))
    corner = substitute(read.offset, dict.fromkeys(nest.axes, Const(0)))
    hop = writer.let(corner - Read(last, Const(0)))
    writer.write(last, (), corner)
    return hop

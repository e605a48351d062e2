"""Marks the stores that bypass the caches when a launch writes more than the caches could keep.

Such stores spare memory the read of each line, but slow down whoever would have found the line cached.
"""

from __future__ import annotations

import math

from tegula.backends.cpu.costs import LONG_ROW_BYTES, Pattern, pattern
from tegula.backends.cpu.loops import (
    For,
    Memory,
    Nest,
    Program,
    Statement,
    Update,
    all_bodies,
    bodies_of,
    extent,
    read_by,
)
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.ranges import own_range
from tegula.ir.index import Expr, Var, apply, as_expr

# Shorter rows would leave too many lines partly written.
_LEAST_ROW_BYTES = 256


def stream_large_outputs(program: Program, writer: Writer) -> None:
    read = {
        memory for body in all_bodies(program.body) for statement in body for memory in read_by(statement)
    }

    def visit(body: list[Statement], repeats: Expr) -> None:
        statements, body[:] = list(body), []
        for statement in statements:
            if (
                isinstance(statement, Nest)
                and statement.axes
                and not (statement.transposing or statement.is_scalar)
            ):
                with writer.into(body):
                    _mark(statement, repeats, read, writer)
            body.append(statement)
            turns = as_expr(1)
            if isinstance(statement, For) and statement.proceed.constant:
                turns = (statement.stop - statement.start) // statement.step
            for inner in bodies_of(statement):
                visit(inner, repeats * turns)

    visit(program.body, math.prod(program.grid, start=as_expr(1)))


def can_stream(effect: Update, axis: Var) -> bool:
    return (
        effect.kind == "write"
        and bool(effect.memory.origins)
        and pattern(effect.memory, effect.offset, axis) is Pattern.DENSE
        and extent(axis) * effect.memory.dtype.itemsize >= _LEAST_ROW_BYTES
    )


def _mark(nest: Nest, repeats: Expr, read: set[Memory], writer: Writer) -> None:
    # The inputs need room too.
    room = writer.target.cache_bytes * 3 // 4
    for place, effect in enumerate(nest.effects):
        if can_stream(effect, nest.axes[-1]) and not any(map(effect.memory.overlaps, read)):
            spans = (own_range(nest, axis, set(nest.axes) - {axis})[0] for axis in nest.axes)
            *rows, row = (apply("maximum", stop - start, 0) for start, stop in spans)
            size = effect.memory.dtype.itemsize
            is_large = math.prod(rows, start=repeats * row) >= room // size
            # The masked steps at the ends of a row are not streamed, and a line that gets both kinds is slow.
            has_few_ends = (row * size >= LONG_ROW_BYTES) | (row * size % _LEAST_ROW_BYTES <= 0)
            nest.effects[place] = effect._replace(streaming=writer.let(is_large & has_few_ends))

"""Computes integers, and keeps them in scratch, in the narrowest types that their ranges and uses allow."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tegula.backends.cpu.loops import (
    Address,
    Memory,
    Nest,
    Program,
    Read,
    Statement,
    Update,
    bodies_of,
    extent,
    inputs_of,
    read_by,
    reads,
    with_inputs,
    written_by,
)
from tegula.backends.cpu.lowering.narrow_values import NarrowValues, bits_for, type_for
from tegula.backends.cpu.lowering.wanted_bits import wanted_bits
from tegula.ir.bounds import Bounds, fits, hull
from tegula.ir.index import Apply, Expr, Sum, apply, substitute, walk


class _Step(NamedTuple):
    body: list[Statement]
    place: int

    @property
    def statement(self) -> Statement:
        return self.body[self.place]


def narrow_integers(program: Program) -> None:
    steps = [step for body in (program.setup, program.body, program.ending) for step in _in_order(body)]
    writers = _writers(steps)
    wanted = wanted_bits(step.statement for step in steps) if writers else {}
    stored: dict[Memory, Bounds] = {}
    for step in steps:
        if not stored.keys().isdisjoint(read_by(step.statement)):
            step.body[step.place] = _reading_narrow(step.statement)
        for memory in written_by(step.statement) & writers.keys():
            if writers[memory][-1] is step:
                _shrink(memory, writers[memory], stored, wanted.get(memory, memory.dtype.bits))
    for step in steps:
        if isinstance(nest := step.statement, Nest):
            step.body[step.place] = replace(nest, effects=_narrowed(nest, stored))


def _in_order(body: list[Statement]) -> Iterator[_Step]:
    for place, statement in enumerate(body):
        yield _Step(body, place)
        for inner in bodies_of(statement):
            yield from _in_order(inner)


def _writers(steps: list[_Step]) -> dict[Memory, list[_Step]]:
    """The nests that write each scratch of integers, if all come before its readers and none is a routine."""
    writers: dict[Memory, list[_Step]] = defaultdict(list)
    read: set[Memory] = set()
    refused: set[Memory] = set()
    for step in steps:
        statement = step.statement
        inputs, outputs = read_by(statement), written_by(statement)
        read |= inputs
        is_plain = isinstance(statement, Nest) and all(each.kind != "atomic" for each in statement.effects)
        refused |= outputs & read if is_plain else outputs
        if any(map(_may_shrink, inputs)):
            nodes = walk(inputs_of(statement), lambda node: node.memories)
            refused |= {node.memory for node in nodes if isinstance(node, Address)}
        for memory in filter(_may_shrink, outputs):
            writers[memory].append(step)
    return {memory: found for memory, found in writers.items() if memory in read and memory not in refused}


def _may_shrink(memory: Memory) -> bool:
    return bool(memory.count) and memory.dtype.is_integer and memory.address is None and not memory.origins


def _shrink(memory: Memory, writers: list[_Step], stored: dict[Memory, Bounds], wanted: int) -> None:
    """Gives the memory the dtype that its values are computed in, and notes their range."""
    # A masked read gives 0.
    known, arrival = (0, 0), 0
    for place, step in enumerate(writers):
        nest = step.statement
        assert isinstance(nest, Nest)
        values = NarrowValues(nest, stored) if nest.axes else None
        for effect in (each for each in nest.effects if each.memory is memory):
            low, high = values.range_of(effect.value) if values else effect.value.bounds
            arrival = max(arrival, values.arrival_bits(effect.value) if values else 0)
            if effect.combine in ("minimum", "maximum"):
                wanted = memory.dtype.bits
            elif effect.kind != "write":
                is_fresh = effect.kind == "scan" or any(
                    each.body is step.body and _fills(each.statement, memory) for each in writers[:place]
                )
                terms = _terms(nest, effect)
                grown = known[0] + min(low, 0) * terms, known[1] + max(high, 0) * terms
                low, high = grown if effect.combine == "add" and is_fresh else memory.dtype.limits
            known = hull([known, (low, high)])
    known = known if fits(known, memory.dtype) else memory.dtype.limits
    if (bits := max(arrival, min(wanted, bits_for(known)))) < memory.dtype.bits:
        memory.dtype = type_for(known, bits)
        memory.step = memory.dtype.itemsize
    stored[memory] = known if fits(known, memory.dtype) else memory.dtype.limits


def _fills(nest: Statement, memory: Memory) -> bool:
    assert isinstance(nest, Nest)
    return math.prod(map(extent, nest.axes)) == memory.count and any(
        effect.memory is memory and effect.kind == "write" and effect.mask.constant for effect in nest.effects
    )


def _terms(nest: Nest, effect: Update) -> int:
    """At most how many values a sum adds into one element."""
    if effect.kind == "scan":
        return extent(nest.axes[-1])
    kept = math.prod(extent(axis) for axis in nest.axes if axis in effect.offset.variables)
    is_one_each = kept == effect.memory.count and effect.offset.depth <= 1 and not effect.offset.memories
    return math.prod(map(extent, nest.axes)) // (kept if is_one_each else 1)


def _reading_narrow(statement: Statement) -> Statement:
    """The statement, reading scratch in its new dtype."""
    replacements: dict[Expr, Expr] = {}
    memo: dict[Expr, Expr] = {}

    def rewrite(expr: Expr) -> Expr:
        return substitute(expr, replacements, memo)

    for read in sorted(reads(inputs_of(statement)), key=lambda read: read.depth):
        if read.dtype is not read.memory.dtype:
            offset, mask, other = map(rewrite, read.args)
            value = apply("convert", Read(read.memory, offset, mask), dtype=read.dtype)
            replacements[read] = value if other.constant == 0 else apply("where", mask, value, other)
    return with_inputs(statement, rewrite)


def _narrowed(nest: Nest, stored: dict[Memory, Bounds]) -> list[Update]:
    if not nest.axes or not any(isinstance(effect.value, Apply | Sum) for effect in nest.effects):
        return [e._replace(value=apply("convert", e.value, dtype=e.memory.dtype)) for e in nest.effects]
    values = NarrowValues(nest, stored)
    return [e._replace(value=values.computed_in(e.value, e.memory.dtype)) for e in nest.effects]

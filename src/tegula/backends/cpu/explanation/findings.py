"""Traces the loops, accesses and scratch of a lowered kernel back to its source lines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tegula.backends.cpu.costs import Pattern, pattern
from tegula.backends.cpu.emit.kernel import emit_kernel
from tegula.backends.cpu.explanation.report import Explanation, Line
from tegula.backends.cpu.loops import (
    Memory,
    Nest,
    RoutineCall,
    SourceWork,
    Statement,
    bodies_of,
    extent,
    reads,
)
from tegula.backends.cpu.lowering import finish
from tegula.backends.cpu.lowering.control import Lowering
from tegula.backends.cpu.lowering.tiles import Tiles
from tegula.backends.cpu.lowering.usage import is_lazy
from tegula.backends.cpu.routines import Argsort, DotKernel, MicroKernel
from tegula.backends.cpu.target import Target, cache_sizes
from tegula.ir.index import Expr, slope
from tegula.ir.nodes import Function, Op
from tegula.rendering import size_text

_VERBS = {"load": "reads", "store": "writes", "atomic": "updates"}


def explain(function: Function, target: Target) -> Explanation:
    lowering = Lowering(function, target)
    program = finish(lowering)
    findings = _Findings(function, lowering.tiles)
    findings.visit(program.body)
    owners: dict[Memory, Line] = {}
    for source, memory, reason in lowering.writer.kept:
        if source and memory.count > 1:
            line = findings.line(source.op)
            room = f" in the room of line {owners[memory].number}" if memory in owners else ""
            _add(line.scratch, f"keeps {size_text(memory.count * memory.step)}{room}: {reason}")
            owners.setdefault(memory, line)
    lines = [line for place, line in findings.lines.items() if place]
    files = list(dict.fromkeys(_outermost_file(function) + [line.file for line in lines]))
    lines.sort(key=lambda line: (files.index(line.file), line.number))
    processor = target.cpu if target.is_x86 else "aarch64"
    title = f"{function.name} for {processor}, with vectors of {target.vector_bytes} bytes"
    return Explanation(title, lines, findings.passes, emit_kernel(program, target)[1], cache_sizes())


def _outermost_file(function: Function) -> list[str]:
    span = next((op.span for op in function.body.walk() if op.span), None)
    while span and span.caller:
        span = span.caller
    return [span.file] if span else []


def _add(notes: list[str], note: str) -> None:
    if note not in notes:
        notes.append(note)


class _Findings:
    def __init__(self, function: Function, tiles: Tiles) -> None:
        self.lines: dict[tuple[str, int] | None, Line] = {}
        self.passes: list[str] = []
        self._tiles = tiles
        self._around: dict[Op, Op] = {}
        for op in function.body.walk():
            self._around |= {inner: op for region in op.regions for inner in region.ops}
            if op.name in _VERBS and not any(value.shape for value in op.operands):
                self._access(op, "one element")

    def line(self, op: Op) -> Line:
        span = op.span
        if not span:
            return self.lines.setdefault(None, Line("", 0, ""))
        return self.lines.setdefault((span.file, span.line), Line(span.file, span.line, span.text))

    def visit(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Nest) and statement.axes:
                self._nest(statement)
            elif isinstance(statement, RoutineCall) and statement.source:
                self._call(statement, statement.source)
            for body in bodies_of(statement):
                self.visit(body)

    def _work(self, source: SourceWork) -> Iterator[Op]:
        """The operations whose elements are computed where the source's are."""
        stored, pending, seen = self._tiles.stored, list(source.values), set()
        yield source.op
        while pending:
            value = pending.pop()
            is_stored = stored.get(value, source.stores_before) < source.stores_before
            op = value.op
            if op and value.shape and not is_stored and value not in seen:
                seen.add(value)
                # Masks are shared between lines, so they say nothing about what is fused.
                is_mask = value.dtype.is_bool and not op.definition.predicate and op.name != "load"
                if is_lazy(op) and not is_mask:
                    yield op
                    pending += op.operands

    def _pass(self, text: str, ops: Sequence[Op]) -> None:
        places, outer = [], ops[0] if ops else None
        while outer:
            if outer.name in ("if", "loop"):
                places.append(
                    f"in the {'loop' if outer.name == 'loop' else 'branch'} of line {self.line(outer).number}"
                )
            outer = self._around.get(outer)
        self.passes.append(f"{text} ({', '.join(places)})" if places else text)
        for line in map(self.line, ops):
            if len(self.passes) not in line.passes:
                line.passes.append(len(self.passes))

    def _access(self, op: Op, manner: str) -> None:
        name = self._tiles.buffers[op["buffer"]].name
        _add(self.line(op).accesses, f"{_VERBS[op.name]} {name}: {manner}")

    def _nest(self, nest: Nest) -> None:
        if not any(effect.source for effect in nest.effects) or all(
            e.memory.count and e.value.constant is not None for e in nest.effects
        ):
            return  # Clearing scratch, and what a deferred store leaves over, are no work of the author's.
        sources = [effect.source for effect in nest.effects if effect.source]
        ops = [op for source in sources for op in self._work(source)]
        accesses = [("load", read.memory, read.offset) for read in reads(nest.inputs, usual=True)]
        accesses += [("store", effect.memory, effect.offset) for effect in nest.effects]
        for op in ops:
            for kind, memory, offset in accesses if op.name in _VERBS else ():
                if memory is self._tiles.buffers[op["buffer"]] and (kind == "load") == (op.name == "load"):
                    self._access(op, _manner(nest, memory, offset))
        is_packing = any(source.op.name == "matmul" for source in sources) and nest.effects[0].kind == "write"
        axes = sorted(nest.axes, key=lambda axis: -int(axis.name[1:]))
        notes = [
            " x ".join(str(extent(axis)) for axis in axes) + " elements",
            *[f"vectors along axis {axes.index(nest.axes[-1])}"] * (nest.axes[-1] is not axes[-1]),
            *["scans within each vector, then carries"] * (nest.effects[0].kind == "scan"),
            *["prepares a product"] * is_packing,
            *["transposes blocks in registers"] * nest.transposing,
            *["reduces"] * any(effect.kind == "accumulate" for effect in nest.effects),
            *["also stores the last block's result"] * bool(nest.rider),
            *["prefetches"] * bool(nest.prefetches),
            *["writes past the caches if the output is large"]
            * any(effect.streaming.constant is not False for effect in nest.effects),
        ]
        self._pass(", ".join(notes), ops)

    def _call(self, call: RoutineCall, source: SourceWork) -> None:
        routine = call.routine
        if isinstance(routine, Argsort):
            self._pass(f"sorts rows of {routine.length}", [source.op])
        elif isinstance(routine, DotKernel) or (isinstance(routine, MicroKernel) and not routine.is_edge):
            blocks = f"{routine.rows} x {routine.width}"
            self._pass(f"multiplies {routine.operands[0]} in register blocks of {blocks}", [source.op])
            direct = {memory for address in call.arguments[:4] for memory in address.memories}
            for op in self._work(source):
                if op.name == "load" and self._tiles.buffers[op["buffer"]] in direct:
                    self._access(op, "dense")


def _manner(nest: Nest, memory: Memory, offset: Expr) -> str:
    axis = nest.axes[-1]
    found = pattern(memory, offset, axis)
    if nest.transposing and found is Pattern.GATHERED:
        return "dense, transposed"
    if found is Pattern.GATHERED:
        return "gathered" if slope(offset, axis) is None else "strided, an element at a time"
    return {Pattern.UNIFORM: "broadcast", Pattern.DENSE: "dense"}.get(found, "strided, by shuffles")

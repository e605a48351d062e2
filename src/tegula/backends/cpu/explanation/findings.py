"""Traces the loops, accesses and scratch of a lowered kernel back to its source lines."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import zip_longest

from tegula.backends.cpu.costs import Pattern, pattern
from tegula.backends.cpu.emit.kernel import emit_kernel
from tegula.backends.cpu.explanation.report import Cost, Explanation, Line
from tegula.backends.cpu.explanation.shares import Shares, is_locked
from tegula.backends.cpu.loops import (
    Memory,
    Nest,
    Program,
    Report,
    RoutineCall,
    SourceWork,
    bodies_of,
    extent,
    is_check,
    read_by,
    written_by,
)
from tegula.backends.cpu.lowering import finish
from tegula.backends.cpu.lowering.control import Lowering
from tegula.backends.cpu.lowering.estimates import weighted
from tegula.backends.cpu.lowering.plans import Planner
from tegula.backends.cpu.lowering.tiles import Tiles
from tegula.backends.cpu.lowering.usage import is_lazy
from tegula.backends.cpu.routines import Argsort, DotKernel, MicroKernel
from tegula.backends.cpu.target import Target, cache_sizes
from tegula.ir.index import Expr, Var, slope
from tegula.ir.nodes import Function, Op, Value
from tegula.rendering import size_text

_VERBS = {"load": "reads", "store": "writes", "atomic": "updates"}
_LEAST_SHARE = 0.01
_GATHERED, _STRIDED = "gathered", "strided, an element at a time"


def explain(function: Function, target: Target) -> Explanation:
    lowering = Lowering(function, target)
    program = finish(lowering)
    findings = _Findings(function, lowering.tiles, program)
    owners: dict[Memory, Line] = {}
    for source, memory, reason in lowering.writer.kept:
        if source and memory.count > 1 and memory in findings.written:
            line = findings.line(source.op)
            room = f" in the room of line {owners[memory].number}" if memory in owners else ""
            _add(line.scratch, f"keeps {size_text(memory.count * memory.step)}{room}: {reason}")
            owners.setdefault(memory, line)
    lines = [line for place, line in findings.lines.items() if place]
    files = list(dict.fromkeys(_outermost_file(function) + [line.file for line in lines]))
    lines.sort(key=lambda line: (files.index(line.file), line.number))
    processor = target.cpu if target.is_x86 else "aarch64"
    title = f"{function.name} for {processor}, with vectors of {target.vector_bytes} bytes"
    scratch_bytes = emit_kernel(program, target)[1]
    return Explanation(
        title, lines, findings.passes, findings.shares(), findings.costs(), scratch_bytes, cache_sizes()
    )


def _outermost_file(function: Function) -> list[str]:
    span = next((op.span for op in function.body.walk() if op.span), None)
    while span and span.caller:
        span = span.caller
    return [span.file] if span else []


def _add(notes: list[str], note: str) -> None:
    if note not in notes:
        notes.append(note)


class _Findings:
    def __init__(self, function: Function, tiles: Tiles, program: Program) -> None:
        self.lines: dict[tuple[str, int] | None, Line] = {}
        self.passes: list[str] = []
        self._tiles = tiles
        self._shares = Shares(tiles.writer.target)
        self._pass_costs: dict[Hashable, float] = {}
        """A pass may have several forms, for tiles with and without edges."""
        self._runs: dict[Hashable, tuple[list[SourceWork], float]] = {}
        self._around: dict[Op, Op] = {}
        statements = list(weighted(program.body))
        self.written = {m for statement, _ in statements for m in written_by(statement) | read_by(statement)}
        self._stored = {
            value: order for value, (order, memory) in tiles.stored.items() if memory in self.written
        }
        for op in function.body.walk():
            self._around |= {inner: op for region in op.regions for inner in region.ops}
            if op.name in _VERBS and not any(value.shape for value in op.operands):
                self._access(op, "one element")
        reports = function.reports()
        effects = (each.effects[0] for each, _ in statements if isinstance(each, Nest))
        guarded = {effect.source.op for effect in effects if effect.guard and effect.source}
        for statement, runs in statements:
            # Where an atomic has a plain form, the locked one is for when threads collide.
            source = (
                statement.effects[0].source if isinstance(statement, Nest) and is_locked(statement) else None
            )
            runs *= not (source and source.op in guarded)
            # What a deferred store leaves over is seldom much.
            runs *= not (isinstance(statement, Nest) and statement.axes and not statement.effects[0].source)
            cost = self._shares.add(statement, runs)
            if isinstance(statement, Nest) and runs:
                self._nest(statement, runs, cost)
            elif isinstance(statement, RoutineCall) and statement.source:
                self._call(statement, statement.source, cost)
            elif is_check(statement) and isinstance(report := bodies_of(statement)[0][-1], Report):
                self._shares.blame_check(reports[report.site], cost + runs)
        for sources, runs in self._runs.values():
            self._shares.evaluated(self._computed(sources), runs)

    def shares(self) -> list[float]:
        return [cost / self._shares.total for cost in self._pass_costs.values()]

    def costs(self) -> list[Cost]:
        amounts: dict[tuple[str, int, str], float] = defaultdict(float)
        for (op, what), amount in self._shares.avoidable().items():
            amounts[self.line(op).file, self.line(op).number, what] += amount
        found = (Cost(min(amount / (self._shares.total or 1), 1), *key) for key, amount in amounts.items())
        return sorted((each for each in found if each.share >= _LEAST_SHARE), reverse=True)

    def line(self, op: Op) -> Line:
        span = op.span
        if not span:
            return self.lines.setdefault(None, Line("", 0, ""))
        return self.lines.setdefault((span.file, span.line), Line(span.file, span.line, span.text))

    def _computed(self, sources: Sequence[SourceWork]) -> Iterator[Value]:
        """The tiles that are computed where the sources' are: each once for every place it is sliced at."""
        start: tuple[int, ...] = ()
        pending = [(value, start, each.stores_before) for each in sources for value in each.values]
        seen: set[tuple[Value, tuple[int, ...]]] = set()
        while pending:
            value, shift, stores = pending.pop()
            op, is_stored = value.op, self._stored.get(value, stores) < stores
            if op and value.shape and not is_stored and (value, shift) not in seen:
                seen.add((value, shift))
                # Masks are shared between lines, so they say nothing about what is fused.
                is_mask = value.dtype.is_bool and not op.definition.predicate and op.name != "load"
                if is_lazy(op) and not is_mask:
                    yield value
                    if op.name == "slice":
                        shift = tuple(map(sum, zip_longest(shift, op.attributes["starts"], fillvalue=0)))
                    pending += [(operand, shift if any(shift) else (), stores) for operand in op.operands]

    def _work(self, sources: Sequence[SourceWork]) -> list[Op]:
        return [*(each.op for each in sources), *(value.op for value in self._computed(sources) if value.op)]

    def _pass(self, key: Hashable, text: str, ops: Sequence[Op], cost: float) -> None:
        is_new = key not in self._pass_costs
        self._pass_costs[key] = self._pass_costs.get(key, 0) + cost
        if not is_new:
            return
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

    def _nest(self, nest: Nest, runs: float, cost: float) -> None:
        sources, first = [effect.source for effect in nest.effects if effect.source], nest.effects[0]
        if not sources or all(e.memory.count and e.value.constant is not None for e in nest.effects):
            return  # Clearing scratch, and what a deferred store leaves over, are no work of the author's.
        if first.kind == "atomic":
            manner = (
                "with a locked instruction for each element" if is_locked(nest) else "an element at a time"
            )
            self._shares.blame(sources[0].op, f"updates {first.memory.name} {manner}", cost)
        if not nest.axes:
            return
        ops, is_copy = self._work(sources), nest.transposing and first.memory.count
        is_packing = any(source.op.name == "matmul" for source in sources) and first.kind == "write"
        key = frozenset(map(id, sources)), first.memory if is_packing or is_copy else None
        if nest.is_scalar and not nest.ordered:
            self._pass((key, "borders"), "the borders of the next pass, an element at a time", ops, cost)
            return
        only_checks = all(source.op.name == "check" for source in sources)
        if only_checks:
            self._shares.blame_check(sources[0].op, cost)
        elif not (is_copy or is_packing):
            self._runs[key] = sources, runs + self._runs.get(key, ((), 0))[1]
        self._accesses(nest, ops, 0 if only_checks else cost)
        axes = sorted(nest.axes, key=_depth, reverse=True)
        notes = [
            " x ".join(str(extent(axis)) for axis in axes) + " elements",
            *[f"vectors along axis {axes.index(nest.axes[-1])}"] * (nest.axes[-1] is not axes[-1]),
            *["scans within each vector, then carries"] * (nest.effects[0].kind == "scan"),
            *["checks"] * only_checks,
            *["prepares a product"] * is_packing,
            *["transposes blocks in registers"] * nest.transposing,
            *["reduces"] * any(effect.kind == "accumulate" for effect in nest.effects),
            *["also stores the last block's result"] * bool(nest.rider),
            *["prefetches"] * bool(nest.prefetches),
            *["writes past the caches if the output is large"]
            * any(effect.streaming.constant is not False for effect in nest.effects),
        ]
        self._pass(key, ", ".join(notes), ops, cost)

    def _accesses(self, nest: Nest, ops: Sequence[Op], cost: float) -> None:
        planner, axis = Planner(nest, self._tiles.writer.target), nest.axes[-1]
        accesses = planner.accesses()
        vector_cost = planner.work + 1 + sum(access.cost(axis, planner.lanes) for access in accesses)
        for (memory, offset, is_write), access in zip(planner.places, accesses):
            manner = _manner(nest, memory, offset)
            own = [
                op
                for op in ops
                if op.name in _VERBS
                and self._tiles.buffers[op["buffer"]].overlaps(memory)
                and is_write != (op.name == "load")
            ]
            for op in own:
                self._access(op, manner)
            if manner in (_GATHERED, _STRIDED) and nest.effects[0].kind != "atomic":
                what = f"{'scatters into' if is_write else 'gathers from'} {memory.name if own else 'a tile'}"
                self._shares.blame(
                    (own or ops)[0], what, cost * access.cost(axis, planner.lanes) / vector_cost
                )

    def _call(self, call: RoutineCall, source: SourceWork, cost: float) -> None:
        routine = call.routine
        if isinstance(routine, Argsort):
            self._pass(source.op, f"sorts rows of {routine.length}", [source.op], cost)
        elif isinstance(routine, DotKernel) or (isinstance(routine, MicroKernel) and not routine.is_edge):
            blocks = f"{routine.rows} x {routine.width}"
            self._pass(
                source.op,
                f"multiplies {routine.operands[0]} in register blocks of {blocks}",
                [source.op],
                cost,
            )
            direct = {memory for address in call.arguments[:4] for memory in address.memories}
            for op in self._work([source]):
                if op.name == "load" and self._tiles.buffers[op["buffer"]] in direct:
                    self._access(op, "dense")


def _manner(nest: Nest, memory: Memory, offset: Expr) -> str:
    axis = nest.axes[-1]
    found = pattern(memory, offset, axis)
    if nest.transposing and found is Pattern.GATHERED:
        return "dense, transposed"
    if found is Pattern.GATHERED:
        return _GATHERED if slope(offset, axis) is None else _STRIDED
    return {Pattern.UNIFORM: "broadcast", Pattern.DENSE: "dense"}.get(found, "strided, by shuffles")


def _depth(axis: Var) -> tuple[int, int]:
    """Axes are numbered from the right, and the outer part of one that was split has the longer name."""
    return int(re.sub(r"\D", "", axis.name) or 0), len(axis.name)

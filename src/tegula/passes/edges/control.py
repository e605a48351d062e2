"""Walks a function. The parts of a tile's edges that vary in a branch or a loop become extra values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.types import TileType, int64
from tegula.passes.edges import memory, reductions, shapes
from tegula.passes.edges.accumulators import Steps, accumulate
from tegula.passes.edges.extents import Edges, origins_of
from tegula.passes.edges.parts import Part, Parts
from tegula.passes.edges.reductions import Rebuilt
from tegula.passes.edges.state import State

_RULES: dict[str, Callable[..., Rebuilt]] = {
    "transpose": shapes.transpose,
    "reshape": shapes.reshape,
    "rerank": shapes.rerank,
    "concat": shapes.concat,
    "slice": shapes.slice_from_start,
    "slice_from_end": shapes.slice_from_end,
    "pick": shapes.pick,
    "has_rows": shapes.has_rows,
    "reduce": reductions.reduce,
    "average": reductions.average,
    "cumsum": reductions.cumsum,
    "argsort": reductions.argsort,
    "take": reductions.take,
    "matmul": reductions.matmul,
    "load": memory.load,
    "store": memory.write,
    "atomic": memory.write,
    "enabled": memory.enabled,
    "bounded": memory.bounded,
    "padded": memory.padded,
    "valid": memory.valid,
    "fill": memory.fill,
    "received": memory.received,
    "definite": memory.definite,
    "check": memory.check,
    "assume": memory.check,
    **dict.fromkeys(("carry_in", "carry_out"), lambda state, op, a, *_: (a, state.edges(op.operands[0]))),
}


class Rewriter(State):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._steps = Steps(function).places if self.has_edges else {}
        self._varying: dict[Value, dict[Part, None]] = defaultdict(dict)
        """For each argument of a loop, the parts that have been seen to change."""
        self._latest: dict[Value, Edges] = defaultdict(Edges)
        """And the edges of its next value, whose origins it comes to have."""

    def rebuild(self, region: Region) -> None:
        for op in region.ops:
            self.builder.span = op.span
            operands = [self.values[operand] for operand in op.operands]
            if op.regions:
                (self._if if op.name == "if" else self._loop)(op, *operands)
                continue
            if op.name in _RULES:
                result, edges = _RULES[op.name](self, op, *operands)
            elif op.results and op.result in self._steps:
                result, edges = accumulate(self, op, self._steps[op.result], operands)
            else:
                result = self.builder.copy(op, operands)
                edges = self.combined(op.operands, result.shape) if result else Edges()
            if result is not None:
                self.values[op.result], self.known[op.result] = result, edges

    def _if(self, op: Op, condition: Value) -> None:
        self.require_value(op.operands[0], "branch on")
        branches = Region(), Region()
        for region, branch in zip(op.regions, branches):
            with self.inside(branch):
                self.rebuild(region)
        self.builder.span = op.span
        choice = Op("if", [condition], (), {}, branches, op.span)
        # Equal pairs share a result, so that limits which were one before the branch are one after it.
        joined: dict[tuple[Value, ...], Value] = {}

        def join(pair: Sequence[Value], result: Value) -> Value:
            if tuple(pair) not in joined:
                joined[tuple(pair)] = result
                choice.results.append(result)
                for branch, value in zip(branches, pair):
                    branch.yields.append(value)
            return joined[tuple(pair)]

        def passed(side: Parts, part: Part, branch: Region) -> Value:
            with self.inside(branch):
                return side.passed(part)

        for slot, *sources in zip(op.results, *(region.yields for region in op.regions)):
            a, b = pair = [self.values[source] for source in sources]
            bounds = min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])
            self.values[slot] = a if a is b else join(pair, Value(a.type, choice, bounds))
            sides, arrivals = [Parts.of(self, source) for source in sources], {}
            for part in sides[0].differences(sides[1]):
                pair = [passed(side, part, branch) for side, branch in zip(sides, branches)]
                arrivals[part] = join(pair, part.arrival(slot.shape, choice))
            self.known[slot] = sides[0].edges(arrivals, origins_of(map(self.edges, sources)))
        self.builder.region.ops.append(choice)

    def _loop(self, op: Op, count: Value, proceed: Value, *initial: Value) -> None:
        """It assumes that no edge changes, and rebuilds the body until it carries all those that do."""
        old = op.regions[0]
        counter, *slots = old.arguments
        self.require_value(op.operands[0], "loop up to")
        self.require_value(op.operands[1], "branch on")
        starts = [Parts.of(self, source) for source in op.operands[2:]]
        varying = [self._varying[slot] for slot in slots]

        def arrive(values: Sequence[Value], maker: Op | None) -> list[Value]:
            """Gives the carried tiles new values, and lists those with the parts that vary."""
            extras: list[Value] = []
            for value, slot, source, start in zip(values, slots, op.operands[2:], starts):
                arrivals = {part: part.arrival(slot.shape, maker) for part in self._varying[slot]}
                origins = origins_of([self.edges(source), self._latest[slot]])
                self.values[value], self.known[value] = (
                    Value(slot.type, maker),
                    start.edges(arrivals, origins),
                )
                extras += arrivals.values()
            return [*(self.values[value] for value in values), *extras]

        def leave(sides: Sequence[Parts]) -> list[Value]:
            return [side.passed(part) for side, parts in zip(sides, varying) for part in parts]

        while True:
            self.values[counter] = Value(TileType(int64), bounds=(0, max(count.bounds[1] - 1, 0)))
            with self.inside(Region([self.values[counter], *arrive(slots, None)])) as body:
                self.rebuild(old)
                self.builder.span = op.span
                self.require_value(old.yields[0], "branch on")
                self._latest |= zip(slots, map(self.edges, old.yields[1:]))
                ends, known = [Parts.of(self, source) for source in old.yields[1:]], sum(map(len, varying))
                for parts, start, end in zip(varying, starts, ends):
                    parts |= dict.fromkeys(start.differences(end))
                if known == sum(map(len, varying)):
                    body.yields = [*(self.values[source] for source in old.yields), *leave(ends)]
                    break
        loop = self.builder.op(
            "loop", [count, proceed, *initial, *leave(starts)], (), [body], **op.attributes
        )
        loop.results = arrive(op.results, loop)

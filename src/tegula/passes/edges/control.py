"""Walks a function. The parts of a tile's edges that vary in a branch or a loop become extra values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from tegula.ir.copying import Copier
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.types import TileType, int64
from tegula.passes.edges import indexing, memory, reductions, scans, shapes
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
    "roll": shapes.roll,
    "slice": indexing.slice_from_start,
    "position": indexing.position,
    "window": indexing.window,
    "pick": indexing.pick,
    "look_up": indexing.look_up,
    "assign": indexing.assign,
    "has_rows": shapes.has_rows,
    "reduce": reductions.reduce,
    "average": reductions.average,
    "softmax": reductions.softmax,
    "scan": reductions.scan,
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
    **dict.fromkeys(("carry_in", "carry_out"), lambda state, op, a, *_: (a, state.edges(op["a"]))),
}


class EdgeRewriter:
    def __init__(self, function: Function) -> None:
        self.state = State(function)
        self.copier = Copier(self.state.builder, self._rebuilt, self.state.values)
        self._steps = Steps(function).places if self.state.has_edges else {}
        self._varying: dict[Value, dict[Part, None]] = defaultdict(dict)
        """For each argument of a loop, the parts that have been seen to change."""
        self._latest: dict[Value, Edges] = defaultdict(Edges)
        """And the edges of its next value, whose origins it comes to have."""

    def _rebuilt(self, copier: Copier, op: Op, operands: list[Value]) -> Sequence[Value] | None:
        state = self.state
        if op.name == "combine_rows":
            return scans.combine_rows(state, copier, op, *operands)
        if op.name == "associative_scan":
            return None
        if op.regions:
            (self._if if op.name == "if" else self._loop)(op, *operands)
            return [state.values[result] for result in op.results]
        if not (state.has_edges or op.definition.early):
            return None
        if op.name in _RULES:
            result, edges = _RULES[op.name](state, op, *operands)
        elif len(op.results) != 1:
            return None
        elif op.result in self._steps:
            result, edges = accumulate(state, op, self._steps[op.result], operands)
        else:
            result, edges = state.copy(op, operands), state.combined(op.operands, op.result.shape)
        if result is None:
            return []
        state.known[op.result] = edges
        return [result]

    def _if(self, op: Op, condition: Value) -> None:
        state = self.state
        state.require_value(op["condition"], "branch on")
        branches = Region(), Region()
        for region, branch in zip(op.regions, branches):
            with state.inside(branch):
                self.copier.inline(region)
        state.builder.span = op.span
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
            with state.inside(branch):
                return side.passed(part)

        for slot, *sources in zip(op.results, *(region.yields for region in op.regions)):
            a, b = pair = [state.values[source] for source in sources]
            bounds = min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])
            state.values[slot] = a if a is b else join(pair, Value(a.type, choice, bounds))
            sides, arrivals = [Parts.of(state, source) for source in sources], {}
            for part in sides[0].differences(sides[1]):
                pair = [passed(side, part, branch) for side, branch in zip(sides, branches)]
                arrivals[part] = join(pair, part.arrival(slot.shape, choice))
            state.known[slot] = sides[0].edges(arrivals, origins_of(map(state.edges, sources)))
        state.builder.region.ops.append(choice)

    def _loop(self, op: Op, count: Value, proceed: Value, *initial: Value) -> None:
        """It assumes that no edge changes, and rebuilds the body until it carries all those that do."""
        state, old = self.state, op.regions[0]
        counter, *slots = old.arguments
        state.require_value(op["count"], "loop up to")
        state.require_value(op["proceed"], "branch on")
        starts = [Parts.of(state, source) for source in op.rest]
        varying = [self._varying[slot] for slot in slots]

        def arrive(values: Sequence[Value], maker: Op | None) -> list[Value]:
            """Gives the carried tiles new values, and lists those with the parts that vary."""
            extras: list[Value] = []
            for value, slot, source, start in zip(values, slots, op.rest, starts):
                arrivals = {part: part.arrival(slot.shape, maker) for part in self._varying[slot]}
                origins = origins_of([state.edges(source), self._latest[slot]])
                state.values[value], state.known[value] = (
                    Value(slot.type, maker),
                    start.edges(arrivals, origins),
                )
                extras += arrivals.values()
            return [*(state.values[value] for value in values), *extras]

        def leave(sides: Sequence[Parts]) -> list[Value]:
            return [side.passed(part) for side, parts in zip(sides, varying) for part in parts]

        while True:
            state.values[counter] = Value(TileType(int64), bounds=(0, max(count.bounds[1] - 1, 0)))
            with state.inside(Region([state.values[counter], *arrive(slots, None)])) as body:
                self.copier.inline(old)
                state.builder.span = op.span
                state.require_value(old.yields[0], "branch on")
                self._latest |= zip(slots, map(state.edges, old.yields[1:]))
                ends, known = [Parts.of(state, source) for source in old.yields[1:]], sum(map(len, varying))
                for parts, start, end in zip(varying, starts, ends):
                    parts |= dict.fromkeys(start.differences(end))
                if known == sum(map(len, varying)):
                    body.yields = [*(state.values[source] for source in old.yields), *leave(ends)]
                    break
        loop = state.builder.op(
            "loop", [count, proceed, *initial, *leave(starts)], (), [body], **op.attributes
        )
        loop.results = arrive(op.results, loop)

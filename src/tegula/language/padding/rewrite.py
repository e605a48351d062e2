"""Rebuilds a function, carrying valid regions through `if` and loops as extra values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.types import TileType, bool_, int64
from tegula.language.absence import is_mark
from tegula.language.padding.accumulators import accumulate, coverage_of, final_validity
from tegula.language.padding.flow import Flow
from tegula.language.padding.rules import rebuild
from tegula.language.padding.state import Coverage, State
from tegula.language.padding.validity import Axis, Interval, Ragged, Validity, all_axes, extent_of


def apply_padding_rules(function: Function, unrolled: Mapping[Value, Value]) -> Function:
    """`unrolled` pairs the marks at the start and the end of unrolled iterations."""
    rewriter = _Rewriter(function, Flow(function, unrolled))
    rewriter.rebuild_ops(function.body)
    return Function(function.name, rewriter.builder.region, function.names)


class _Rewriter(State):
    def rebuild_ops(self, region: Region) -> None:
        for op in region.ops:
            self.builder.span = op.span
            operands = [self.values[operand] for operand in op.operands]
            if op.regions:
                (self._if if op.name == "if" else self._loop)(op, *operands)
            elif op.results and is_mark(op.result):
                self._mark(op.operands[0], op.result)
            elif op.results and op.result in self.flow.previous:
                self.values[op.result] = accumulate(self, op, operands)
            elif op.name != "check" or not operands[0].constant:
                result, validity = rebuild(self, op, operands)
                if result is not None:
                    self.values[op.result], self.validities[op.result] = result, validity

    def _mark(self, source: Value, mark: Value) -> None:
        """Passes a value into or out of an unrolled iteration."""
        self.values[mark], start = self.values[source], self.flow.starts.get(mark)
        if start in self.flow.recurrent and start.shape == mark.shape:
            self._require_no_loss(start, source)
        if mark in self.flow.accumulating:
            self.coverages[mark] = coverage_of(self, source, mark.shape)
        elif start in self.flow.accumulating and source in self.coverages:
            # The next iteration takes up the coverage, and code after the loop the region.
            self.coverages[mark] = self.coverages[source]
            self.validities[mark] = final_validity(self, self.coverages[mark], mark.shape)
        else:
            self.validities[mark] = self.validity(source)

    def _pack(self, source: Value, slot: Value) -> list[Value]:
        """The values that carry `source` and its region into `slot`, a result or an argument."""
        packed, builder = [self.values[source]], self.builder
        if slot in self.flow.accumulating:
            coverage = coverage_of(self, source, source.shape)
            return [*packed, coverage.seen, *coverage.bounds]
        validity = self.validity(source)
        if slot in self.flow.limited and not slot.is_buffer:
            for axis in all_axes(slot.shape):
                packed += self.regions.interval(validity, slot.shape, axis)
        if slot in self.flow.ragged and not slot.is_buffer:
            flag, mask = validity.ragged or (builder.constant(False, bool_), builder.constant(True, bool_))
            packed += [flag, builder.broadcast(mask, slot.shape)]
        return packed

    def _unpack(
        self, destination: Value, slot: Value, packed: Iterator[Value], axes: frozenset[Axis]
    ) -> None:
        """The reverse of `_pack`. Only `axes` may be limited."""
        self.values[destination] = next(packed)

        def positions(axis: Axis, count: int) -> list[Value]:
            values = list(islice(packed, count))
            for value in values:
                value.bounds = max(value.bounds[0], 0), min(value.bounds[1], extent_of(slot.shape, axis))
            return values

        if slot in self.flow.accumulating:
            seen = next(packed)
            bounds = tuple(bound for axis in all_axes(slot.shape) for bound in positions(axis, 2))
            self.coverages[destination] = Coverage(seen, bounds, axes)
        elif slot in self.flow.limited and not slot.is_buffer:
            intervals = {axis: Interval(*positions(axis, 4)) for axis in all_axes(slot.shape)}
            ragged = Ragged(*islice(packed, 2)) if slot in self.flow.ragged else None
            self.validities[destination] = Validity({a: intervals[a] for a in intervals if a in axes}, ragged)

    def _limited_axes(self, sources: Sequence[Value], slot: Value) -> frozenset[Axis]:
        covering = slot in self.flow.accumulating
        found = [
            self.coverages[s].axes if covering and s in self.coverages else self.validity(s).intervals
            for s in sources
        ]
        return frozenset().union(*found)

    def _if(self, op: Op, condition: Value) -> None:
        branches = []
        for region in op.regions:
            with self.builder.inside(Region()) as branch:
                self.rebuild_ops(region)
                branch.yields = [
                    v for source, slot in zip(region.yields, op.results) for v in self._pack(source, slot)
                ]
            branches.append(branch)
        self.builder.span = op.span
        choice = self.builder.op("if", [condition], (), branches)
        pairs = list(zip(branches[0].yields, branches[1].yields))
        # What both branches agree on comes from outside them, and is better known under its own name.
        joined = {
            pair: choice.add_result(pair[0].type) for pair in dict.fromkeys(pairs) if pair[0] is not pair[1]
        }
        for (a, b), result in joined.items():
            result.bounds = min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])
        for side, branch in enumerate(branches):
            branch.yields = [pair[side] for pair in joined]
        packed = (joined.get(pair, pair[0]) for pair in pairs)
        for slot, *sources in zip(op.results, *(region.yields for region in op.regions)):
            self._unpack(slot, slot, packed, self._limited_axes(sources, slot))

    def _loop(self, op: Op, count: Value, proceed: Value, *_: Value) -> None:
        old = op.regions[0]
        slots, following = old.arguments[1:], old.yields[1:]
        initial = [
            value for source, slot in zip(op.operands[2:], slots) for value in self._pack(source, slot)
        ]
        iteration = self.values[old.arguments[0]] = Value(
            TileType(int64), bounds=(0, max(count.bounds[1] - 1, 0))
        )
        with self.builder.inside(Region([iteration, *(Value(value.type) for value in initial)])) as body:
            packed = iter(body.arguments[1:])
            for source, slot in zip(op.operands[2:], slots):
                accumulates = slot in self.flow.accumulating
                axes = self._limited_axes([source], slot) if accumulates else frozenset(all_axes(slot.shape))
                self._unpack(slot, slot, packed, axes)
            self.rebuild_ops(old)
            body.yields = [self.values[old.yields[0]]]
            for slot, source in zip(slots, following):
                if slot in self.flow.recurrent:
                    self._require_no_loss(slot, source)
                body.yields += self._pack(source, slot)
        self.builder.span = op.span
        types = [value.type for value in initial]
        packed = iter(
            self.builder.op("loop", [count, proceed, *initial], types, [body], **op.attributes).results
        )
        for result, slot, *sources in zip(op.results, slots, op.operands[2:], following):
            self._unpack(result, slot, packed, self._limited_axes(sources, slot))
            if slot in self.flow.accumulating and result not in self.flow.accumulating:
                self.validities[result] = final_validity(self, self.coverages.pop(result), result.shape)

    def _require_no_loss(self, carried: Value, following: Value) -> None:
        regions, builder = self.regions, self.builder
        before, after = self.validity(carried), self.validity(following)
        builder.span = following.op.span if following.op else builder.span
        lost = builder.any(
            regions.escapes(regions.interval(before, carried.shape, axis), span)
            for axis, span in after.intervals.items()
        )
        if dropped := after.intervals.get(None):
            # No tile has a dropped axis to compare with, but a limited one has elements to lose.
            vanishes = builder.apply("less_equal", dropped.stop, dropped.start)
            lost = builder.any([lost, builder.all([vanishes, regions.sets_limit(before.intervals.values())])])
        problem = "this update of a loop's tile would lose elements that are present in it"
        self.refuse(builder.all([lost, regions.any_present(before)]), [following], problem)

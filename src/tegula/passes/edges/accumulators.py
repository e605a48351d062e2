"""Accumulators: which operations are their steps, and what a step does at an edge."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable

from tegula.ir.nodes import Function, Op, Value, reached, region_flows
from tegula.ir.ops import Effect
from tegula.ir.types import Shape
from tegula.passes.edges.covers import Axis, Cover, Interval, extent_of
from tegula.passes.edges.extents import Edges, origins_of
from tegula.passes.edges.reductions import Rebuilt
from tegula.passes.edges.state import State

_EITHER_SIDE = "add", "mul", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"
_PLACES: dict[str, tuple[int, ...]] = {**dict.fromkeys(_EITHER_SIDE, (0, 1)), "sub": (0,), "where": (1, 2)}
"""For each kind of step, the operands that may be the accumulator."""
_PASSING = "convert", "broadcast", "carry_in", "carry_out"


def _flows(op: Op) -> Iterable[tuple[Value, Value]]:
    if op.definition.effect is Effect.NESTED:
        return region_flows(op)
    if op.regions:
        return itertools.product(op.inputs(), [*op.results, *op.regions[0].arguments])
    return itertools.product([op["a"]] if op.name == "carry_out" else op.operands, op.results)


class Steps:
    """Finds the variables that loops update by steps alone."""

    def __init__(self, function: Function) -> None:
        self.places: dict[Value, list[int]] = {}
        """For each step, the operands that are the accumulator so far. The first is the nearest to it."""
        self._users: dict[Value, list[Value]] = defaultdict(list)
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        self._order: dict[Value, int] = {}
        ops = list(function.body.walk())
        for place, op in enumerate(ops):
            for source, user in _flows(op):
                self._users[source].append(user)
                self._sources[user].append(source)
            for values in op.results, *(region.arguments for region in op.regions):
                self._order |= dict.fromkeys(values, place)
        self._limited = reached([op.result for op in ops if op.name in ("bounded", "valid")], self._users)

        # Outer loops come first, since an accumulation may run through the loops inside them.
        for place, op in enumerate(ops):
            if op.name == "loop":
                body = op.regions[0]
                last = place + sum(1 for _ in body.walk())
                for argument, following in zip(body.arguments[1:], body.yields[1:]):
                    self._classify(argument, following, last)
            elif op.name == "carry_out":
                self._classify(op["carried_in"], op["a"], place)

    def _classify(self, argument: Value, following: Value, last: int) -> None:
        """`following` is the next value of `argument`. The iteration ends at the place `last`."""
        if following not in self._limited:
            return
        first = self._order[argument]
        dependent = reached([argument], self._users, lambda value: first < self._order[value] <= last)
        distances = self._distances(argument, dependent)
        seen, steps, pending = {argument}, {}, [following]
        while pending:
            # A value that is not computed from the carried one replaces it.
            if (value := pending.pop()) in seen or value not in dependent:
                continue
            if value not in distances:
                return
            seen.add(value)
            if value.op and value.op.name in _PLACES:
                operands = value.op.operands
                places = [place for place in _PLACES[value.op.name] if operands[place] in distances]
                places.sort(key=lambda place: distances[operands[place]])
                steps[value] = places if value.op.name == "where" else places[:1]
                pending += [operands[place] for place in steps[value]]
            else:
                pending += self._sources[value]
        for value, places in steps.items():
            self.places.setdefault(value, places)

    def _distances(self, argument: Value, dependent: set[Value]) -> dict[Value, tuple[int, int]]:
        """The values that steps lead to. In `0.9 * a + a * u`, the term without edges is the nearer."""
        distances: dict[Value, tuple[int, int]] = {}
        serial = itertools.count(1)
        pending = [((0, 0), 0, argument)]
        while pending:
            (ragged, steps), _, value = heapq.heappop(pending)
            if value in distances:
                continue
            distances[value] = ragged, steps
            for user in filter(dependent.__contains__, self._users[value]):
                op = user.op
                if op is None or op.definition.effect is Effect.NESTED or op.name in _PASSING:
                    heapq.heappush(pending, ((ragged, steps), next(serial), user))
                elif any(op.operands[place] is value for place in _PLACES.get(op.name, ())):
                    has_edges = any(each in self._limited for each in op.operands if each is not value)
                    heapq.heappush(pending, ((ragged + has_edges, steps + 1), next(serial), user))
        return distances


def accumulate(state: State, op: Op, places: list[int], operands: list[Value]) -> Rebuilt:
    """A step leaves the accumulator as it is wherever the update does not count."""
    shape, result = op.result.shape, state.copy(op, operands)
    assert result is not None
    before = state.combined([op.operands[place] for place in places], shape)
    update = state.combined([each for place, each in enumerate(op.operands) if place not in places], shape)
    if not update:
        return result, before
    state.require_defined(update, shape, "accumulate", within=before.kept)
    counted = state.extents.counted(update, shape)

    # Where the accumulator itself is absent, or the update is its own, there is nothing to preserve.
    own = update.received.besides(update.received.besides(before.received))
    limits = counted.besides(before.present).besides(own)
    # A product is already 0 beyond its bounds, and a bare sum lets it accumulate in place.
    is_product = op.name == "add" and all(
        each[1 - places[0]].made_by("matmul") for each in (op.operands, operands)
    )
    if limits and not (is_product and not limits.gaps and not update.received.without([None])):
        result = state.selected(limits, shape, result, operands[places[0]])
    return result, updated(state, before, update, counted, shape)


def updated(state: State, before: Edges, update: Edges, counted: Cover, shape: Shape) -> Edges:
    """An accumulator's edges after it has taken in the `counted` elements of an update."""
    builder, covers = state.builder, state.covers
    unpadded = covers.join(_in_full(state, before, shape), _in_full(state, update, shape), shape)
    if not counted:
        return before._replace(unpadded=unpadded)
    is_filled, intervals = covers.is_filled(counted), dict(counted.intervals)
    for axis, each in intervals.items() if len(intervals) > 1 else ():
        intervals[axis] = each._replace(stop=builder.where(is_filled, each.stop, 0))
    is_binding = builder.any([covers.is_binding(counted), builder.invert(is_filled)])
    intervals[None] = covers.limit(0, covers.interval(counted, shape, None).stop, is_binding)
    brought = Cover(intervals, counted.gaps)
    reach = before.reached
    if reach and counted.besides(before.present):
        reach = _reaching(state, reach, update, brought, is_filled, shape)
    received = covers.join(before.received, brought, shape)
    origins = origins_of([before, update]) if before.present else before.origins
    return state.extents.tidied(Edges(before.present, reach, before.kept, received, unpadded, origins))


def _in_full(state: State, edges: Edges, shape: Shape) -> Cover:
    """Along an axis where a padded tile has any data, it gives an accumulator something everywhere."""
    builder, covers, data = state.builder, state.covers, edges.unpadded
    intervals = {}
    for axis, own in data.intervals.items():
        is_limited = covers.interval(edges.received, shape, axis).binding
        is_full = builder.all([builder.apply("less", own.start, own.stop), builder.invert(is_limited)])
        start, stop = (
            builder.where(is_full, 0, own.start),
            builder.where(is_full, extent_of(shape, axis), own.stop),
        )
        is_cut = covers.interval(edges.kept, shape, axis).binding
        intervals[axis] = Interval(start, builder.where(is_cut, 0, stop), own.binding)
    return Cover(intervals)


def _reaching(
    state: State, reach: Cover, update: Edges, brought: Cover, is_filled: Value, shape: Shape
) -> Cover:
    """An update outside a loaded accumulator is undefined. A made one fits it, even if it is cut."""
    builder, covers = state.builder, state.covers
    sized = update.reached
    beyond: dict[Axis, Interval] = {}
    for axis, own in reach.intervals.items():
        if axis and axis in sized.intervals:
            binding = builder.all([own.binding, sized.intervals[axis].binding])
            beyond[axis] = covers.limit_if(binding, *brought.intervals[axis][:2], extent_of(shape, axis))
    gaps = {key: each for key, each in brought.gaps.items() if key <= reach.intervals.keys()}
    reach = covers.join(reach, Cover(beyond, gaps), shape)
    if rows := reach.intervals.get(None):
        is_met = builder.all([is_filled, covers.is_binding(sized)])
        reach = reach.with_interval(None, rows._replace(stop=builder.where(is_met, 1, rows.stop)))
    return reach

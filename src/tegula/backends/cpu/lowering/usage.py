"""How each value is used: where, by which loops, over which of its elements, and where it ends up."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from tegula.backends.cpu.costs import SHORT_AXIS
from tegula.backends.cpu.lowering.joint_stores import JointStores
from tegula.ir.nodes import Function, Op, Region, Value, region_flows

_REARRANGING = frozenset({"load", "broadcast", "reshape", "transpose", "slice", "take", "speculate"})
_MASK_DEPTH = 12
_MANY_SINKS = 8
_MAX_HULL_ENDS = 6


class Within(NamedTuple):
    """The positions of a negative axis from the least of some starts up to the greatest of some stops."""

    axis: int
    starts: tuple[Value, ...]
    stops: tuple[Value, ...]
    shifts: tuple[int, int] = (0, 0)
    """What is added to that start and to that stop."""

    def hull(self, other: Within) -> Within:
        starts, stops = (
            tuple(dict.fromkeys(e)) for e in (self.starts + other.starts, self.stops + other.stops)
        )
        shifts = min(self.shifts[0], other.shifts[0]), max(self.shifts[1], other.shifts[1])
        return Within(self.axis, starts, stops, shifts)


Demand = frozenset[Within | Value]
"""Conditions that hold at every element which is ever used: intervals, and bool scalars."""
EVERYWHERE: Demand = frozenset()


class TileUsage:
    def __init__(self, function: Function) -> None:
        self.stores = JointStores(function, is_lazy)
        self.spans: dict[Op | Region, range] = {}
        """The steps that each operation and region takes up. A region yields in its last step."""
        self.defined: dict[Value, int] = {}
        self.uses: dict[Value, list[int]] = defaultdict(list)
        self._number(function.body, 0)

        self.demands: dict[Value, Demand] = {}
        self.slots: dict[Value, Value] = {}
        """The loop argument or `if` result whose memory a value would best be made in."""
        self.repeats: dict[Value, float] = defaultdict(lambda: 1)
        """How often each element would be computed, if the value were not stored."""
        self._sliced: dict[Value, float] = defaultdict(float)
        """How many elements slices take from a value."""
        self._sinks: dict[Value, frozenset[object]] = defaultdict(frozenset)
        self._widest: dict[Value, int] = defaultdict(int)
        self._analyse(function.body, -1)

    def _number(self, region: Region, step: int) -> int:
        first = step
        self.defined.update(dict.fromkeys(region.arguments, step))
        for op in self.stores.in_order(region):
            start = step = step + 1
            for operand in op.operands:
                self.uses[operand].append(step)
            for inner in op.regions:
                step = self._number(inner, step + 1)
            self.spans[op] = range(start, step + 1)
            self.defined.update(dict.fromkeys(op.results, step))
        for value in region.yields:
            self.uses[value].append(step + 1)
        self.spans[region] = range(first, step + 2)
        return step + 1

    def _analyse(self, region: Region, loop_start: int, results: Sequence[Value] = ()) -> None:
        """`results` are those of the `if` that the region is a branch of."""
        for value, result in zip_longest(region.yields, results):
            self._use(value, self.demands.get(result, EVERYWHERE), frozenset([(region, value)]), loop_start)
        for op in reversed(self.stores.in_order(region)):
            for result in op.results:
                # Here the work of several loops last coincides.
                is_shared = len(self._sinks[result]) > min(self._widest[result], _MANY_SINKS - 1)
                self._repeat(result, max(1 + is_shared, self._sliced[result] / _size(result)))
            self._note_slots(op)
            for inner in op.regions:
                if op.name == "loop":
                    self._analyse(inner, self.spans[inner].start)
                else:
                    self._analyse(inner, loop_start, op.results)
            lazy = is_lazy(op)
            sinks = self._sinks[op.result] if lazy else frozenset(self.stores.group_of(op)[-1:])
            for operand, demand in zip(op.operands, self._operand_demands(op)):
                self._use(operand, demand, sinks, loop_start)
                if lazy and op.name not in ("load", "concat") and not _stacks(op):
                    self._repeat(operand, _size(op.result) / _size(operand))
            if op.name == "slice":
                self._sliced[op["a"]] += max(_size(op.result), self._sliced[op.result])

    def _repeat(self, value: Value, count: float) -> None:
        self.repeats[value] = max(self.repeats[value], count)

    def is_multiplied(self, value: Value) -> bool:
        return any(isinstance(sink, Op) and sink.name == "matmul" for sink in self._sinks[value])

    def _use(self, value: Value, demand: Demand, sinks: frozenset[object], loop_start: int) -> None:
        fitting = (
            c
            for c in demand
            if isinstance(c, Value) or (value.shape[c.axis :][:1] != (1,) and -c.axis <= len(value.shape))
        )
        own = frozenset(fitting)
        self.demands[value] = self._either(self.demands.get(value, own), own)
        self._widest[value] = max(self._widest[value], len(sinks))
        # A few sinks are enough to tell that there are several.
        if len(self._sinks[value]) < _MANY_SINKS:
            self._sinks[value] |= sinks
        if self.defined[value] < loop_start:
            self.repeats[value] = math.inf

    def _either(self, some: Demand, other: Demand) -> Demand:
        """What holds wherever one of two demands does."""
        common = some & other
        spans = [
            {c.axis: c for c in sorted(demand - common, key=self.order) if isinstance(c, Within)}
            for demand in (some, other)
        ]
        pairs = ((spans[0][axis], spans[1][axis]) for axis in spans[0].keys() & spans[1].keys())
        hulls = (a.hull(b) for a, b in pairs)
        return common.union(hull for hull in hulls if len(hull.starts + hull.stops) <= _MAX_HULL_ENDS)

    def order(self, condition: Within | Value) -> tuple[int, ...]:
        """A key that is the same in every process."""
        if isinstance(condition, Within):
            return (
                condition.axis,
                *condition.shifts,
                *(self.defined[end] for end in condition.stops + condition.starts),
            )
        return 0, self.defined[condition]

    def _note_slots(self, op: Op) -> None:
        if op.name == "matmul" and op.result in self.slots:
            self.slots.setdefault(op["acc"], self.slots[op.result])
        if op.name == "put" and op.result in self.slots:
            self.slots.setdefault(op["a"], self.slots[op.result])
        for source, destination in region_flows(op):
            if destination.op is None or op.name == "if":
                self.slots.setdefault(source, destination)
            elif destination in self.slots:
                self.slots.setdefault(
                    op.regions[0].arguments[1 + op.results.index(destination)], self.slots[destination]
                )

    def _operand_demands(self, op: Op) -> list[Demand]:
        demands = [EVERYWHERE] * len(op.operands)
        wanted = self.demands.get(op.result, EVERYWHERE) if op.results else EVERYWHERE
        if op.definition.elementwise or op.name == "broadcast":
            demands = [wanted] * len(op.operands)
            if op.name == "where":
                demands[1] = wanted.union(_conditions(op["mask"]))
        elif op.name == "transpose":
            order = op.attributes["axes"]
            demands[0] = frozenset(
                c if isinstance(c, Value) else c._replace(axis=order[c.axis] - len(order)) for c in wanted
            )
        elif op.name in ("slice", "reshape"):
            demands[0] = frozenset(
                filter(None, (c if isinstance(c, Value) else _before(op, c) for c in wanted))
            )
        elif op.name == "reduce":
            demands[0] = frozenset(_conditions(op["mask"]))
        elif op.name in ("store", "atomic"):
            demands[3] = frozenset(_conditions(op["mask"]))
        elif op.name == "matmul":
            demands[:2] = (
                frozenset(
                    Within(axis, (op[f"{n}_start"],), (op[f"{n}_stop"],)) for axis, n in zip((-2, -1), names)
                )
                for names in ("mk", "kn")
            )
        return demands


def is_lazy(op: Op) -> bool:
    """Whether it only makes a function of the index."""
    if op.name == "reduce":
        return _size(op["a"]) <= SHORT_AXIS * _size(op.result)
    if op.name == "concat":
        return op.result.shape[op.attributes["axis"]] <= SHORT_AXIS
    return op.definition.elementwise or op.name in _REARRANGING


def _before(op: Op, span: Within) -> Within | None:
    """Where the positions of a slice or a reshape lie in its operand, if they are still an interval."""
    if op.name == "slice":
        start, (low, high) = op.attributes["starts"][span.axis], span.shifts
        is_whole = op.attributes["steps"][span.axis] == 1
        return span._replace(shifts=(low + start, high + start)) if is_whole else None
    old, new = op["a"].shape, op.result.shape
    same = (
        axis
        for axis in range(-len(old), 0)
        if old[axis] == new[span.axis] and math.prod(old[axis:]) == math.prod(new[span.axis :])
    )
    return next((span._replace(axis=axis) for axis in same), None)


def _size(value: Value) -> int:
    return math.prod(value.shape)


def _stacks(op: Op) -> bool:
    """Whether it is a `where` that puts one source after the other, and so uses each element once."""
    test = op["mask"].made_by("equal") if op.name == "where" else None
    if not test or not test["a"].made_by("iota") or test["b"].constant is None:
        return False
    return op.result.shape[0] == 2 and all(each.shape == op.result.shape[1:] for each in op.named("a", "b"))


def _conditions(mask: Value, depth: int = _MASK_DEPTH) -> Iterator[Within | Value]:
    """Some of what holds wherever the mask does."""
    if depth and (op := mask.made_by("bitwise_and", "broadcast")):
        for operand in set(op.operands):
            yield from _conditions(operand, depth - 1)
    elif op := mask.made_by("interval"):
        yield Within(-len(mask.shape), (op["start"],), (op["stop"],))
    elif not mask.shape:
        yield mask

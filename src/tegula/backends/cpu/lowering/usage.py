"""How each value is used: where, by which loops, over which of its elements, and where it ends up."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from tegula.ir.nodes import Function, Op, Region, Value, region_flows

LAZY = frozenset({"load", "broadcast", "reshape", "transpose", "slice", "take", "speculate"})
"""With the elementwise operations, those that only make a function of the index."""
_MASK_DEPTH = 12
_MANY_SINKS = 8
_MAX_HULL_ENDS = 6


class Within(NamedTuple):
    """The positions of a negative axis from the least of some starts up to the greatest of some stops."""

    axis: int
    starts: tuple[Value, ...]
    stops: tuple[Value, ...]


Demand = frozenset[Within | Value]
"""Conditions that hold at every element which is ever used: intervals, and bool scalars."""
EVERYWHERE: Demand = frozenset()


class TileUsage:
    def __init__(self, function: Function) -> None:
        self.spans: dict[Op | Region, range] = {}
        """The steps that each operation and region takes up. A region yields in its last step."""
        self.defined: dict[Value, int] = {}
        self.uses: dict[Value, list[int]] = defaultdict(list)
        self._number(function.body, 0)

        self.demands: dict[Value, Demand] = {}
        self.slots: dict[Value, Value] = {}
        """The loop argument or `if` result whose memory a value would best be made in."""
        self.shared: set[Value] = set()
        """Values at which the work of several loops last coincides."""
        self.repeated: set[Value] = set()
        """Values that some use would compute several times over: by broadcasting, or in an inner loop."""
        self._sinks: dict[Value, frozenset[object]] = defaultdict(frozenset)
        self._widest: dict[Value, int] = defaultdict(int)
        self._analyse(function.body, -1)

    def _number(self, region: Region, step: int) -> int:
        first = step
        self.defined.update(dict.fromkeys(region.arguments, step))
        for op in region.ops:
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
        for op in reversed(region.ops):
            for result in op.results:
                if len(self._sinks[result]) > min(self._widest[result], _MANY_SINKS - 1):
                    self.shared.add(result)
            self._note_slots(op)
            for inner in op.regions:
                if op.name == "loop":
                    self._analyse(inner, self.spans[inner].start)
                else:
                    self._analyse(inner, loop_start, op.results)
            lazy = op.definition.elementwise or op.name in LAZY
            sinks = self._sinks[op.result] if lazy else frozenset([op])
            for operand, demand in zip(op.operands, self._operand_demands(op)):
                self._use(operand, demand, sinks, loop_start)
                if lazy and op.name != "load" and _size(operand) < _size(op.result) and not _stacks(op):
                    self.repeated.add(operand)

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
            self.repeated.add(value)

    def _either(self, some: Demand, other: Demand) -> Demand:
        """What holds wherever one of two demands does."""
        common = some & other
        spans = [
            {c.axis: c for c in sorted(demand - common, key=self.order) if isinstance(c, Within)}
            for demand in (some, other)
        ]
        pairs = ((spans[0][axis], spans[1][axis]) for axis in spans[0].keys() & spans[1].keys())
        hulls = (
            Within(a.axis, *(tuple(dict.fromkeys(ends)) for ends in (a.starts + b.starts, a.stops + b.stops)))
            for a, b in pairs
        )
        return common.union(hull for hull in hulls if len(hull.starts + hull.stops) <= _MAX_HULL_ENDS)

    def order(self, condition: Within | Value) -> tuple[int, ...]:
        """A key that is the same in every process."""
        if isinstance(condition, Within):
            return condition.axis, *(self.defined[end] for end in condition.stops + condition.starts)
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
        elif op.name == "reduce":
            demands[0] = frozenset(_conditions(op["mask"]))
        elif op.name in ("store", "atomic"):
            demands[3] = frozenset(_conditions(op["mask"]))
        elif op.name == "matmul":
            m, k, n = ([(op[f"{axis}_start"],), (op[f"{axis}_stop"],)] for axis in "mkn")
            demands[:2] = (
                frozenset([Within(-2, *rows), Within(-1, *columns)]) for rows, columns in ((m, k), (k, n))
            )
        return demands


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

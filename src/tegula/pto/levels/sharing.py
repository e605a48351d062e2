"""Decides which level 1 tiles are held in one buffer, so that few copies are needed."""

from __future__ import annotations

from bisect import bisect_left, insort
from dataclasses import dataclass

from tegula.pto.instructions import INSTRUCTIONS
from tegula.pto.syntax import PtoBlock, PtoFunction, PtoOp, PtoValue, channels, lanes
from tegula.pto.types import PtoTile

# Each operation takes three steps: it copies what it goes into, it reads, and it writes.
_COPY, _READ, _WRITE, _STEPS = range(4)


@dataclass(eq=False)
class Group:
    """Tiles that are never live together."""

    members: list[PtoValue]
    intervals: list[tuple[int, int]]
    """In order, and inclusive."""

    def is_free(self, first: int, last: int) -> bool:
        place = bisect_left(self.intervals, (last + 1, 0))
        return not place or self.intervals[place - 1][1] < first


class Sharing:
    """Every tile that crosses the edge of a region is copied, and then most copies are undone."""

    def __init__(self, function: PtoFunction, locations: dict[PtoValue, str]) -> None:
        self._locations = locations
        self._copies: list[PtoOp] = []
        self._isolate(function.body)
        self.starts: dict[PtoOp, int] = {}
        self.anchors: dict[PtoValue, tuple[int, int, PtoOp]] = {}
        """The depth and the first step of the operation that defines a tile, and that operation."""
        self._lives: dict[PtoValue, list[int]] = {}
        self._loops: list[tuple[int, list[PtoValue]]] = []
        self._number(function.body, 0, 0)
        self.groups = {value: Group([value], [(first, last)]) for value, (first, last) in self._lives.items()}
        ops = list(function.body.walk())
        for members in (sum(lane, ()) for op in ops for lane in lanes(op)):
            for member in members[1:] if isinstance(members[0].type, PtoTile) else ():
                self._merge(members[0], member, forced=True)
        for op in ops:
            if op.into and not self._merge(op.into, op.result):
                intervals = self.groups[op.result].intervals
                intervals[0] = self.starts[op] + _COPY, intervals[0][1]
        for op in (*self._copies, *(op for op in ops if op.name == "pto.tmatmul.acc")):
            self._merge(op.operands[0], op.result)

    def is_needless(self, op: PtoOp) -> bool:
        return op.literal == "crossing" and self.groups[op.operands[0]] is self.groups[op.result]

    def _isolate(self, block: PtoBlock) -> None:
        ops, block.ops = block.ops, []
        for op in ops:
            for region in op.regions:
                self._isolate(region)
            owners = {id(region.yields): region for region in op.regions}
            for sources, ends in channels(op):
                for items, start in sources:
                    # Copying twice makes all the copies happen as if at once.
                    for _ in range(2):
                        items[start:] = [
                            self._copy(owners.get(id(items), block), op, value, end)
                            for value, end in zip(items[start:], ends[-1].values)
                        ]
            block.ops.append(op)

    def _copy(self, block: PtoBlock, op: PtoOp, value: PtoValue, end: PtoValue) -> PtoValue:
        if not isinstance(value.type, PtoTile):
            return value
        copy = block.add("pto.tmov", op.place, [value], value.type, literal="crossing")
        copy.name, self._locations[copy] = end.name, self._locations.get(end, "vec")
        self._copies.append(block.ops[-1])
        return copy

    def _number(self, block: PtoBlock, step: int, depth: int) -> int:
        for op in block.ops:
            start = self.starts[op] = step
            self._use(op.operands, step + _READ)
            if op.name in INSTRUCTIONS:
                scratch = op.operands[len(INSTRUCTIONS[op.name].inputs) :]
                self._use(scratch, step + _WRITE)
            self._use([op.into] if op.into else [], step + _COPY)
            step += _STEPS
            if is_loop := op.regions and op.name != "scf.if":
                self._loops.append((start, []))
            for region in op.regions:
                self._define(region.arguments, step, (depth, start, op))
                step = self._number(region, step + 1, depth + 1)
                self._use(region.yields, step)
                step += 1
            if is_loop:
                # What enters a loop must last through every turn.
                self._use(self._loops.pop()[1], step - 1)
            in_place = op.literal == "crossing" or (
                op.name in INSTRUCTIONS and INSTRUCTIONS[op.name].in_place
            )
            first = step if op.regions else start + (_WRITE if in_place else _READ)
            self._define(op.results, first, (depth, start, op))
            self._use(op.results, max(first, start + _WRITE))
            step += bool(op.regions)
        return step

    def _define(self, values: list[PtoValue], step: int, anchor: tuple[int, int, PtoOp]) -> None:
        for value in values:
            if isinstance(value.type, PtoTile):
                self._lives[value], self.anchors[value] = [step, step], anchor

    def _use(self, values: list[PtoValue], step: int) -> None:
        for value in values:
            if life := self._lives.get(value):
                life[1] = max(life[1], step)
                if self._loops and life[0] < self._loops[-1][0]:
                    self._loops[-1][1].append(value)

    def _merge(self, a: PtoValue, b: PtoValue, forced: bool = False) -> bool:
        small, large = sorted((self.groups[a], self.groups[b]), key=lambda group: len(group.members))
        if small is large:
            return True
        apart = self._locations.get(a, "vec") != self._locations.get(b, "vec")
        if not forced and (apart or not all(large.is_free(*interval) for interval in small.intervals)):
            return False
        for interval in small.intervals:
            insort(large.intervals, interval)
        large.members += small.members
        self.groups.update(dict.fromkeys(small.members, large))
        return True

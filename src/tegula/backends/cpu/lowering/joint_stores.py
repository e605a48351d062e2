"""Finds stores that share their work and can be one pass. Each waits for the last of its group.

A store may wait past a check, since a fault leaves outputs partly written in any case.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tegula.backends.cpu.costs import SHORT_AXIS
from tegula.backends.cpu.lowering.disjoint import StorePlaces
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.ops import Effect

# More values than this at once would not stay in registers.
_MOST_STORES = 12
_BLOCKING = frozenset({"loop", "matmul", "print"})


class JointStores:
    def __init__(self, function: Function, is_lazy: Callable[[Op], bool]) -> None:
        self._parameters, self._is_lazy = set(function.parameters), is_lazy
        self._places = StorePlaces(function)
        self._groups: dict[Op, list[Op]] = {}
        self._orders: dict[Region, list[Op]] = {}

    def group_of(self, op: Op) -> list[Op]:
        return self._groups.get(op, [op])

    def in_order(self, region: Region) -> list[Op]:
        """The operations of a region, with the stores of each group side by side."""
        if region not in self._orders:
            self._find_groups(region)
            groups = ((op, self.group_of(op)) for op in region.ops)
            self._orders[region] = [each for op, group in groups if op is group[-1] for each in group]
        return self._orders[region]

    def _find_groups(self, region: Region) -> None:
        if sum(map(self._may_join, region.ops)) < 2:
            return
        group: list[Op] = []
        work: set[Value] = set()
        for op in region.ops:
            if self._may_join(op):
                own = self._work_of(op["value"])
                if work.isdisjoint(own) or not self._fits(group, op):
                    group, work = [], set()
                group.append(op)
                work |= own
                self._groups[op] = group
            elif group and not all(self._can_wait(group, inner) for inner in op.walk()):
                group, work = [], set()

    def _may_join(self, op: Op) -> bool:
        is_plain = op.name == "store" and op.attributes["unique"] and op["buffer"] in self._parameters
        return is_plain and math.prod(op.joint_shape) > 1

    def _can_wait(self, group: list[Op], op: Op) -> bool:
        if op.name in _BLOCKING or op.definition.effect is Effect.WRITE:
            return False
        arrays = {operand for operand in op.operands if operand.is_buffer}
        return arrays <= self._parameters and arrays.isdisjoint(store["buffer"] for store in group)

    def _fits(self, group: list[Op], store: Op) -> bool:
        shape, places = store.joint_shape, self._places
        steps = [places.steps(each) for each in (group[0], store)]
        first, last = ([step and step.constant for step in each or ()] for each in steps)
        if shape != group[0].joint_shape or not first or first != last:
            return False
        # A short axis, such as that of channels, is written out, which repeats each store.
        extents = (n for n in shape if n > 1)
        copies = math.prod(n for n, step in zip(extents, first) if n <= SHORT_AXIS and step is not None)
        alike = (each for each in group if each["buffer"] is store["buffer"])
        has_room = (len(group) + 1) * copies <= _MOST_STORES
        return has_room and all(places.are_disjoint(each, store) for each in alike)

    def _work_of(self, value: Value) -> set[Value]:
        """The tiles, no smaller than the value, that a pass over it would load or compute."""
        size, pending, found = math.prod(value.shape), [value], set()
        while pending:
            tile = pending.pop()
            if tile not in found and tile.op and math.prod(tile.shape) >= size and self._is_lazy(tile.op):
                found.add(tile)
                pending += tile.op.operands if tile.op.name != "load" else ()
        return {tile for tile in found if not tile.made_by("broadcast")}

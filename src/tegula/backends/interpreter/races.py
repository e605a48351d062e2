"""Finds two blocks that use one element, when one of them writes it and not both are atomic.

Blocks run in order, so one earlier access of each kind is all that an element has to remember.
Atomics can order blocks, as when the last to raise a counter reads what the others stored before raising it.
So an access is excused if a chain of atomics leads from the earlier one to a result that its block acted on.

A swap does not commute with other atomics. So on an array whose old values nobody reads, it races with them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tegula.backends.interpreter.memory import Array, FlatMemory, same_bits, touched
from tegula.backends.interpreter.observer import Point, Shadow
from tegula.backends.ordering import Ordering
from tegula.errors import RaceError
from tegula.ir.nodes import Op, Value, reached
from tegula.ir.reports import name_block
from tegula.ir.type_rules import SWAPS

_VERBS = {"store": "writes", "atomic": "atomically updates", "load": "reads"}
_CONFLICTS = {"store": ("store", "atomic", "load"), "atomic": ("store", "load"), "load": ("store", "atomic")}
_ADVICE = {
    ("store", "store"): "place each block's store by tg.block_idx(), or combine with tg.atomic_add",
    ("atomic", "atomic"): "either may win a swap; use the old value that it returns, or use tg.atomic_max",
    ("atomic", "store"): "initialise the array before the launch",
    ("atomic", "load"): "use the value that the atomic returns, or read it in a second launch",
    ("load", "store"): "write to a separate array, or read it in a second launch",
}
_PAGE = 32


class Use(NamedTuple):
    block: Point
    op: Op


class _Stamps:
    """For each element and kind of access, the number of one such access or 0. Only touched pages exist."""

    def __init__(self) -> None:
        self._pages: dict[int, int] = {}
        self._capacity = 0
        self.kinds: dict[str, Array] = {}

    def slots(self, offsets: Array) -> Array:
        """Where the stamps of these elements are in each of `kinds`."""
        numbers, inverse = np.unique(offsets // _PAGE, return_inverse=True)
        pages = self._pages
        places = np.array([pages.setdefault(number, len(pages)) for number in numbers.tolist()], np.int64)
        if len(pages) * _PAGE > self._capacity:
            self._capacity = max(len(pages) * _PAGE, 2 * self._capacity)
            for name, stamps in self.kinds.items():
                self.kinds[name] = np.zeros(self._capacity, np.int64)
                self.kinds[name][: stamps.size] = stamps
        slots: Array = places[inverse] * _PAGE + offsets % _PAGE
        return slots

    def of_kind(self, kind: str) -> Array:
        if kind not in self.kinds:
            self.kinds[kind] = np.zeros(self._capacity, np.int64)
        return self.kinds[kind]


class Races(Shadow[int]):
    """An array that was passed twice, or under several views, is one memory here: no other may overlap it.

    The fact about a value is the number of the last atomic that it comes from.
    """

    def __init__(self, written: Iterable[FlatMemory], ordering: Ordering) -> None:
        super().__init__()
        self._ordering = ordering
        self._stamps = {memory: _Stamps() for memory in written}
        self._uses: dict[int, Use] = {}
        self._before: dict[int, list[int]] = {}
        """What directly precedes each access: its block's last one, and other atomics on its elements."""
        self._first = 1
        """The number of this block's first access."""
        self._awaited = 0
        """The last atomic that this block has acted on."""
        self._finished: set[int] | None = None
        """All that precedes that atomic, once it has been needed."""

    def start(self, block: Point) -> None:
        super().start(block)
        self._first, self._awaited, self._finished = len(self._uses) + 1, 0, None

    def decide(self, op: Op, value: Value) -> None:
        if (atomic := self.facts.get(value) or 0) > self._awaited:
            self._awaited, self._finished = atomic, None

    def follow(self, op: Op, operands: Sequence[Any], results: Sequence[Any]) -> None:
        if self.facts and (atomic := max((self.facts.get(each) or 0 for each in op.operands), default=0)):
            self.facts.update(dict.fromkeys(op.results, atomic))
        if op.name not in _VERBS or not (stamps := self._stamps.get(operands[0])):
            return
        offsets, *values = (
            touched(*operands[1:], *results) if op.name == "atomic" else touched(*operands[1:3])
        )
        slots, is_swap = stamps.slots(offsets), op.attributes.get("combine") in SWAPS
        conflicts: dict[str, Any] = dict.fromkeys(_CONFLICTS[op.name], True)
        if op.name == "atomic" and self._ordering.of(op) == "relaxed":
            # Blocks may all raise one flag.
            conflicts |= {"atomic": ~same_bits(values[0], values[-1])} if is_swap else {"swap": True}
        for kind in filter(stamps.kinds.__contains__, conflicts):
            earlier = stamps.kinds[kind][slots]
            clashes = (earlier > 0) & (earlier < self._first) & conflicts[kind]
            if self._awaited and clashes.any():
                self._finished = self._finished or reached([self._awaited], self._before)
                clashes &= np.isin(earlier, list(set(earlier[clashes].tolist()) - self._finished))
            if clashes.any():
                first = clashes.argmax()
                raise self._error(operands[0].name_element(offsets[first]), self._uses[earlier[first]], op)
        number = len(self._uses) + 1
        for own in map(stamps.of_kind, [op.name, *["swap"] * is_swap]):
            # Of stores the last matters; of others the first, which is another block's if any is.
            own[slots if op.name == "store" else slots[own[slots] == 0]] = number
        self._uses[number] = Use(self.block, op)
        self._before[number] = [number - 1] if number > self._first else []
        if op.name == "atomic":
            last = stamps.of_kind("last atomic")
            self._before[number] += np.unique(last[slots]).tolist()
            # A swap that fails writes nothing, so no later atomic learns of it.
            last[slots[same_bits(*values[1:])] if op.rest else slots] = self.facts[op.result] = number

    def writer(self, memory: FlatMemory, offset: int) -> Use | None:
        """The last store to an element, or else the first atomic."""
        if stamps := self._stamps.get(memory):
            [slot] = stamps.slots(np.array([offset]))
            for kind in "store", "atomic":
                if kind in stamps.kinds and (stamp := stamps.kinds[kind][slot]):
                    return self._uses[stamp]
        return None

    def _error(self, element: str, earlier: Use, op: Op) -> RaceError:
        first, second = sorted((earlier.op.name, op.name))
        message = (
            f"{name_block(earlier.block)} {_VERBS[earlier.op.name]} {element} at {earlier.op.span}, and "
            f"{name_block(self.block)} {_VERBS[op.name]} it at {op.span}; blocks run in any order, so "
            f"{_ADVICE[first, second]}"
        )
        if earlier.op.span and earlier.op.span != op.span:
            message += f"\n{earlier.op.span.excerpt()}"
        return RaceError(message, op.span)

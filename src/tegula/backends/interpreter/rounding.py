"""Keeps beside each value, and each element of an output, the interval that the accuracy rules allow it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tegula.backends.interpreter import intervals
from tegula.backends.interpreter.intervals import Enclosure, magnitude, rounding_error, widened, within_ulps
from tegula.backends.interpreter.memory import Array, FlatMemory, local_memory, touched
from tegula.backends.interpreter.observer import Point, Shadow
from tegula.backends.interpreter.rules import RULES
from tegula.errors import Span
from tegula.ir.nodes import Op, Value
from tegula.ir.ops import Effect
from tegula.ir.type_rules import SWAPS


def _twin(memory: FlatMemory) -> FlatMemory:
    """A copy of an argument, with the same offsets. Pages between its elements are never touched."""
    array = memory.array
    if not array.size:
        return memory
    low, high = np.lib.array_utils.byte_bounds(array)
    copy = np.ndarray(
        array.shape, array.dtype, np.empty(high - low, np.uint8), array.ctypes.data - low, array.strides
    )
    copy[...] = array
    return FlatMemory(copy, memory.step)


def _is_product(value: Value) -> bool:
    """Other back ends do not see the select that marks the unwritten part of a PTO tile."""
    select = value.made_by("where")
    marks = select and select["b"].made_by("unwritten")
    return bool((select["a"] if select and marks else value).made_by("mul"))


class Rounding(Shadow[Enclosure]):
    """`alone` says that there is one block, and `shifts` that there is a softmax, whose shift is free."""

    def __init__(self, written: Iterable[FlatMemory], *, alone: bool, shifts: bool) -> None:
        super().__init__()
        self._alone, self._shifts = alone, shifts
        self._outputs = {memory: (_twin(memory), _twin(memory)) for memory in written}
        self._ends = dict(self._outputs)
        # For each element that floats are added to atomically: how many, and their total size.
        self._sums: dict[FlatMemory, dict[int, tuple[int, float]]] = {}
        self.fork: Span | None = None
        """The first branch, loop or address that back ends may settle differently."""

    def allowed(self, memory: FlatMemory) -> Enclosure:
        """The interval of each element of an output, after the launch."""
        low, high = self._outputs[memory]
        return Enclosure(low.array, high.array)

    def start(self, block: Point) -> None:
        super().start(block)
        self._ends = dict(self._outputs)

    def decide(self, op: Op, value: Value) -> None:
        if self.facts.get(value):
            self.fork = self.fork or op.span

    def follow(self, op: Op, operands: Sequence[Any], results: Sequence[Any]) -> None:
        if op.name == "local_buffer":
            self._ends.update(zip(results, zip(local_memory(op), local_memory(op))))
            return
        if op.definition.effect in (Effect.REPORT, Effect.HINT):
            return
        known = [self._operand(op, *pair) for pair in zip(op.operands, operands)]
        given = [interval or Enclosure(value, value) for interval, value in zip(known, operands)]
        found: Enclosure | None = None
        if op.name == "load":
            found = self._load(op, operands, given)
        elif op.definition.effect is Effect.WRITE:
            for place in *op.named("offsets", "mask"), *op.operands[4:]:
                self.decide(op, place)
            found = self._write(op, operands, given[3], results)
        elif op.name != "speculate" and (any(known) or intervals.is_inexact(op)):
            found = intervals.bound(op, operands, given, results[0])
        if op.results:
            self.facts[op.result] = found if found and found.is_open.any() else None

    def _operand(self, op: Op, operand: Value, value: Array) -> Enclosure | None:
        interval = self.facts.get(operand)
        may_fuse = op.name in ("add", "sub") and _is_product(operand)
        is_shifted = self._shifts and op.name == "exp" and operand.made_by("sub")
        if operand.dtype.is_float and (may_fuse or is_shifted):
            return within_ulps(interval or Enclosure(value, value), 1, operand.dtype)
        return interval

    def _load(self, op: Op, operands: Sequence[Any], given: Sequence[Enclosure]) -> Enclosure:
        memory, offsets, mask, _ = operands
        ends = zip(self._ends.get(memory, (memory, memory)), given[3])
        loaded = Enclosure(*(RULES["load"](op, end, offsets, mask, other) for end, other in ends))
        return loaded.or_anything(given[1].is_open | given[2].is_open, op.result.dtype)

    def _write(self, op: Op, operands: Sequence[Any], value: Enclosure, results: Sequence[Any]) -> Any:
        memory, offsets, mask, _, *expected = operands
        ends = self._ends[memory]
        old = [RULES[op.name](op, end, offsets, mask, each, *expected) for end, each in zip(ends, value)]
        if op.name == "store":
            return None
        # What an atomic finds depends on the order of blocks, and on a GPU on that of equal indices.
        places, counts = np.unique(touched(*operands[1:])[0], return_counts=True)
        contested = places[(counts > 1) | (not self._alone)]
        if op.attributes["combine"] in SWAPS:
            unsure = places if Enclosure(*old).is_open.any() else contested
            left = Enclosure(*(end.read(unsure) for end in ends)).or_anything(True, op.result.dtype)
            for end, values in zip(ends, left):
                end.write(unsure, values)
        if op.result.dtype.is_float and op.attributes["combine"] == "add":
            self._reorder(op, memory, *touched(offsets, mask, operands[3], results[0]))
        return Enclosure(*old).or_anything(mask & np.isin(offsets, contested), op.result.dtype)

    def _reorder(self, op: Op, memory: FlatMemory, offsets: Array, addends: Array, old: Array) -> None:
        """Widens sums so that they hold for any order of the additions so far."""
        places, firsts, inverse, counts = np.unique(offsets, True, True, True)
        sums, dtype = self._sums.setdefault(memory, {}), op.result.dtype
        starts = zip(places.tolist(), magnitude(old[firsts]).tolist())
        count, size = np.array([sums.get(place, (0, start)) for place, start in starts]).reshape(-1, 2).T
        new_count, new_size = count + counts, size + np.bincount(inverse, magnitude(addends))
        sums.update(zip(places.tolist(), zip(new_count.tolist(), new_size.tolist())))
        growth = rounding_error(new_size, new_count, dtype) - rounding_error(size, count, dtype)
        ends = self._ends[memory]
        for end, values in zip(ends, widened(Enclosure(*(end.read(places) for end in ends)), growth, dtype)):
            end.write(places, values)

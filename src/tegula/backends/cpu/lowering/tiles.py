"""The expression of each tile, and the decision to put one in memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from tegula.backends.cpu.costs import SMALL_TILE, evaluation_cost
from tegula.backends.cpu.loops import Memory, Read, SourceWork, reads
from tegula.backends.cpu.lowering.borders import with_quotient
from tegula.backends.cpu.lowering.indices import index_of, inside, row_major, variables
from tegula.backends.cpu.lowering.short_offsets import shortened
from tegula.backends.cpu.lowering.usage import EVERYWHERE, TileUsage, Within
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.ordering import Ordering
from tegula.ir.index import Apply, Expr, Sum, apply, every
from tegula.ir.nodes import Function, Op, Value
from tegula.ir.ops import Effect
from tegula.ir.types import bool_, int64

# Deeper or wider expressions are cut, which bounds recursion and keeps compile time linear.
MAX_DEPTH = 48
_MAX_SCALAR_TERMS = 8
# What it costs to write an element to scratch, in a pass of its own. Reading it back costs 1.
_STORING_COST = 3
# Indices up to this cost stay symbolic, since they decide the shape of loops.
_INDEX_COST = 24
_LOOKAHEAD_DEPTH = 8

OVERWRITTEN = "a tile whose source is overwritten while it is needed"


class Tiles:
    def __init__(self, function: Function, writer: Writer) -> None:
        self.writer = writer
        self.usage = TileUsage(function)
        self.ordering = Ordering(function)
        self.expressions: dict[Value, Expr] = {}
        self.buffers: dict[Value, Memory] = {}
        self.homes: dict[Value, Memory] = {}
        """The memory of each loop argument and `if` result."""
        self.stored: dict[Value, tuple[int, Memory]] = {}
        """The values that were put in scratch, with their order and their memory."""
        named = zip(function.names, function.parameters)
        self._modest = {parameter for name, parameter in named if name in function.modest_arrays}
        self.step = 0
        self.region_steps = range(0)
        """Those of the innermost region. Only a value that it defines may be stored inside it."""
        self.open_loops: list[range] = []
        self.other_branches: list[range] = []
        self._readers: dict[Value, None] = {}

    def __getitem__(self, value: Value) -> Expr:
        return self.expressions[value]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is defined inside a region cannot be used, or wanted, after it."""
        size = len(self.expressions)
        yield
        while len(self.expressions) > size:
            self.expressions.popitem()

    def define(self, value: Value, tile: Expr) -> None:
        """Gives a value its expression, and stores it if recomputing would cost more."""
        if math.prod(value.shape) == 1:
            self.expressions[value] = (
                tile if _stays_symbolic(tile) else self.writer.let(tile, _tighter(tile, value))
            )
            return
        self.expressions[value] = tile = with_quotient(tile, variables(index_of(value.shape)))
        if tile.memories:
            self._readers[value] = None
        if max(tile.depth, len(tile.args)) > MAX_DEPTH:
            reason = "a part of a very long expression"
        elif not self._worth_storing(value, tile):
            return
        elif self.usage.repeats[value] > 2:
            reason = "a tile that would otherwise be computed many times"
        else:
            reason = "a costly tile that several passes use"
        self.store(value, reason, next(self.spare_memories(value, tile, self.step), None))

    def offsets_for(self, op: Op, offsets: Expr, keep: Callable[[Expr], Expr] = lambda low: low) -> Expr:
        """The cheapest form of an access's offsets."""
        origins = self.buffers[op["buffer"]].origins
        is_modest = origins and origins <= self._modest
        return shortened(offsets, variables(index_of(op.joint_shape)), keep) if is_modest else offsets

    def work_on(self, op: Op, *values: Value) -> None:
        self.writer.source = SourceWork(op, values, len(self.stored))

    def _worth_storing(self, value: Value, tile: Expr) -> bool:
        repeats = self.usage.repeats[value]
        axes = tuple(axis for axis in variables(index_of(value.shape)) if axis in tile.variables)
        if not axes or repeats <= 1:
            return False
        # A copy can lie as its many uses want it.
        is_small = math.prod(value.shape) * value.dtype.itemsize <= self.writer.target.near_caches[0] // 4
        is_kept = (
            repeats == math.inf and value.made_by("load") and (is_small or self.usage.is_multiplied(value))
        )
        if repeats > 2 and len(axes) > 1 and tile.memories and (is_kept or value.made_by("transpose")):
            return True
        if value.dtype is int64 or value.dtype.is_bool:
            return bool(tile.memories) and evaluation_cost(tile, axes) > _INDEX_COST
        return evaluation_cost(tile, axes) > 1 + (1 + _STORING_COST) / (repeats - 1)

    def store(self, value: Value, reason: str, memory: Memory | None = None) -> None:
        """Puts the elements of a value that are ever used into scratch."""
        tile, index = self.expressions[value], index_of(value.shape)
        conditions = []
        small = math.prod(value.shape) <= SMALL_TILE and all(read.memory.count for read in reads([tile]))
        demand = EVERYWHERE if small else self.usage.demands.get(value, EVERYWHERE)
        for condition in sorted(demand, key=self.usage.order):
            if isinstance(condition, Within):
                start, stop = (
                    self._extreme("minimum", condition.starts),
                    self._extreme("maximum", condition.stops),
                )
                if start and stop:
                    low, high = condition.shifts
                    conditions.append(inside(index[condition.axis], start + low, stop + high))
            elif condition in self.expressions:
                conditions.append(self.expressions[condition])
        outer = self.writer.source
        if value.op:
            self.work_on(value.op, value)
        memory = (
            self.writer.keep(memory, reason)
            if memory
            else self.writer.scratch(value.dtype, value.shape, reason)
        )
        self.expressions[value] = self.writer.write(memory, value.shape, tile, every(conditions))
        self.writer.source = outer
        self.stored.setdefault(value, (len(self.stored), memory))
        self._readers[value] = None

    def _extreme(self, name: str, values: Sequence[Value]) -> Expr | None:
        known = [found for value in values if (found := self._ahead_of_time(value))]
        if len(known) < len(values):
            return None
        return (
            known[0]
            if values[0] in self.expressions and len(known) == 1
            else self.writer.let(reduce(partial(apply, name), known))
        )

    def _ahead_of_time(self, scalar: Value, depth: int = _LOOKAHEAD_DEPTH) -> Expr | None:
        """A scalar's expression, even before its turn if it is only arithmetic on what is known."""
        op = scalar.op
        if scalar in self.expressions or not (depth and op and op.definition.elementwise):
            return self.expressions.get(scalar)
        operands = [found for each in op.operands if (found := self._ahead_of_time(each, depth - 1))]
        is_known = len(operands) == len(op.operands)
        return apply(op.name, *operands, dtype=scalar.dtype, **op.attributes) if is_known else None

    def spare_memories(self, value: Value, tile: Expr, step: int) -> Iterator[Memory]:
        """Scratch that `tile` can overwrite in a step: the value's destination, or what only it reads."""
        slot = self.usage.slots.get(value)
        home = self.homes.get(slot) if slot else None
        offset = row_major(index_of(value.shape), value.shape)
        for memory in filter(None, [home, *(read.memory for read in reads([tile]))]):
            fitting = (
                memory.count == math.prod(value.shape) and memory.dtype is value.dtype and not memory.origins
            )
            if (
                fitting
                and reads_only_at(tile, memory, offset)
                and set(self.live_readers([memory], step)) <= {value}
            ):
                yield memory

    def _is_live(self, value: Value, step: int) -> bool:
        """Whether a step after the given one can use the value."""
        again = [loop for loop in self.open_loops if self.usage.defined[value] < loop.start]
        return any(
            (use > step and not any(use in branch for branch in self.other_branches))
            or any(use in loop for loop in again)
            for use in reversed(self.usage.uses[value])
        )

    def live_readers(self, memories: Iterable[Memory], step: int) -> list[Value]:
        """The values that are still needed, and would change if these memories did."""
        written = list(memories)
        horizon = self.open_loops[0].start if self.open_loops else self.step
        self._readers = {
            v: None for v in self._readers if v in self.expressions and self.usage.uses[v][-1:] >= [horizon]
        }
        return [v for v in self._readers if touches(self.expressions[v], written) and self._is_live(v, step)]

    def protect(self, op: Op) -> Memory:
        """Stores every live value that reads what an operation may change. Gives that as one memory."""
        writes = [inner for inner in op.walk() if inner.definition.effect is Effect.WRITE]
        changed = Memory("changed", bool_, 1, origins=frozenset().union(*map(self.ordering.affected, writes)))
        for value in self.live_readers([changed], self.step) if writes else ():
            self.store(value, OVERWRITTEN)
        return changed


def touches(tile: Expr, memories: Iterable[Memory]) -> bool:
    return any(memory.overlaps(read) for memory in memories for read in tile.memories)


def reads_only_at(tile: Expr, memory: Memory, *offsets: Expr) -> bool:
    """Whether each element of `tile` reads nothing of the memory but the elements at `offsets`."""
    overlapping = (read for read in reads([tile]) if read.memory.overlaps(memory))
    return all(read.memory is memory and any(read.offset is each for each in offsets) for read in overlapping)


def _stays_symbolic(scalar: Expr) -> bool:
    """Sums and conjunctions are worth more to the algebra in pieces."""
    if scalar.memories or isinstance(scalar, Read):
        return False
    if isinstance(scalar, Sum):
        return len(scalar.terms) <= _MAX_SCALAR_TERMS and scalar.depth == 1
    return isinstance(scalar, Apply) and scalar.name == "every" and len(scalar.args) <= _MAX_SCALAR_TERMS


def _tighter(scalar: Expr, value: Value) -> tuple[int, int]:
    return max(scalar.bounds[0], value.bounds[0]), min(scalar.bounds[1], value.bounds[1])

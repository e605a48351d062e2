"""Emits expressions, each at most once in a scope."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import reduce

from tegula.backends.cpu.elementwise import emit_elementwise
from tegula.backends.cpu.emit import access
from tegula.backends.cpu.emit.access import Place, stored_type
from tegula.backends.cpu.emit.gathers import gathered, goes_by_lanes, looked_up, own_items
from tegula.backends.cpu.emit.groups import shuffled_stride
from tegula.backends.cpu.emit.masks import nonnegative_lanes
from tegula.backends.cpu.emit.pairs import Pair, gathered_pair
from tegula.backends.cpu.emit.scratch import OVERRUN_BYTES, ScratchLayout
from tegula.backends.cpu.llvm.builder import I64, PTR, U16, U32, U64, Val, register_type
from tegula.backends.cpu.loops import Address, Memory, Read
from tegula.ir import semantics
from tegula.ir.bounds import fits
from tegula.ir.index import Apply, Broadcast, Const, Expr, Ramp, Sum, Var, apply, walk
from tegula.ir.types import int32, int64

_LIKELY_STRIDES = 1, 2
_RECURSION_DEPTH = 64


class Emitter:
    def __init__(self, scratch: ScratchLayout, start: Val) -> None:
        self.builder = start.builder
        self.active: Val | None = None
        """The lanes that vector accesses may touch, if not all."""
        self.groups: dict[Read, dict[int, Read]] = {}
        """The reads that share their loads with each read."""
        self.pairs: dict[Read, Pair] = {}
        self.anchors: dict[tuple[Memory, Expr], tuple[Val, Expr]] = {}
        """For an offset in the innermost loop: an address from before the loop, and the offset from there."""
        self.scratch = scratch
        self._start = start
        self._registers: dict[Memory, Val] = {}
        self._known: dict[Expr, Val] = {}

    @contextmanager
    def scope(self, bindings: dict[Var, Val] | None = None) -> Iterator[None]:
        """Forgets afterwards what was emitted inside: it may not dominate, and memory may change."""
        size = len(self._known)
        for variable, value in (bindings or {}).items():
            self.bind(variable, value)
        yield
        while len(self._known) > size:
            self._known.popitem()

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with nullcontext() if condition.constant else self.builder.if_(self(condition)), self.scope():
            yield

    def bind(self, variable: Var, value: Val) -> None:
        assert variable not in self._known
        self._known[variable] = value

    def let(self, variable: Var, value: Val) -> None:
        """Binds a variable that later statements use, which may be in another function."""
        if self.scratch.holds_scalars:
            self.builder.store(value, self._cell(variable))
        else:
            self.bind(variable, value)

    def knows(self, expr: Expr) -> bool:
        return expr in self._known

    def remember(self, expr: Expr, value: Val) -> None:
        self._known.setdefault(expr, value)

    def hoist(self, roots: Iterable[Expr], *variables: Var, may_read: bool = True) -> None:
        """Emits now the largest parts that do not depend on some loops' variables."""

        def must_wait(node: Expr) -> bool:
            return not node.variables.isdisjoint(variables) or bool(node.memories and not may_read)

        for node in walk(roots, must_wait):
            if not must_wait(node) and node.constant is None:
                self(node)

    def __call__(self, expr: Expr) -> Val:
        value = self._known.get(expr)
        if value is None:
            if expr.depth > _RECURSION_DEPTH:
                self._emit_deep_parts(expr)
            value = self._known[expr] = self._emit(expr)
        return value

    def _emit_deep_parts(self, expr: Expr) -> None:
        """Bottom up, since a polynomial of vectors is a chain as long as it has terms."""

        def is_due(node: Expr) -> bool:
            return node.depth > _RECURSION_DEPTH and node not in self._known

        for node in sorted(filter(is_due, walk(expr.args, is_due)), key=lambda node: node.depth):
            self(node)

    def _emit(self, expr: Expr) -> Val:
        builder = self.builder
        if expr.constant is not None:
            type = register_type(expr.dtype, expr.lanes)
            as_bits = expr.dtype.is_float and type.times(1) == U16
            number = (
                int(semantics.as_array(expr.constant, expr.dtype).view("u2")) if as_bits else expr.constant
            )
            return builder.const(type, number)
        match expr:
            case Var():
                return builder.load(register_type(expr.dtype), self._cell(expr))
            case Sum():
                return self._sum(expr)
            case Broadcast():
                return builder.splat(self(expr.value), expr.lanes)
            case Ramp():
                steps = builder.const(register_type(expr.dtype, expr.lanes), range(expr.lanes))
                return self.spread(expr.base, expr.lanes) + steps * self.spread(expr.stride, expr.lanes)
            case Address():
                return self.pointer(expr.memory).cast(I64)
            case Read():
                return self._read(expr)
        assert isinstance(expr, Apply), expr
        return self._apply(expr)

    def _read(self, read: Read) -> Val:
        lanes, group = read.lanes, self.groups.get(read, {0: read})
        mask = self.mask(read.mask, lanes)
        others = [self.spread(r.args[2], lanes) for r in group.values()]
        if (value := looked_up(self, read)) is not None:
            values = [value]
        elif len(group) > 1:
            values = access.load_group(self.place(read.memory, group[0].offset, lanes), list(group), mask)
        elif mask is None and goes_by_lanes(self, read.memory, read.offset):
            pair = self.pairs.get(read)
            group = dict(enumerate(pair)) if pair else group
            values = gathered_pair(self, pair) if pair else [gathered(self, read)]
        else:
            values, mask = [access.load(self.place(read.memory, read.offset, lanes), mask, others[0])], None
        if mask is not None:
            values = [self.builder.select(mask, *pair) for pair in zip(values, others)]
        for member, value in zip(group.values(), values):
            self.remember(member, value)
        return self._known[read]

    def spread(self, expr: Expr, lanes: int) -> Val:
        return self(expr if expr.lanes == lanes else Broadcast(expr, lanes))

    def mask(self, condition: Expr, lanes: int) -> Val | None:
        """The lanes to touch, or None for all."""
        active = self.active if lanes > 1 else None
        if condition.constant:
            return active
        return self.spread(condition, lanes) if active is None else self.spread(condition, lanes) & active

    def _sum(self, expr: Sum) -> Val:
        terms = []
        for product, coefficient in expr.terms.items():
            factors = [self(factor) for factor in product]
            factors += [self(Const(coefficient))] * (coefficient != 1 or not product)
            terms.append(reduce(Val.__mul__, factors))
        return reduce(Val.__add__, terms)

    def _apply(self, expr: Apply) -> Val:
        builder, first = self.builder, expr.args[0]
        if expr.name == "every":
            return reduce(Val.__and__, map(self, expr.args))
        if expr.name == "nonnegative":
            if (
                isinstance(first, Ramp)
                and first.stride.constant
                and abs(first.stride.constant) * first.lanes < 2**30
            ):
                return nonnegative_lanes(self(first.base), int(first.stride.constant), first.lanes)
            return self(first) >= 0
        unsigned = first.dtype is int64 and all(arg.bounds[0] >= 0 for arg in expr.args)
        if (
            unsigned
            and expr.name in ("floor_divide", "remainder")
            and (expr.lanes == 1 or expr.args[1].constant)
        ):
            type = U32 if all(fits(arg.bounds, int32) for arg in expr.args) else U64
            a, b = self(first).cast(type), self(apply("maximum", expr.args[1], 1)).cast(type)
            result = (a // b if expr.name == "floor_divide" else a % b).cast(I64)
            return builder.select(self(expr.args[1] > 0), result, 0)
        if (
            expr.name == "convert"
            and isinstance(first, Ramp)
            and first.dtype is int64
            and (expr.dtype is int32 or fits(first.bounds, int32))
        ):
            narrow = Ramp(apply("convert", first.base, dtype=int32), first.stride, first.lanes)
            return emit_elementwise("convert", [self(narrow)], int32, expr.dtype, **expr.attributes)
        operands = [self(arg) for arg in expr.args]
        return emit_elementwise(expr.name, operands, expr.args[-1].dtype, expr.dtype, **expr.attributes)

    def pointer(self, memory: Memory) -> Val:
        if memory.address is not None:
            return self(memory.address).cast(PTR)
        if memory.contents:
            return self.builder.data(memory.name, memory.contents + bytes(OVERRUN_BYTES))
        if memory.count > 1 and (self.scratch.holds_scalars or not memory.in_registers):
            return self.builder.offset(self._start, self.scratch.tiles[memory])
        if self.scratch.holds_scalars:
            return self._cell(memory)
        if memory not in self._registers:
            self._registers[memory] = self.builder.allocate(stored_type(memory.dtype, max(memory.count, 1)))
        return self._registers[memory]

    def _cell(self, scalar: Var | Memory) -> Val:
        return self.builder.offset(self._start, self.scratch.cell(scalar))

    def place(self, memory: Memory, offset: Expr, lanes: int, *, writing: bool = False) -> Place:
        pointer, itemsize = self.pointer(memory), memory.dtype.itemsize

        def at(start: Expr, stride: int | None) -> Place:
            base, rest = self.anchors.get((memory, start), (pointer, start))
            address = base if rest is Const(0) else self.builder.offset(base, self(rest), memory.step)
            return Place(address, stride, memory.dtype, lanes, is_padded=_is_padded(memory, start))

        if offset.lanes == 1 or isinstance(offset, Broadcast):
            scalar = offset.value if isinstance(offset, Broadcast) else offset
            return at(Broadcast(scalar, lanes), None) if writing and lanes > 1 else at(scalar, 0)
        if not isinstance(offset, Ramp):
            return at(offset, None)
        if offset.stride.constant is None:
            # The long axis of a column, say, is dense although its stride is known only now.
            tests = [
                (self(apply("equal", offset.stride, n * itemsize // memory.step)), n) for n in _LIKELY_STRIDES
            ]
            return at(offset, None)._replace(shortcuts=[(test, at(offset.base, n)) for test, n in tests])
        items = shuffled_stride(memory, offset)
        return at(offset, None) if items is None else at(offset.base, items)


def _is_padded(memory: Memory, offset: Expr) -> bool:
    """Whether an offset is sure to lie in a tile of scratch or a table, whatever its mask says."""
    return offset.bounds[0] >= 0 and max(offset.bounds[1], 1) < own_items(memory)

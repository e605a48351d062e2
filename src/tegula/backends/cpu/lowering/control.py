"""Walks a function: branches, loops and reports here, and other operations by their rules."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tegula.backends.cpu.loops import Address, For, If, Let, Memory, Program, Read, Report, Update
from tegula.backends.cpu.lowering.indices import element, index_of, row_major, unravel
from tegula.backends.cpu.lowering.rules import RULES
from tegula.backends.cpu.lowering.tiles import OVERWRITTEN, Tiles, reads_only_at, touches
from tegula.backends.cpu.lowering.writer import stored_tile
from tegula.backends.cpu.target import Target
from tegula.ir.bounds import Bounds
from tegula.ir.index import TRUE, Apply, Const, Expr, Var, apply, where
from tegula.ir.index.algebra import solvable_comparison
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.signature import MAX_GRID_EXTENT
from tegula.ir.types import BufferType, DType, Shape, bool_, broadcast_shapes, int32, int64

Move = tuple[Memory, Shape, Expr]


class Lowering(Tiles):
    """Each `lower_*` method takes the operation of that name."""

    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function, target)
        self._function = function
        self._origins = function.buffer_origins()
        self._reservations: list[Let] = []
        self._sites = {op: site for site, op in enumerate(function.reports())}
        self._block_index = tuple(Var(f"block_{axis}", bounds=(0, MAX_GRID_EXTENT - 1)) for axis in "xyz")
        self._grid = tuple(Var(f"grid_{axis}", bounds=(1, MAX_GRID_EXTENT)) for axis in "xyz")

    def program(self) -> Program:
        parameters = []
        for name, parameter in zip(self._function.names, self._function.parameters):
            parameters.append(self.variable(f"{name}_", *_held_as(parameter)))
            self._bind(parameter, parameters[-1], name)
        self._region(self._function.body)
        self.body += self._reservations
        return Program(parameters, self._block_index, self._grid, self.body)

    def _bind(self, value: Value, tile: Expr, name: str = "buffer") -> None:
        """A buffer's expression is its address."""
        if isinstance(value.type, BufferType):
            self.tiles[value] = address = self.let(tile)
            origins = frozenset(self._origins.get(value, ()))
            self.buffers[value] = Memory(name, value.dtype, value.type.step, address=address, origins=origins)
        else:
            self.define(value, tile)

    def _region(self, region: Region) -> None:
        for op in region.ops:
            self.step, self.region_steps = self.usage.spans[op].start, self.usage.spans[region]
            self.work_on(op, *op.operands)
            operands = [self.tiles[operand] for operand in op.operands]
            if op.definition.elementwise:
                tile = solvable_comparison(op.name, operands, [operand.bounds for operand in op.operands])
                tile = tile or apply(op.name, *operands, dtype=op.result.dtype, **op.attributes)
            elif op.name in RULES:
                tile = RULES[op.name](self, op, *operands[bool(op.operands) and op.operands[0].is_buffer :])
            else:
                tile = getattr(self, f"lower_{op.name}")(op)
            if tile is not None:
                self._bind(op.result, tile)
        self.step = self.usage.spans[region][-1]

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """What is defined inside a region cannot be used, or wanted, after it."""
        size = len(self.tiles)
        yield
        while len(self.tiles) > size:
            self.tiles.popitem()

    def lower_block_idx(self, op: Op) -> Expr:
        return self._block_index[op.attributes["axis"]]

    def lower_block_num(self, op: Op) -> Expr:
        return self._grid[op.attributes["axis"]]

    def lower_no_buffer(self, op: Op) -> Expr:
        return Const(0)

    def lower_local_buffer(self, op: Op) -> None:
        address = Address(self.scratch(int64, (op.attributes["size"] // 8 + 2,), "a PTO buffer"))
        # Accesses name only the views, so a mention here and one at the end keep the bytes reserved.
        self._reservations.append(Let(self.variable("end"), address))
        self.body.append(start := Let(self.variable("local"), address))
        for view in op.results:
            self._bind(view, start.variable, start.variable.name)

    def lower_print(self, op: Op) -> None:
        addresses: list[Expr] = []
        for operand in op.operands:
            memory = self.addressable(operand.dtype, math.prod(operand.shape), "a printed tile")
            self.write(memory, operand.shape, self.tiles[operand])
            addresses.append(Address(memory))
        self.body.append(Report(self._sites[op], addresses, fatal=False))

    def lower_check(self, op: Op) -> None:
        shape = broadcast_shapes(*(operand.shape for operand in op.operands))
        assert shape is not None
        holds, *shown = (self.tiles[operand] for operand in op.operands)
        failed, index = apply("bitwise_not", holds), index_of(shape)
        if math.prod(shape) > 1:
            size, memory = math.prod(shape), self.register(int32)
            first = self.write(memory, (), Const(size, int32))
            holds, mask = _implication(holds)
            position = where(holds, size, apply("convert", row_major(index, shape), dtype=int32))
            self.nest(index, Update("accumulate", memory, Const(0), position, mask, "minimum"))
            found = self.let(apply("convert", first, dtype=int64))
            failed, shown = found < size, [element(value, shape, unravel(found, shape)) for value in shown]
        with self.when(failed):
            self.body.append(Report(self._sites[op], shown, fatal=True))

    def _make_homes(
        self, slots: Sequence[Value], sources: Sequence[Sequence[Value]], last_reader: int, reason: str
    ) -> None:
        """Gives each slot memory: its destination's or a source's, if unread after `last_reader`."""
        taken: set[Memory] = set()
        for slot, *arriving in zip(slots, *sources):
            dtype = _held_as(slot)[0]
            known = [self.tiles[source] for source in arriving if source in self.tiles] or [Const(0, dtype)]
            spare = (memory for tile in known for memory in self.spare_memories(slot, tile, last_reader))
            home = next((memory for memory in spare if memory not in taken), None)
            self.homes[slot] = self.keep(home, reason) if home else self.scratch(dtype, slot.shape, reason)
            taken.add(self.homes[slot])

    def _move(
        self, op: Op, sources: Sequence[Value], slots: Sequence[Value], extra: Sequence[Move] = ()
    ) -> None:
        """Writes values to their slots as if all at once."""
        moves = [
            *extra,
            *((self.homes[slot], slot.shape, self.tiles[source]) for source, slot in zip(sources, slots)),
        ]
        moves = [move for move in moves if move[2] is not stored_tile(*move[:2], self.layout)]
        values = defaultdict(list, {self.homes[slot]: [source] for source, slot in zip(sources, slots)})
        while moves:
            ready = (
                place
                for place, (memory, shape, tile) in enumerate(moves)
                if reads_only_at(tile, memory, self.layout(index_of(shape), shape))
                and not any(touches(other[2], [memory]) for other in moves if other[0] is not memory)
            )
            if (place := next(ready, None)) is not None:
                self.work_on(op, *values[moves[place][0]])
                self.write(*moves.pop(place), layout=self.layout)
                continue
            pending = [move[0] for move in moves]
            place = next(place for place, move in enumerate(moves) if touches(move[2], pending))
            memory, shape, tile = moves[place]
            self.work_on(op, *values[memory])
            copy = self.scratch(memory.dtype, shape, OVERWRITTEN)
            moves[place] = memory, shape, self.write(copy, shape, tile, layout=self.layout)

    def _arrive(self, values: Sequence[Value], slots: Sequence[Value]) -> None:
        for value, slot in zip(values, slots):
            self._bind(value, stored_tile(self.homes[slot], slot.shape, self.layout))

    def lower_if(self, op: Op) -> None:
        spans = self.usage.spans
        # Nothing from outside may be stored inside a region, where it might not run.
        self.protect(op)
        self._make_homes(
            op.results,
            [region.yields for region in op.regions],
            spans[op][-1],
            "the result of a branch",
        )
        statement = If(self.tiles[op.operands[0]])
        for region, body in zip(op.regions, (statement.then, statement.otherwise)):
            self.other_branches.append(spans[op.regions[region is op.regions[0]]])
            with self.into(body), self._scope():
                self._region(region)
                self._move(op, region.yields, op.results)
            self.other_branches.pop()
        self.body.append(statement)
        self._arrive(op.results, op.results)

    def lower_loop(self, op: Op) -> None:
        region = op.regions[0]
        iteration, *slots = region.arguments
        self.protect(op)
        self._make_homes(slots, [op.operands[2:]], self.step, "a tile that the loop carries")
        count, proceed = (self.tiles[operand] for operand in op.operands[:2])
        flag = None if proceed.constant and region.yields[0].constant else self.register(bool_)
        self._move(op, op.operands[2:], slots, [(flag, (), proceed)] if flag else [])
        loop = For(self.variable("n", bounds=iteration.bounds), Const(0), count, Const(1))
        loop.proceed = Read(flag, Const(0)) if flag else TRUE
        self.open_loops.append(self.usage.spans[region])
        with self.into(loop.body), self._scope():
            self.step = self.usage.spans[region].start
            self.tiles[iteration] = loop.variable
            self._arrive(slots, slots)
            self._region(region)
            self._move(
                op, region.yields[1:], slots, [(flag, (), self.tiles[region.yields[0]])] if flag else []
            )
        self.open_loops.pop()
        self.body.append(loop)
        self._arrive(op.results, slots)


def _implication(condition: Expr) -> tuple[Expr, Expr]:
    """What must hold, and where. A loop can be cut down to a mask."""
    if isinstance(condition, Apply) and condition.name == "bitwise_or":
        for holds, excuse in condition.args, condition.args[::-1]:
            if isinstance(excuse, Apply) and excuse.name == "bitwise_not" and not excuse.memories:
                return holds, excuse.args[0]
    return condition, TRUE


def _held_as(value: Value) -> tuple[DType, Bounds]:
    return (int64, int64.limits) if value.is_buffer else (value.dtype, value.bounds)

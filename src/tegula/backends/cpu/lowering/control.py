"""Walks a function: branches, loops and reports here, and other operations by their rules."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from tegula.backends.cpu.loops import Address, For, If, Let, Memory, Program, Read, Report
from tegula.backends.cpu.lowering.checks import lower_check
from tegula.backends.cpu.lowering.indices import index_of, row_major
from tegula.backends.cpu.lowering.rules import RULES
from tegula.backends.cpu.lowering.tiles import OVERWRITTEN, Tiles, reads_only_at, touches
from tegula.backends.cpu.lowering.writer import Writer, stored_tile
from tegula.backends.cpu.target import Target
from tegula.ir.bounds import Bounds
from tegula.ir.index import TRUE, Const, Expr, Var, apply
from tegula.ir.index.algebra import solvable_comparison
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.signature import MAX_GRID_EXTENT
from tegula.ir.types import BufferType, DType, Shape, bool_, int64

Move = tuple[Memory, Shape, Expr]


class Lowering:
    """Each `lower_*` method takes the operation of that name."""

    def __init__(self, function: Function, target: Target) -> None:
        self.writer = Writer(target)
        self.tiles = Tiles(function, self.writer)
        self._spans = self.tiles.usage.spans
        self.function = function
        self._origins = function.buffer_origins()
        self._reservations: list[Let] = []
        self._sites = {op: site for site, op in enumerate(function.reports())}
        self._block_index = tuple(Var(f"block_{axis}", bounds=(0, MAX_GRID_EXTENT - 1)) for axis in "xyz")
        self._grid = tuple(Var(f"grid_{axis}", bounds=(1, MAX_GRID_EXTENT)) for axis in "xyz")

    def program(self) -> Program:
        parameters = []
        for name, parameter in zip(self.function.names, self.function.parameters):
            parameters.append(self.writer.variable(f"{name}_", *_held_as(parameter)))
            self._bind(parameter, parameters[-1], name)
        self._region(self.function.body)
        self.writer.body += self._reservations
        return Program(parameters, self._block_index, self._grid, self.writer.body)

    def _bind(self, value: Value, tile: Expr, name: str = "buffer") -> None:
        """A buffer's expression is its address."""
        if isinstance(value.type, BufferType):
            self.tiles.expressions[value] = address = self.writer.let(tile)
            origins = frozenset(self._origins.get(value, ()))
            self.tiles.buffers[value] = Memory(
                name, value.dtype, value.type.step, address=address, origins=origins
            )
        else:
            self.tiles.define(value, tile)

    def _region(self, region: Region) -> None:
        for op in region.ops:
            self.tiles.step, self.tiles.region_steps = self._spans[op].start, self._spans[region]
            self.tiles.work_on(op, *op.operands)
            operands = [self.tiles[operand] for operand in op.operands]
            if op.definition.elementwise:
                tile = solvable_comparison(op.name, operands, [operand.bounds for operand in op.operands])
                tile = tile or apply(op.name, *operands, dtype=op.result.dtype, **op.attributes)
            elif op.name in RULES:
                tile = RULES[op.name](
                    self.tiles, op, *operands[bool(op.operands) and op.operands[0].is_buffer :]
                )
            else:
                tile = getattr(self, f"lower_{op.name}")(op)
            if tile is not None:
                self._bind(op.result, tile)
        self.tiles.step = self._spans[region][-1]

    def lower_block_idx(self, op: Op) -> Expr:
        return self._block_index[op.attributes["axis"]]

    def lower_block_num(self, op: Op) -> Expr:
        return self._grid[op.attributes["axis"]]

    def lower_no_buffer(self, op: Op) -> Expr:
        return Const(0)

    def lower_local_buffer(self, op: Op) -> None:
        address = Address(self.writer.scratch(int64, (op.attributes["size"] // 8 + 2,), "a PTO buffer"))
        # Accesses name only the views, so a mention here and one at the end keep the bytes reserved.
        self._reservations.append(Let(self.writer.variable("end"), address))
        self.writer.body.append(start := Let(self.writer.variable("local"), address))
        for view in op.results:
            self._bind(view, start.variable, start.variable.name)

    def lower_print(self, op: Op) -> None:
        addresses: list[Expr] = []
        for operand in op.operands:
            memory = self.writer.addressable(operand.dtype, math.prod(operand.shape), "a printed tile")
            self.writer.write(memory, operand.shape, self.tiles[operand])
            addresses.append(Address(memory))
        self.writer.body.append(Report(self._sites[op], addresses, fatal=False))

    def lower_check(self, op: Op) -> None:
        lower_check(self.tiles, op, self._sites[op], is_backstop=op in self.function.backstops)

    def _make_homes(
        self, slots: Sequence[Value], sources: Sequence[Sequence[Value]], last_reader: int, reason: str
    ) -> None:
        """Gives each slot memory: its destination's or a source's, if unread after `last_reader`."""
        tiles, writer, taken = self.tiles, self.writer, set[Memory]()
        for slot, *arriving in zip(slots, *sources):
            dtype = _held_as(slot)[0]
            known = [tiles[source] for source in arriving if source in tiles.expressions] or [Const(0, dtype)]
            spare = (memory for tile in known for memory in tiles.spare_memories(slot, tile, last_reader))
            home = next((memory for memory in spare if memory not in taken), None)
            tiles.homes[slot] = (
                writer.keep(home, reason) if home else writer.scratch(dtype, slot.shape, reason)
            )
            taken.add(tiles.homes[slot])

    def _move(
        self, op: Op, sources: Sequence[Value], slots: Sequence[Value], extra: Sequence[Move] = ()
    ) -> None:
        """Writes values to their slots as if all at once."""
        moves = [
            *extra,
            *(
                (self.tiles.homes[slot], slot.shape, self.tiles[source])
                for source, slot in zip(sources, slots)
            ),
        ]
        moves = [move for move in moves if move[2] is not stored_tile(*move[:2])]
        values = defaultdict(list, {self.tiles.homes[slot]: [source] for source, slot in zip(sources, slots)})
        while moves:
            ready = (
                place
                for place, (memory, shape, tile) in enumerate(moves)
                if reads_only_at(tile, memory, row_major(index_of(shape), shape))
                and not any(touches(other[2], [memory]) for other in moves if other[0] is not memory)
            )
            if (place := next(ready, None)) is not None:
                self.tiles.work_on(op, *values[moves[place][0]])
                self.writer.write(*moves.pop(place))
                continue
            pending = [move[0] for move in moves]
            place = next(place for place, move in enumerate(moves) if touches(move[2], pending))
            memory, shape, tile = moves[place]
            self.tiles.work_on(op, *values[memory])
            copy = self.writer.scratch(memory.dtype, shape, OVERWRITTEN)
            moves[place] = memory, shape, self.writer.write(copy, shape, tile)

    def _arrive(self, values: Sequence[Value], slots: Sequence[Value]) -> None:
        for value, slot in zip(values, slots):
            self._bind(value, stored_tile(self.tiles.homes[slot], slot.shape))

    def lower_if(self, op: Op) -> None:
        # Nothing from outside may be stored inside a region, where it might not run.
        self.tiles.protect(op)
        self._make_homes(
            op.results,
            [region.yields for region in op.regions],
            self._spans[op][-1],
            "the result of a branch",
        )
        statement = If(self.tiles[op["condition"]])
        for region, body in zip(op.regions, (statement.then, statement.otherwise)):
            self.tiles.other_branches.append(self._spans[op.regions[region is op.regions[0]]])
            with self.writer.into(body), self.tiles.scope():
                self._region(region)
                self._move(op, region.yields, op.results)
            self.tiles.other_branches.pop()
        self.writer.body.append(statement)
        self._arrive(op.results, op.results)

    def lower_loop(self, op: Op) -> None:
        region = op.regions[0]
        iteration, *slots = region.arguments
        self.tiles.protect(op)
        self._make_homes(slots, [op.rest], self.tiles.step, "a tile that the loop carries")
        count, proceed = (self.tiles[operand] for operand in op.named("count", "proceed"))
        flag = None if proceed.constant and region.yields[0].constant else self.writer.register(bool_)
        self._move(op, op.rest, slots, [(flag, (), proceed)] if flag else [])
        loop = For(self.writer.variable("n", bounds=iteration.bounds), Const(0), count, Const(1))
        loop.proceed = Read(flag, Const(0)) if flag else TRUE
        self.tiles.open_loops.append(self._spans[region])
        with self.writer.into(loop.body), self.tiles.scope():
            self.tiles.step = self._spans[region].start
            self.tiles.expressions[iteration] = loop.variable
            self._arrive(slots, slots)
            self._region(region)
            self._move(
                op, region.yields[1:], slots, [(flag, (), self.tiles[region.yields[0]])] if flag else []
            )
        self.tiles.open_loops.pop()
        self.writer.body.append(loop)
        self._arrive(op.results, slots)


def _held_as(value: Value) -> tuple[DType, Bounds]:
    return (int64, int64.limits) if value.is_buffer else (value.dtype, value.bounds)

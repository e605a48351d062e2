"""Cuts the tiles of a loop into strips of a few vectors, each of which stays in registers over all turns."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice, product

from tegula.backends.cpu.costs import arithmetic, usual_step
from tegula.backends.cpu.loops import Memory, Nest, Read, Statement, extent, reads
from tegula.backends.cpu.lowering.carried.tile_loops import costly_scalars, scalars_of
from tegula.backends.cpu.lowering.plans import vector_axes
from tegula.backends.cpu.lowering.short_axes import merged
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.target import Target
from tegula.backends.cpu.widths import native_lanes
from tegula.ir.index import TRUE, Const, Expr, Var, apply, slope, substitute, where
from tegula.ir.index.pieces import UsualPieces

# Each turn waits for the last, so fewer vectors would leave the processor idle.
_LEAST_VECTORS = 4
_LEAST_LANES = 4
_LIGHT_WORK = 4
# With more work a pass hides its loads and stores, and unlike a strip it never waits for the last turn.
_MOST_STRIP_WORK = 12
# Copies of a longer body would take long to compile.
_MOST_WORK = 64


class Strips:
    """`nests` are the passes of a loop, and `carried` the tiles that enter or leave it.

    Along the axes in `wanted` the strips stop at that length, and the last one overlaps the one before it.
    """

    def __init__(
        self, nests: Sequence[Nest], carried: Sequence[Memory], wanted: dict[Var, Expr], target: Target
    ) -> None:
        joint = Nest(nests[0].axes, [effect for nest in nests for effect in nest.effects])
        *outer, column = vectors = vector_axes(joint, target)
        self._wanted = {axis: stop for axis, stop in wanted.items() if not (outer and axis in vectors)}
        if outer:
            joint = merged(joint, vectors)
            column = joint.axes[-1]
        effects = iter(joint.effects)
        self._effects = [list(islice(effects, len(nest.effects))) for nest in nests]
        self._joint, self._column, self._carried = joint, column, carried
        self._work = arithmetic(effect.value for effect in joint.effects) - arithmetic(scalars_of(joint))
        self._native = native_lanes(joint, target)
        # Half of the registers are left for what a turn works out.
        self._room = target.vector_registers // 2 // len(carried)
        most = _LEAST_VECTORS * (1 + (self._room >= 2 * _LEAST_VECTORS and self._work <= _LIGHT_WORK))
        self._lanes = math.gcd(extent(column), most * self._native)
        left = most // max(self._lanes // self._native, 1)
        self._steps: dict[Var, int] = {}
        """How far a strip reaches along each axis."""
        for axis in (column, *(each for each in reversed(joint.axes) if each is not column)):
            unit = self._lanes if axis is column else 1
            pieces = max(n for n in range(1, left + 1) if extent(axis) // unit % n == 0)
            self._steps[axis], left = pieces * unit, left // pieces

    @property
    def count(self) -> int:
        return math.prod(extent(axis) // step for axis, step in self._steps.items())

    def covered(self, axis: Var) -> Expr:
        if axis not in self._wanted or self._steps[axis] == extent(axis):
            return Const(extent(axis))
        return apply("maximum", self._wanted[axis], self._steps[axis])

    def pay(self) -> bool:
        column, vectors = self._column, math.prod(self._steps.values()) // min(self._lanes, self._native)
        if self._lanes < min(self._native, _LEAST_LANES) or self._work > _MOST_WORK:
            return False
        is_slower = self._work > _MOST_STRIP_WORK or min(self._room, vectors + 1) < _LEAST_VECTORS
        if self.count > 1 and (is_slower or costly_scalars(self._joint)):
            return False
        # Other nests have better ways with clamps, quotients and reads that are not dense.
        found = list(reads(self._joint.inputs))
        return not UsualPieces([read.offset for read in found], column).affine and all(
            slope(read.offset, column) and usual_step(read.memory, read.offset, column) in (0, 1)
            for read in found
            if not any(column in each.variables for each in reads([read.offset]))
        )

    def write(
        self,
        turns: Callable[[list[Nest]], list[Statement]],
        initial: dict[Memory, Expr],
        writer: Writer,
    ) -> None:
        """`turns` gives the loop around new passes. Tiles start as `initial` says, or else as they are."""
        lane = Var(self._column.name, bounds=(0, self._lanes - 1))
        homes = {effect.memory: effect for effect in self._joint.effects}
        loads, stores, passes = (Nest((lane,), [], is_one_step=True, is_prefetched=True) for _ in range(3))
        nests = [replace(passes, effects=[], is_prefetched=self.count > 1) for _ in self._effects]
        with ExitStack() as loops:
            positions = {}
            is_new: Expr = TRUE
            lengths = {axis: writer.let(self.covered(axis)) for axis in self._steps}
            for axis, step in reversed(self._steps.items()):
                first = step * loops.enter_context(writer.steps(0, (lengths[axis] + step - 1) // step))
                if step > 1 and not lengths[axis].constant:
                    is_new &= axis >= first
                    first = apply("minimum", first, lengths[axis] - step)
                unit, within = (self._lanes, lane) if axis is self._column else (1, Const(0))
                positions[axis] = [first + start + within for start in range(0, step, unit)]
            for piece in product(*positions.values()):
                index = dict(zip(positions, piece))
                registers = {memory: _registers(memory, self._lanes, writer) for memory in homes}
                replacements = self._reading(registers, index, lane)
                for nest, effects in zip(nests, self._effects):
                    for effect in effects:
                        value = substitute(effect.value, replacements)
                        nest.effects.append(
                            effect._replace(memory=registers[effect.memory], offset=lane, value=value)
                        )
                for memory in self._carried:
                    home = homes[memory]._replace(offset=substitute(homes[memory].offset, index))
                    first = initial.get(memory) or Read(memory, home.offset)
                    loads.effects.append(home._replace(memory=registers[memory], offset=lane, value=first))
                    last: Expr = Read(registers[memory], lane)
                    if not initial.keys() >= set(self._carried):
                        # Where strips overlap, the later one started from the results of the earlier.
                        last = where(substitute(is_new, index), last, Read(memory, home.offset))
                    stores.effects.append(home._replace(value=last))
            writer.body += [loads, *turns(nests), stores]

    def _reading(
        self, registers: dict[Memory, Memory], index: dict[Var, Expr], lane: Var
    ) -> dict[Expr, Expr]:
        """What makes the passes' values those of one piece of a strip."""
        replacements: dict[Expr, Expr] = {**index}  # type: ignore[dict-item]
        for read in sorted(reads(self._joint.inputs), key=lambda read: read.depth):
            if read.memory in registers:
                mask, other = (substitute(each, replacements) for each in read.args[1:])
                replacements[read] = where(mask, Read(registers[read.memory], lane), other)
        return replacements


def _registers(tile: Memory, lanes: int, writer: Writer) -> Memory:
    return Memory(writer.variable("v").name, tile.dtype, tile.step, lanes, shape=(lanes,), in_registers=True)

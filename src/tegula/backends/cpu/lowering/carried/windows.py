"""Sums a window of integers, or finds its least or greatest, along one axis and then along the others."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import NamedTuple

from tegula.backends.cpu.loops import If, Nest, Read, Update
from tegula.backends.cpu.lowering.carried.tile_loops import TileLoop
from tegula.backends.cpu.lowering.indices import index_of, variables
from tegula.backends.cpu.lowering.writer import Writer
from tegula.ir.index import TRUE, Apply, Const, Var, apply, slope, substitute

_LEAST_TAPS = 16
_MOST_UNROLLED = 32


class Separated(NamedTuple):
    first: Nest
    """Does the work of the innermost loop, for the whole patch."""
    rest: Nest
    """The pass, which needs only one turn of that loop."""
    turn: Var


def separated(loop: TileLoop, nest: Nest, patch: Nest, writer: Writer) -> Separated | None:
    """`nest` is the loop's only pass, which reads the copy that `patch` makes."""
    update, effect, memory = loop.passes[0], nest.effects[0], patch.effects[0].memory
    counts = [int(each.stop.constant or 0) for each in update.loops]
    if len(nest.effects) > 1 or any(isinstance(each, If) for each in loop.statements) or len(counts) < 2:
        return None
    if math.prod(counts) < _LEAST_TAPS or min(counts) < 2 or counts[-1] > _MOST_UNROLLED:
        return None
    value, total, turn = effect.value, Read(effect.memory, effect.offset), update.loops[-1].variable
    if not (
        isinstance(value, Apply) and value.name in ("add", "minimum", "maximum") and value.dtype.is_integer
    ):
        return None
    tap = value.args[value.args[0] is total]
    if not (total in value.args and isinstance(tap, Read) and tap.memory is memory and tap.mask is TRUE):
        return None
    if not ((step := slope(tap.offset, turn)) and step.constant):
        return None
    shifts = [abs(int(step.constant)) * n for n in range(counts[-1])]
    [place] = variables(index_of((memory.count - shifts[-1],)))
    partials = writer.scratch(memory.dtype, (memory.count - shifts[-1],), "a window's taps along one axis")
    row = reduce(partial(apply, value.name), (Read(memory, place + shift) for shift in shifts))
    start = substitute(tap.offset, {turn: Const(0 if step.constant > 0 else counts[-1] - 1)})
    rest = effect._replace(value=apply(value.name, total, Read(partials, start)))
    first = Update("write", partials, place, row, source=effect.source)
    return Separated(Nest((place,), [first]), Nest(nest.axes, [rest]), turn)

"""Rough costs, in vector instructions, that decide what is stored and which axis is vectorised."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum

from tegula.backends.cpu.elementwise import cost
from tegula.backends.cpu.loops import Memory, Nest, Read, extent, reads
from tegula.ir.index import Apply, Expr, Var, slope, substitute, walk
from tegula.ir.index.pieces import UsualPieces
from tegula.ir.index.runs import run_quotients
from tegula.ir.ops import OPS

SMALL_TILE = 256
"""Scratch of this many elements is computed whole: its edges would cost more code than they save time."""
LONG_ROW_BYTES = 2048
"""In a row this long, what happens at its ends hardly matters."""
LONG_CHAIN = 64
"""A float that is added to more often than this would round too much, so it gets a total beside it."""
JAMMED_ROWS = 8
"""Rows that are summed into memory go this many at a time, if each is light enough."""
_MAX_JAMMED_WORK = 8
MIN_TRANSPOSED_EXTENT = 8
SHORT_AXIS = 4
"""An axis up to this long is written out, position by position, sooner than looped over."""
MAX_SHUFFLED_STRIDE = 8


class Pattern(Enum):
    """How an access moves along an axis, with the cost of one vector of it."""

    UNIFORM = 0
    DENSE = 1
    SHUFFLED = 3
    TRANSPOSED = 4
    GATHERED = 16


def usual_step(memory: Memory, offset: Expr, axis: Var) -> float | None:
    """How many elements an access moves with the axis, away from borders and carries, if a constant."""
    if axis not in offset.variables:
        return 0
    step = slope(offset, axis)
    if step is None:
        offset = substitute(offset, UsualPieces([offset], axis).affine)
        # The loop will be cut into runs over which these quotients stay the same.
        while quotients := run_quotients([offset], axis):
            offset = substitute(offset, {each: Var(f"run{each.serial}") for each in quotients})
        step = slope(offset, axis)
    if step is None or step.constant is None:
        return None
    return step.constant * memory.step / memory.dtype.itemsize


def pattern_of(step: float | None) -> Pattern:
    if step is None or step % 1 or abs(step) > MAX_SHUFFLED_STRIDE:
        return Pattern.GATHERED
    return Pattern.UNIFORM if step == 0 else Pattern.DENSE if step == 1 else Pattern.SHUFFLED


def pattern(memory: Memory, offset: Expr, axis: Var) -> Pattern:
    return pattern_of(usual_step(memory, offset, axis))


def computed(roots: Iterable[Expr]) -> list[Expr]:
    """The nodes that compute elements, without those that only place a read."""
    return list(walk(roots, lambda node: not isinstance(node, Read)))


def _widens_read(node: Apply) -> bool:
    """A load does that by itself."""
    source = node.args[0]
    is_wider = node.dtype.is_integer and source.dtype.is_integer and node.dtype.bits > source.dtype.bits
    return node.name == "convert" and isinstance(source, Read) and is_wider


def arithmetic(roots: Iterable[Expr]) -> int:
    applied = (node for node in computed(roots) if isinstance(node, Apply) and not _widens_read(node))
    return sum(cost(node.name, node.args[-1].dtype) if node.name in OPS else 1 for node in applied)


def evaluation_cost(tile: Expr, axes: tuple[Var, ...]) -> int:
    def cheapest(read: Read) -> int:
        costs = (pattern(read.memory, read.offset, axis).value for axis in axes)
        return min(filter(None, costs), default=0)

    return arithmetic([tile]) + sum(map(cheapest, reads([tile])))


def can_jam(nest: Nest, row: Var, column: Var) -> bool:
    return (
        extent(row) >= JAMMED_ROWS
        and arithmetic(effect.value for effect in nest.effects) <= _MAX_JAMMED_WORK
        and all(
            e.kind == "accumulate"
            and column in e.offset.variables
            and row not in e.offset.variables | e.mask.variables
            for e in nest.effects
        )
    )

"""Rough costs, in vector instructions, that decide what is stored and which axis is vectorised."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum

from tegula.backends.cpu.elementwise import cost
from tegula.backends.cpu.loops import Memory, Nest, Read, extent, reads
from tegula.ir.index import Apply, Expr, Var, slope, substitute, walk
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
_MAX_SHUFFLED_STRIDE = 4


class Pattern(Enum):
    """How an access moves along an axis, with the cost of one vector of it."""

    UNIFORM = 0
    DENSE = 1
    SHUFFLED = 3
    TRANSPOSED = 4
    GATHERED = 16


def short_stride(memory: Memory, step: int) -> int | None:
    """A step of the offset in whole elements, if it is short enough to need no gather."""
    items, spare = divmod(step * memory.step, memory.dtype.itemsize)
    return items if not spare and -1 <= items <= _MAX_SHUFFLED_STRIDE else None


def pattern(memory: Memory, offset: Expr, axis: Var) -> Pattern:
    if axis not in offset.variables:
        return Pattern.UNIFORM
    # The loop will be cut into runs over which these quotients stay the same.
    while quotients := run_quotients([offset], axis):
        offset = substitute(offset, {quotient: Var(f"run{quotient.serial}") for quotient in quotients})
    step = slope(offset, axis)
    if step is None or step.constant is None:
        return Pattern.GATHERED
    items = short_stride(memory, int(step.constant))
    if items is None:
        return Pattern.GATHERED
    return {0: Pattern.UNIFORM, 1: Pattern.DENSE}.get(items, Pattern.SHUFFLED)


def transposed_from(read: Read, axis: Var, axes: Iterable[Var]) -> Var | None:
    """The axis along which a read is dense, if transposing blocks of it beats gathering along `axis`."""
    if (
        extent(axis) < MIN_TRANSPOSED_EXTENT
        or pattern(read.memory, read.offset, axis) is not Pattern.GATHERED
    ):
        return None
    wide = (other for other in axes if extent(other) >= MIN_TRANSPOSED_EXTENT)
    return next((other for other in wide if pattern(read.memory, read.offset, other) is Pattern.DENSE), None)


def computed(roots: Iterable[Expr]) -> list[Expr]:
    """The nodes that compute elements, without those that only place a read."""
    return list(walk(roots, lambda node: not isinstance(node, Read)))


def arithmetic(roots: Iterable[Expr]) -> int:
    applied = (node for node in computed(roots) if isinstance(node, Apply))
    return sum(cost(node.name, node.args[-1].dtype) if node.name in OPS else 1 for node in applied)


def evaluation_cost(tile: Expr, axes: tuple[Var, ...]) -> int:
    def cheapest(read: Read) -> int:
        costs = (pattern(read.memory, read.offset, axis).value for axis in axes)
        return min(filter(None, costs), default=0)

    return arithmetic([tile]) + sum(map(cheapest, reads([tile], usual=True)))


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

"""The axis along which a nest is vectorised."""

from __future__ import annotations

from tegula.backends.cpu.costs import Pattern, arithmetic, pattern, transposed_from
from tegula.backends.cpu.loops import Nest, extent, reads
from tegula.backends.cpu.target import Target
from tegula.backends.cpu.widths import native_lanes
from tegula.ir.index import Var


def vector_axis(nest: Nest, target: Target) -> Var:
    """The axis along which the nest is cheapest per element."""
    if nest.ordered or len(nest.axes) == 1:
        return nest.axes[-1]
    lanes, work = native_lanes(nest, target), arithmetic(effect.value for effect in nest.effects)

    def per_element(axis: Var) -> float:
        total, per_row = work + 1.0, 4
        for read in reads(nest.inputs, usual=True):
            kind = (
                Pattern.TRANSPOSED
                if transposed_from(read, axis, nest.axes)
                else pattern(read.memory, read.offset, axis)
            )
            total += kind.value
        for effect in nest.effects:
            kind = pattern(effect.memory, effect.offset, axis)
            total += 2 * kind.value
            per_row += 8 * (kind is Pattern.UNIFORM)
        return (total * -(-extent(axis) // lanes) + per_row) / extent(axis)

    return min(reversed(nest.axes), key=per_element)

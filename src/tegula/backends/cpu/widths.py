"""How many lanes the vectors of a nest have."""

from __future__ import annotations

from tegula.backends.cpu.costs import arithmetic, computed
from tegula.backends.cpu.loops import Nest, extent
from tegula.backends.cpu.target import Target

# Past this many instructions, a body hides its own latency and unrolling only costs registers.
_LONG_BODY = 48
_SHORT_BODY = 8


def native_lanes(nest: Nest, target: Target) -> int:
    """How many elements of the nest's main dtype fill a register."""
    dtypes = {effect.memory.dtype for effect in nest.effects}
    dtypes |= {node.dtype for node in computed(effect.value for effect in nest.effects) if node.memories}
    sizes = {dtype.compute_type.itemsize for dtype in dtypes}
    return target.vector_bytes // (4 if 4 in sizes else max(sizes))


def vector_widths(nest: Nest, target: Target) -> list[int]:
    """The lanes of a masked step, then those of a step in the interior if they are more."""
    if not nest.axes or nest.is_scalar or nest.effects[0].kind == "atomic":
        return [1]
    axis = nest.axes[-1]
    narrow = min(native_lanes(nest, target), 1 << (extent(axis) - 1).bit_length())
    work = arithmetic(effect.value for effect in nest.effects)
    sums = sum(effect.kind == "accumulate" and axis not in effect.offset.variables for effect in nest.effects)
    unroll = 4 if sums == 1 and work <= _SHORT_BODY else 2
    while unroll > 1 and (
        narrow * unroll > extent(axis) or work > _LONG_BODY or nest.effects[0].kind == "scan"
    ):
        unroll //= 2
    return sorted({narrow, narrow * unroll})

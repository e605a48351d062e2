"""How many lanes the vectors of a nest have."""

from __future__ import annotations

from collections import Counter

from tegula.backends.cpu.costs import arithmetic, computed
from tegula.backends.cpu.loops import Nest, Read, extent, reads
from tegula.backends.cpu.target import Target
from tegula.ir.index import Apply, Expr, Var

# Past this many instructions, a body hides its own latency and unrolling only costs registers.
_LONG_BODY = 48
_SHORT_BODY = 8
_SPARE_REGISTERS = 2
"""For values that are the same in all lanes."""


def native_lanes(nest: Nest, target: Target) -> int:
    """How many elements of the nest's main dtype fill a register."""
    dtypes = {effect.memory.dtype for effect in nest.effects}
    nodes = computed(effect.value for effect in nest.effects)
    sizes = {
        dtype.compute_type.itemsize for dtype in dtypes | {node.dtype for node in nodes if node.memories}
    }
    if max(sizes) < 4 and not any(node.memories for node in nodes) and any(n.dtype.bits >= 32 for n in nodes):
        sizes = {4}  # It computes on indices alone.
    return target.vector_bytes // (4 if 4 in sizes else max(sizes))


def vector_widths(nest: Nest, target: Target) -> list[int]:
    """The lanes of a masked step, then those of a step in the interior if they are more."""
    if not nest.axes or nest.is_scalar or nest.effects[0].kind == "atomic":
        return [1]
    axis = nest.axes[-1]
    narrow = min(native_lanes(nest, target), 1 << (extent(axis) - 1).bit_length())
    work = arithmetic(effect.value for effect in nest.effects)
    sums = [e for e in nest.effects if e.kind == "accumulate" and axis not in e.offset.variables]
    # The widths decide how a sum rounds.
    is_brief = nest.is_minor and not any(effect.sums_floats for effect in sums)
    if is_brief or work > _LONG_BODY or nest.effects[0].kind == "scan":
        return [narrow]
    is_light = len(sums) == 1 and work <= _SHORT_BODY
    unroll = 4 if is_light or _bytes_want_four(nest, narrow, target) else 2
    held = _peak_bytes([e.value for e in nest.effects], axis) + sum(e.memory.dtype.itemsize for e in sums)
    room = (target.vector_registers - _SPARE_REGISTERS) * target.vector_bytes
    while unroll > 1 and (narrow * unroll > extent(axis) or held * narrow * unroll > room):
        unroll //= 2
    return sorted({narrow, narrow * unroll})


def has_cheap_masks(nest: Nest, target: Target) -> bool:
    """Whether a masked step costs little more than a plain one. Scratch is blended, and needs no masks."""
    arrays = [read for read in reads(nest.inputs) if read.memory.address is not None]
    if any(not target.has_masks(read.dtype.itemsize) for read in arrays):
        return False
    return target.has_avx512 or all(effect.memory.address is None for effect in nest.effects)


def _bytes_want_four(nest: Nest, lanes: int, target: Target) -> bool:
    """Whether some need four times the lanes to fill a register, and few would be left for masked steps."""
    applied = (node for node in computed(e.value for e in nest.effects) if isinstance(node, Apply))
    packed = [e.memory.dtype for e in nest.effects] + [
        node.dtype for node in applied if node.dtype.is_integer
    ]
    length, wide = extent(nest.axes[-1]), 4 * lanes
    fills = wide * min(dtype.itemsize for dtype in packed) <= target.vector_bytes
    return fills and (length % wide == 0 or length >= 4 * wide)


def _peak_bytes(values: list[Expr], axis: Var) -> int:
    """The most bytes for each lane that are alive at once, with operands computed from left to right."""
    uses = Counter(arg for node in computed(values) if not isinstance(node, Read) for arg in node.args)
    done: set[Expr] = set()
    alive = peak = 0

    def size(node: Expr) -> int:
        return node.dtype.itemsize if axis in node.variables else 0

    def compute(node: Expr) -> None:
        nonlocal alive, peak
        done.add(node)
        operands = () if isinstance(node, Read) else node.args
        for operand in operands:
            if operand not in done:
                compute(operand)
        uses.subtract(operands)
        alive += size(node) - sum(size(operand) for operand in set(operands) if not uses[operand])
        peak = max(peak, alive)

    for value in dict.fromkeys(values):
        compute(value)
    return peak

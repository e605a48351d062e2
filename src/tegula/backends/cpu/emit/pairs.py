"""Gathers of neighbours, as in an interpolation, take one load of twice the width for each lane."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

from tegula.backends.cpu.elementwise.lanes import any_lane
from tegula.backends.cpu.emit.access import stored_type
from tegula.backends.cpu.emit.gathers import loaded_lanes, unwidened
from tegula.backends.cpu.llvm.builder import I64, Type, Val
from tegula.backends.cpu.loops import Read, reads
from tegula.ir.index import Apply, Broadcast, Expr, Ramp
from tegula.ir.index.polynomials import terms_of
from tegula.ir.types import int32

if TYPE_CHECKING:
    from tegula.backends.cpu.emit.expressions import Emitter

Pair = tuple[Read, Read]


def likely_pairs(roots: Iterable[Expr]) -> dict[Read, Pair]:
    """The pair of each gather that has one. It is a guess that the second element follows the first."""
    alike: dict[Hashable, dict[int, Read]] = {}
    for read in filter(_may_pair, reads(roots)):
        terms = _usual_terms(read.offset)
        distance = terms.pop((), 0)
        alike.setdefault((read.memory, frozenset(terms.items())), {})[distance] = read
    pairs: dict[Read, Pair] = {}
    for found in alike.values():
        for distance, read in sorted(found.items()):
            if read not in pairs and distance + 1 in found:
                pairs[read] = pairs[found[distance + 1]] = read, found[distance + 1]
    return pairs


def _may_pair(read: Read) -> bool:
    is_gathered = read.offset.lanes > 1 and not isinstance(read.offset, Ramp | Broadcast)
    is_plain = bool(read.mask.constant and read.memory.origins) and not read.dtype.is_bool
    return is_gathered and is_plain and read.memory.step == read.dtype.itemsize <= 4


def _usual_terms(offset: Expr) -> Counter[Hashable]:
    """What an offset adds up, as if nothing wrapped or met an upper limit. `()` counts its constant."""
    terms: Counter[Hashable] = Counter()
    offset = unwidened(offset)
    if isinstance(offset, Broadcast):
        terms.update({(): int(offset.constant)} if offset.constant is not None else terms_of(offset.value))
    elif isinstance(offset, Apply) and offset.name in ("add", "minimum"):
        for arg in offset.args:
            if offset.name == "add" or not isinstance(arg, Broadcast):
                terms.update(_usual_terms(arg))
    else:
        terms[offset] = 1
    return terms


def gathered_pair(emit: Emitter, pair: Pair) -> list[Val]:
    builder, (first, second) = emit.builder, pair
    lanes, size = first.lanes, first.dtype.itemsize
    half, both = Type("u", 8 * size), Type("u", 16 * size)
    offsets = [first.offset, second.offset]
    if all(unwidened(each).dtype is int32 for each in offsets):
        offsets = [*map(unwidened, offsets)]
    low, high = map(emit, offsets)
    result = builder.variable(builder.const(both.times(lanes), 0))
    for is_apart in builder.if_else(any_lane((low + 1).ne(high))):
        with emit.scope():
            if is_apart:
                result.set(_one_by_one(emit.pointer(first.memory), [low, high], half))
            else:
                result.set(loaded_lanes(emit, first, both))
    halves = result.get(), result.get() >> 8 * size
    return [each.cast(half).bitcast(stored_type(first.dtype)) for each in halves]


def _one_by_one(memory: Val, offsets: list[Val], half: Type) -> Val:
    """The same vector by a loop, which is little code."""
    builder, index, size = memory.builder, offsets[0].type.times(1), half.bits // 8
    lanes = offsets[0].type.lanes
    places, found = builder.allocate(index, 2 * lanes), builder.allocate(half, 2 * lanes)
    for side, offset in enumerate(offsets):
        builder.store(offset, builder.offset(places, side * lanes, index.bits // 8))
    with builder.range(0, builder.const(I64, lanes)) as lane:
        for side in range(2):
            place = builder.load(index, builder.offset(places, lane + side * lanes, index.bits // 8))
            element = builder.load(half, builder.offset(memory, place.cast(I64), size))
            builder.store(element, builder.offset(found, lane * 2 + side, size))
    return builder.load(Type("u", 2 * half.bits).times(lanes), found)

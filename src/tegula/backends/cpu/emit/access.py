"""Loads and stores of scalars and vectors: dense, shuffled from a dense span, or gathered."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tegula.backends.cpu.elementwise.lanes import any_lane
from tegula.backends.cpu.llvm.builder import (
    BOOL,
    F32,
    I32,
    PTR,
    U8,
    VOID,
    LlvmBuilder,
    Type,
    Val,
    register_type,
)
from tegula.ir.types import DType, uint8

_STREAMED = "!1"


class Place(NamedTuple):
    """Where the lanes of a vector are. With `stride` None, `address` is itself a vector."""

    address: Val
    stride: int | None
    """The distance between lanes, in elements."""
    dtype: DType
    lanes: int
    shortcuts: Sequence[tuple[Val, Place]] = ()
    """Simpler descriptions of the same lanes, each true under a condition."""


def stored_type(dtype: DType, lanes: int = 1) -> Type:
    return U8.times(lanes) if dtype.is_bool else register_type(dtype, lanes)


def _each_way(place: Place) -> Iterator[Place]:
    """Branches to the first description that is true."""
    if not place.shortcuts:
        yield place
        return
    (condition, shortcut), *rest = place.shortcuts
    for holds in condition.builder.if_else(condition):
        yield from [shortcut] if holds else _each_way(place._replace(shortcuts=rest))


def _span(place: Place) -> tuple[Val, list[int]]:
    """The start of the dense span that holds the lanes, and each lane's position in it."""
    assert place.stride is not None
    lowest = min(0, place.stride * (place.lanes - 1))
    positions = [lane * place.stride - lowest for lane in range(place.lanes)]
    builder = place.address.builder
    return builder.offset(place.address, lowest, place.dtype.itemsize) if lowest else place.address, positions


def _spread(vector: Val, positions: list[int], size: int) -> Val:
    """The lanes moved to their positions in a span, with zeros between."""
    builder, lanes = vector.builder, {position: lane for lane, position in enumerate(positions)}
    return builder.shuffle(
        vector, builder.const(vector.type, 0), [lanes.get(p, len(positions)) for p in range(size)]
    )


def load(place: Place, mask: Val | None, other: Val) -> Val:
    """`other` stands in for lanes outside the mask, which touch no memory."""
    builder, type = place.address.builder, stored_type(place.dtype, place.lanes)
    if place.shortcuts:
        result = builder.variable(other)
        for way in _each_way(place):
            result.set(load(way, mask, other))
        return result.get()
    if place.dtype.is_bool:
        return load(place._replace(dtype=uint8), mask, other.cast(U8)).ne(0)
    everywhere = builder.const(BOOL.times(place.lanes), 1)
    if place.stride is None:
        name = f"llvm.masked.gather.{type.suffix}.{PTR.times(place.lanes).suffix}"
        return builder.call(name, type, place.address, everywhere if mask is None else mask, other)
    if place.stride == 0 or place.lanes == 1:
        address = place.address
        if mask is not None:
            address = builder.select(any_lane(mask), address, builder.table("nothing", U8, [0] * 8))
        value = builder.splat(builder.load(type.times(1), address), place.lanes)
        return value if mask is None else builder.select(mask, value, other)
    if place.stride == 1:
        if mask is None:
            return builder.load(type, place.address)
        return builder.call(f"llvm.masked.load.{type.suffix}.p0", type, place.address, mask, other)
    start, positions = _span(place)
    size = power_of_two(max(positions) + 1)
    wide_mask = (
        None
        if mask is None and size == place.lanes
        else _spread(everywhere if mask is None else mask, positions, size)
    )
    wide = load(Place(start, 1, place.dtype, size), wide_mask, builder.const(type.times(size), 0))
    value = builder.shuffle(wide, wide, positions)
    return value if mask is None else builder.select(mask, value, other)


def store(value: Val, place: Place, mask: Val | None) -> None:
    builder = value.builder
    if place.shortcuts:
        for way in _each_way(place):
            store(value, way, mask)
        return
    value = value.cast(U8) if place.dtype.is_bool else value
    chosen = builder.const(BOOL.times(place.lanes), 1) if mask is None else mask
    if place.stride is None:
        name = f"llvm.masked.scatter.{value.type.suffix}.{PTR.times(place.lanes).suffix}"
        builder.call(name, VOID, value, place.address, chosen)
    elif place.stride != 1 and place.lanes > 1:
        start, positions = _span(place)
        size = power_of_two(max(positions) + 1)
        wide_mask = None if mask is None and size == place.lanes else _spread(chosen, positions, size)
        store(_spread(value, positions, size), Place(start, 1, place.dtype, size), wide_mask)
    elif mask is None:
        builder.store(value, place.address)
    elif place.lanes == 1:
        with builder.if_(mask):
            builder.store(value, place.address)
    else:
        _masked_store(value, place.address, mask)


def store_pair(values: Sequence[Val], places: Sequence[Place], mask: Val | None) -> None:
    """The second vector goes one element after the first. If they leave no gaps, that is one dense store."""
    builder, first = values[0].builder, places[0]
    if first.stride != 2 or first.lanes == 1:
        for value, place in zip(values, places):
            store(value, place, mask)
        return
    order = [lane + side * first.lanes for lane in range(first.lanes) for side in (0, 1)]
    both = None if mask is None else builder.shuffle(mask, mask, order)
    store(builder.shuffle(values[0], values[1], order), first._replace(stride=1, lanes=len(order)), both)


def _masked_store(value: Val, address: Val, mask: Val) -> None:
    builder, type = value.builder, value.type
    if builder.target.has_avx512 and type.kind != "f" and type.bits < 64:
        # LLVM 22 folds a truncation into the store, and if the mask then proves to be one lane, it writes
        # that lane at its full width. A fence keeps the two apart, but only floats have one.
        if type.bits * type.lanes < 32:
            value, mask = (_spread(vector, [0, 1], 4) for vector in (value, mask))
        value = builder.intrinsic("arithmetic.fence", value.bitcast(F32)).bitcast(type.times(1))
    builder.call(f"llvm.masked.store.{value.type.suffix}.p0", VOID, value, address, mask)


def stream(value: Val, address: Val, piece_bytes: int) -> None:
    """Stores past the caches, in aligned pieces. The pieces of a line merge in flight."""
    builder = value.builder
    builder.module.declarations[_STREAMED] = f"{_STREAMED} = !{{i32 1}}"
    builder.do(f"store {value}, {address}, align {piece_bytes}, !nontemporal {_STREAMED}")


def finish_streaming(builder: LlvmBuilder) -> None:
    """Other threads see streamed stores in order only after a fence."""
    if _STREAMED in builder.module.declarations and builder.target.is_x86:
        builder.call("llvm.x86.sse.sfence", VOID)


def prefetch(address: Val) -> None:
    builder = address.builder
    for_reading, all_levels, data = (builder.const(I32, code) for code in (0, 3, 1))
    builder.call("llvm.prefetch.p0", VOID, address, for_reading, all_levels, data)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()

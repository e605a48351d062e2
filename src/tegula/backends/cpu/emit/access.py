"""Loads and stores of scalars and vectors: dense, shuffled from a dense span, or gathered."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from tegula.backends.cpu.elementwise.lanes import any_lane
from tegula.backends.cpu.emit.masks import (
    FirstLanes,
    copy_lanes,
    lane_bits,
    masked_load,
    masked_store,
)
from tegula.backends.cpu.emit.scratch import OVERRUN_BYTES
from tegula.backends.cpu.emit.shuffles import block_lanes, joined, picked, separated, woven
from tegula.backends.cpu.llvm.builder import (
    BOOL,
    I32,
    I64,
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
    is_padded: bool = False
    """The address is in this thread's own memory, where it is safe to run over the end."""

    @property
    def type(self) -> Type:
        return stored_type(self.dtype, self.lanes)

    def at(self, item: int) -> Val:
        return self.address.builder.offset(self.address, item, self.dtype.itemsize) if item else self.address

    @property
    def pitch(self) -> int:
        """The distance between lanes, in bytes."""
        assert self.stride is not None
        return self.stride * self.dtype.itemsize

    @property
    def may_overrun(self) -> bool:
        return self.is_padded and self.lanes * self.pitch <= OVERRUN_BYTES

    def backward(self) -> Place:
        """The same lanes, last first."""
        assert self.stride is not None
        return Place(self.at(self.stride * (self.lanes - 1)), -self.stride, self.dtype, self.lanes)

    def buffer(self) -> Place:
        """Room on the stack for lanes as far apart."""
        room = self.address.builder.allocate(U8, self.lanes * self.pitch)
        return Place(room, self.stride, self.dtype, self.lanes, is_padded=True)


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


def _reversed(vector: Val) -> Val:
    return picked(vector, range(vector.type.lanes)[::-1])


def _span_mask(mask: Val, stride: int, members: Sequence[int], items: range) -> Val:
    """Which of some items of a dense span belong to the members' chosen lanes."""
    picks = [item // stride if item % stride in members else mask.type.lanes for item in items]
    return mask if stride == 1 else mask.builder.shuffle(mask, mask.like(0), picks)


def load(place: Place, mask: Val | None, other: Val) -> Val:
    """`other` stands in for lanes outside the mask, which touch no memory of an array."""
    builder, type = place.address.builder, place.type
    if place.shortcuts:
        result = builder.variable(other)
        for way in _each_way(place):
            result.set(load(way, mask, other))
        return result.get()
    if place.dtype.is_bool:
        return load(place._replace(dtype=uint8), mask, other.cast(U8)).ne(0)
    if place.stride is None:
        return _gather(place, mask, other)
    if place.stride == 0 or place.lanes == 1:
        address = place.address
        if mask is not None and not place.is_padded:
            address = builder.select(any_lane(mask), address, _nothing(builder))
        value = builder.splat(builder.load(type.times(1), address), place.lanes)
    elif place.stride == 1 and mask is not None and builder.target.has_masks(place.dtype.itemsize):
        return masked_load(place.address, mask, other)
    else:
        (value,) = load_group(place, [0], mask)
    return value if mask is None else builder.select(mask, value, other)


def _nothing(builder: LlvmBuilder) -> Val:
    """What a lane outside its mask reads instead."""
    return builder.table("nothing", U8, [0] * 8)


def _diverted(place: Place, addresses: Val, mask: Val | None, harmless: Val) -> tuple[Val, Val]:
    """The addresses and the mask of a gather or a scatter. LLVM would branch on each lane of a mask."""
    builder = addresses.builder
    everywhere = builder.const(BOOL.times(place.lanes), 1)
    if mask is None or (builder.target.has_avx512 and place.dtype.itemsize >= 4):
        return addresses, everywhere if mask is None else mask
    return builder.select(mask, addresses, builder.splat(harmless, place.lanes)), everywhere


def _gather(place: Place, mask: Val | None, other: Val) -> Val:
    builder, name = other.builder, f"llvm.masked.gather.{place.type.suffix}.{PTR.times(place.lanes).suffix}"
    addresses, chosen = _diverted(place, place.address, mask, _nothing(builder))
    value = builder.call(name, place.type, addresses, chosen, other)
    return value if mask is None or chosen is mask else builder.select(mask, value, other)


def load_group(place: Place, members: Sequence[int], mask: Val | None) -> list[Val]:
    """The vectors that start so many elements on, each within one stride. Lanes outside the mask are junk.

    What lies between two elements may be read too, but nothing after the last.
    """
    builder, type, stride = place.address.builder, place.type, place.stride
    assert stride
    if place.dtype.is_bool:
        return [value.ne(0) for value in load_group(place._replace(dtype=uint8), members, mask)]
    if stride < 0:
        values = load_group(place.backward(), members, None if mask is None else _reversed(mask))
        return [_reversed(value) for value in values]
    gap = 0 if place.may_overrun else stride - 1 - max(members)
    mask = None if place.may_overrun else mask
    size, block = stride * place.lanes, block_lanes(type, builder.target) if stride > 1 else place.lanes
    end = size - gap
    if isinstance(mask, FirstLanes) and not builder.target.has_avx512:
        end, mask = stride * mask.count - gap, None
    elif mask is not None and not builder.target.has_masks(place.dtype.itemsize):
        place, mask = _staged(place, mask, gap), None
    if mask is None and end == size and _is_one_instruction(place):
        span = builder.load(type.times(size), place.address)
        return [picked(span, range(member, size, stride)) for member in members]

    def piece(start: int) -> Val:
        if mask is not None:
            wanted = _span_mask(mask, stride, members, range(start, start + block))
            return masked_load(place.at(start), wanted, builder.const(type.times(block), 0))
        count = min(block, end)
        first = min(start, end - count)
        loaded = builder.load(type.times(count), place.at(first))
        if count == 1:
            return builder.splat(loaded, block)
        # Zeros, since junk may be slow to compute with.
        picks = [min(lane + start - first, count) for lane in range(block)]
        return loaded if picks == list(range(count)) else builder.shuffle(loaded, loaded.like(0), picks)

    pieces = [piece(start) for start in range(0, size, block)]
    vectors = separated([joined(pieces[first::stride]) for first in range(stride)], block)
    return [vectors[member] for member in members]


def _is_one_instruction(place: Place) -> bool:
    """NEON separates up to four members as it loads them, and weaves them as it stores."""
    return place.stride == 1 or (not place.address.builder.target.is_x86 and place.stride in (2, 3, 4))


def _staged(place: Place, mask: Val, gap: int) -> Place:
    """A place that is safe to read whole, and has the chosen lanes."""
    builder, buffer = mask.builder, place.buffer()
    is_partial = lane_bits(mask).ne(-1)
    with builder.if_(is_partial & any_lane(mask)):
        copy_lanes(buffer.address, place.address, mask, place.pitch, gap * place.dtype.itemsize)
    return place._replace(address=builder.select(is_partial, buffer.address, place.address))


def store(value: Val, place: Place, mask: Val | None) -> None:
    builder = value.builder
    if place.shortcuts:
        for way in _each_way(place):
            store(value, way, mask)
        return
    value = value.cast(U8) if place.dtype.is_bool else value
    if place.lanes == 1:
        with nullcontext() if mask is None else builder.if_(mask):
            builder.store(value, place.address)
    elif place.stride in (1, -1):
        store_group([value], place, mask)
    else:
        _store_apart(value, place, mask)


def _store_apart(value: Val, place: Place, mask: Val | None) -> None:
    """What lies between the lanes may be another thread's."""
    builder, lanes, stride = value.builder, place.lanes, place.stride
    if stride and stride > 0 and builder.target.has_avx512:
        mask = builder.const(BOOL.times(lanes), 1) if mask is None else mask
        span = range(power_of_two(stride * (lanes - 1) + 1))
        picks = [item // stride if item % stride == 0 and item < stride * lanes else lanes for item in span]
        value, mask = (builder.shuffle(each, each.like(0), picks) for each in (value, mask))
        masked_store(value, place.address, mask)
        return
    addresses = place.address
    if stride is not None:
        addresses = builder.offset(
            addresses, builder.const(I64.times(lanes), [lane * place.pitch for lane in range(lanes)])
        )
    name = f"llvm.masked.scatter.{value.type.suffix}.{PTR.times(lanes).suffix}"
    builder.call(name, VOID, value, *_diverted(place, addresses, mask, builder.allocate(I64)))


def store_group(values: Sequence[Val], place: Place, mask: Val | None) -> None:
    """Stores as many vectors as the stride, each one element after the one before."""
    builder, stride = place.address.builder, place.stride
    assert stride
    values = [value.cast(U8) if place.dtype.is_bool else value for value in values]
    if stride < 0:
        store_group([*map(_reversed, values)], place.backward(), None if mask is None else _reversed(mask))
        return
    if mask is None or builder.target.has_avx512 or isinstance(mask, FirstLanes):
        _store_woven(values, place, mask)
    elif stride == 1 and place.may_overrun:
        store_chosen(builder.select(mask, values[0], builder.load(place.type, place.address)), place.address)
    elif builder.target.has_masks(place.dtype.itemsize):
        # On AMD's processors a masked store takes some 30 cycles, whatever its mask.
        for is_partial in builder.if_else(lane_bits(mask).ne(-1)):
            _store_woven(values, place, mask if is_partial else None)
    else:
        buffer, is_cut = place.buffer(), lane_bits(mask).ne(-1)
        _store_woven(
            values, place._replace(address=builder.select(is_cut, buffer.address, place.address)), None
        )
        with builder.if_(is_cut):
            copy_lanes(place.address, buffer.address, mask, place.pitch)


def _store_woven(values: Sequence[Val], place: Place, mask: Val | None) -> None:
    builder, stride, lanes = place.address.builder, len(values), place.lanes
    if mask is None and _is_one_instruction(place):
        order = [lane + member * lanes for lane in range(lanes) for member in range(stride)]
        builder.store(picked(joined(values), order), place.address)
        return
    block = block_lanes(place.type, builder.target)
    vectors = woven(values, block)
    pieces = [picked(vector, range(at, at + block)) for at in range(0, lanes, block) for vector in vectors]
    for start in range(0, stride * lanes, lanes):
        vector = values[0] if stride == 1 else joined(pieces[start // block :][: lanes // block])
        if mask is None:
            builder.store(vector, place.at(start))
        elif builder.target.has_avx512 or not isinstance(mask, FirstLanes):
            masked_store(
                vector, place.at(start), _span_mask(mask, stride, range(stride), range(start, start + lanes))
            )
        elif (count := min(stride * mask.count - start, lanes)) > 0:
            builder.store(picked(vector, range(count)), place.at(start))


def store_chosen(value: Val, address: Val) -> None:
    """Stores what may be a choice of the old value, of which LLVM would make a slow masked store."""
    value.builder.do(f"store volatile {value}, {address}, align 1")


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

"""Loads, stores and the memory of a block."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence

from tegula.backends.triton import tiles
from tegula.backends.triton.block import GpuBlock, pointee
from tegula.backends.triton.source import GpuVal, GpuVariable, signed, type_name, where
from tegula.ir.nodes import Op, Value, conjuncts
from tegula.ir.types import BufferType, DType, bool_, int64, uint8


def _stored(dtype: DType) -> DType:
    return uint8 if dtype.is_bool else dtype


def _buffer_type(buffer: Value) -> BufferType:
    assert isinstance(buffer.type, BufferType)
    return buffer.type


def as_pointer(x: GpuVal, dtype: DType) -> GpuVal:
    """A pointer or an int64 address, as a pointer to `dtype`."""
    return x.code.value(f"{x}.to(tl.pointer_type({type_name(dtype)}))", dtype, x.shape)


def _advance(pointer: GpuVal, offsets: GpuVal) -> GpuVal:
    return pointer.code.elementwise(f"{pointer} + {offsets}", pointer.dtype, pointer, offsets)


def _varies_along_rows(value: Value) -> bool:
    return value.shape[-1:] not in ((), (1,))


def _start_and_columns(block: GpuBlock, offsets: Value) -> list[GpuVal] | None:
    """Offsets that count up along rows, as two int32 terms. A thread's accesses then share one address."""
    levels = []
    while (add := offsets.made_by("add")) and offsets.dtype is int64:
        level, offsets = sorted(add.operands, key=_varies_along_rows)
        if _varies_along_rows(level):
            return None
        levels.append(level)
    if not (offsets.made_by("iota") and len(offsets.shape) == 1):
        return None
    *terms, columns = (block.low_word(block.values[each]) for each in (*levels[::-1], offsets))
    return [functools.reduce(operator.add, terms), columns] if terms else None


def locate(block: GpuBlock, op: Op, buffer: GpuVal, offsets: GpuVal, mask: GpuVal) -> tuple[GpuVal, GpuVal]:
    """A pointer for every lane of an access, and which lanes take part."""
    shape = op.joint_shape
    if not block.facts.narrow_offsets:
        pointers = _advance(buffer, offsets.to(int64))
    else:
        # Offsets that are masked out may wrap, and the others fit.
        parts = _start_and_columns(block, op["offsets"]) or [block.low_word(offsets)]
        pointers = functools.reduce(_advance, parts, buffer)
    if (dtype := _stored(op["buffer"].dtype)) is not pointers.dtype:
        pointers = as_pointer(pointers, dtype)
    return pointers.broadcast(tiles.padded(shape)), mask & tiles.inside(block.code, shape)


def read(pointers: GpuVal, mask: GpuVal, other: GpuVal, *, unchanging: bool = False) -> GpuVal:
    masking = (
        ""
        if mask.constant is True
        else f", {mask.broadcast(pointers.shape)}, {other.broadcast(pointers.shape)}"
    )
    return pointers.code.value(
        f"tl.load({pointers}{masking})", pointers.dtype, pointers.shape, shared=unchanging
    )


def _write(pointers: GpuVal, mask: GpuVal, values: GpuVal) -> None:
    masking = "" if mask.constant is True else f", {mask.broadcast(pointers.shape)}"
    pointers.code.statement(f"tl.store({pointers}, {values.broadcast(pointers.shape)}{masking})")


def _interior_and_edge(block: GpuBlock, op: Op, mask: GpuVal) -> Iterator[GpuVal]:
    """Opens a branch for tiles that end within the array, then one for the rest, and gives each its mask."""
    code, ragged = block.code, block.ragged_ends[op]
    is_interior = code.constant(True, bool_)
    for interval in ragged:
        is_interior &= _is_whole(block, interval)
    with code.block(f"if {is_interior}"):
        others = (block.values[each] for each in conjuncts(op["mask"]) if each.op not in ragged)
        yield functools.reduce(operator.and_, others, tiles.inside(code, op.joint_shape))
    with code.block("else"):
        yield mask


def load(block: GpuBlock, op: Op, buffer: GpuVal, offsets: GpuVal, mask: GpuVal, other: GpuVal) -> GpuVal:
    fallback = op["other"].made_by("load")
    if not (fallback and fallback["buffer"] is op["buffer"] and block.is_read_only(op["buffer"])):
        return _load(block, op, buffer, offsets, mask, other)
    # Padding that copies is a second load, whose addresses cost divisions. Only tiles at an edge make it.
    loaded = block.code.variable(_load(block, op, buffer, offsets, mask, other.like(0)))
    with block.code.block(f"if {_misses_any(block, op)}"), block.code.afresh(), block.rebinding({}):
        shared = set(_arithmetic_behind(op.named("offsets", "mask")))
        block.run(
            each for each in _arithmetic_behind(fallback.named("offsets", "mask")) if each not in shared
        )
        *place, last = (block.values[operand] for operand in fallback.operands)
        pointers, wanted = locate(block, fallback, *place)
        loaded.set(where(mask, loaded.get(), read(pointers, wanted, last.to(pointers.dtype)).to(last.dtype)))
    return loaded.get()


def _arithmetic_behind(values: Sequence[Value]) -> list[Op]:
    """The elementwise operations that these tiles come from, each after those that it uses."""
    done: dict[Op, None] = {}
    pending = [value.op for value in values if value.op and value.op.definition.elementwise and value.shape]
    while pending:
        makers = (operand.op for operand in pending[-1].operands if operand.shape)
        if missing := [op for op in makers if op and op.definition.elementwise and op not in done]:
            pending += missing
        else:
            done[pending.pop()] = None
    return list(done)


def _misses_any(block: GpuBlock, op: Op) -> GpuVal:
    """Whether the mask of a load is false anywhere."""
    is_whole = block.code.constant(True, bool_)
    for factor in conjuncts(op["mask"]):
        if interval := factor.made_by("interval"):
            is_whole &= _is_whole(block, interval)
        else:
            is_whole &= ~tiles.any_lane(~block.values[factor] & tiles.inside(block.code, factor.shape))
    return ~is_whole


def _is_whole(block: GpuBlock, interval: Op) -> GpuVal:
    start, stop = (block.values[bound] for bound in interval.operands)
    return start.eq(0) & stop.eq(interval.result.shape[0])


def _load(block: GpuBlock, op: Op, buffer: GpuVal, offsets: GpuVal, mask: GpuVal, other: GpuVal) -> GpuVal:
    pointers, mask = locate(block, op, buffer, offsets, mask)
    if op not in block.ragged_ends:
        return load_at_once(block, op, pointers, mask, other)
    loaded = GpuVariable(block.code, other.dtype, pointers.shape)
    for each in _interior_and_edge(block, op, mask):
        loaded.set(load_at_once(block, op, pointers, each, other))
    return loaded.get()


def load_at_once(block: GpuBlock, op: Op, pointers: GpuVal, mask: GpuVal, other: GpuVal) -> GpuVal:
    loaded = read(pointers, mask, other.to(pointers.dtype), unchanging=block.is_read_only(op["buffer"]))
    return loaded.to(other.dtype)


def store(block: GpuBlock, op: Op, buffer: GpuVal, offsets: GpuVal, mask: GpuVal, values: GpuVal) -> None:
    pointers, mask = locate(block, op, buffer, offsets, mask)
    values = values.to(pointers.dtype)
    if op.attributes["unique"] or math.prod(pointers.shape) == 1 or not values.shape:
        for each in _interior_and_edge(block, op, mask) if op in block.ragged_ends else [mask]:
            _write(pointers, each, values)
    else:
        _write_in_order(block, pointers, mask, values)


def _write_in_order(block: GpuBlock, pointers: GpuVal, mask: GpuVal, values: GpuVal) -> None:
    """Of lanes with one address any may win on a GPU, but the last must.

    So lanes that find another value there write again. In each round the first of those and all before it
    retire, which means that a lane can never be overwritten by an earlier one once it has retired.
    Without equal addresses there is one round.
    """
    code, bits, end = block.code, signed(values.dtype), math.prod(pointers.shape)
    places = tiles.row_major(code, pointers.shape)
    writing, first = code.variable(mask, pointers.shape), code.variable(places.like(-1))
    with code.block(f"while {first} < {end}"):
        _write(pointers, writing.get(), values)
        block.barrier()
        waiting = mask & (places > first.get())
        beaten = waiting & read(pointers, waiting, values.like(0)).bitcast(bits).ne(values.bitcast(bits))
        writing.set(beaten)
        first.set(tiles.reduce_all(where(beaten, places, end), "minimum"))
        block.barrier()


def no_buffer(block: GpuBlock, op: Op) -> GpuVal:
    return as_pointer(block.code.constant(0, int64), pointee(_buffer_type(op.result)))


def local_buffer(block: GpuBlock, op: Op) -> list[GpuVal]:
    (x, y, z), (width, height, _) = block.position, block.grid
    start = ((z * height + y) * width + x) * block.scratch_bytes + block.scratch_offsets[op]
    pointer = _advance(block.parameter("scratch", 0, BufferType(uint8, 1)), start)
    return [as_pointer(pointer, pointee(_buffer_type(view))) for view in op.results]

"""Dense accesses under a mask: by the target's instructions, or by a routine that copies the chosen lanes."""

from __future__ import annotations

from tegula.backends.cpu.emit.shuffles import joined, picked
from tegula.backends.cpu.llvm.builder import (
    BOOL,
    F32,
    I64,
    PTR,
    U8,
    U64,
    VOID,
    LlvmBuilder,
    LlvmModule,
    Type,
    Val,
)

_ROUTINE = "copy_lanes"
_PIECE_BYTES = 16, 8, 4, 2, 1


class FirstLanes(Val):
    """A mask that is known as the code is made, so that a shorter access can stand for a masked one."""

    __slots__ = ("count",)

    def __init__(self, builder: LlvmBuilder, count: int, lanes: int) -> None:
        mask = builder.const(BOOL.times(lanes), [lane < count for lane in range(lanes)])
        super().__init__(builder, mask.type, mask.text)
        self.count = count


def nonnegative_lanes(base: Val, stride: int, lanes: int) -> Val:
    """Where `base + stride * lane >= 0`, compared in lanes narrow enough to share a register."""
    builder, reach = base.builder, abs(stride) * lanes
    bits = 32 if builder.target.has_avx512 else min(max(8 * builder.target.vector_bytes // lanes, 8), 32)
    element = Type("i", bits if reach < 1 << bits - 1 else 32)
    # A clamped base gives the same answers.
    clamped = builder.maximum(builder.minimum(base, reach), -reach).cast(element)
    limits = builder.const(element.times(lanes), [-lane * stride - 1 for lane in range(lanes)])
    return builder.splat(clamped, lanes) > limits


def masked_load(address: Val, mask: Val, other: Val) -> Val:
    builder, type = mask.builder, other.type
    if builder.target.has_avx512:
        return builder.call(f"llvm.masked.load.{type.suffix}.p0", type, address, mask, other)
    # For AVX2, LLVM 22 may drop a constant mask whose lanes go unused, and so read past an array.
    lanes = min(max(type.lanes, 128 // type.bits), 256 // type.bits)
    name = f"llvm.x86.avx.maskload.p{'s' if type.bits == 32 else 'd'}{'.256' * (lanes * type.bits == 256)}"
    signs = builder.select(mask, builder.const(Type("i", type.bits, type.lanes), -1), 0)
    parts = []
    for first in range(0, type.lanes, lanes):
        wanted = builder.shuffle(signs, signs.like(0), [min(first + n, type.lanes) for n in range(lanes)])
        start = builder.offset(address, first, type.bits // 8)
        parts.append(builder.call(name, Type("f", type.bits, lanes), start, wanted))
    value = picked(joined(parts), range(type.lanes)).bitcast(type.times(1))
    return value if other.text == other.like(0).text else builder.select(mask, value, other)


def masked_store(value: Val, address: Val, mask: Val) -> None:
    builder, type = value.builder, value.type
    if builder.target.has_avx512 and type.kind != "f" and type.bits < 64:
        # LLVM 22 folds a truncation into the store, and if the mask then proves to be one lane, it writes
        # that lane at its full width. A fence keeps the two apart, but only floats have one.
        if type.bits * type.lanes < 32:
            value, mask = (joined([vector, vector.like(0)]) for vector in (value, mask))
        value = builder.intrinsic("arithmetic.fence", value.bitcast(F32)).bitcast(type.times(1))
    builder.call(f"llvm.masked.store.{value.type.suffix}.p0", VOID, value, address, mask)


def lane_bits(mask: Val) -> Val:
    return mask.bitcast(Type("u", mask.type.lanes))


def copy_lanes(destination: Val, source: Val, mask: Val, pitch: int, gap: int = 0) -> None:
    """Copies `pitch` bytes for each lane of the mask, but not the last `gap` bytes of a run of lanes.

    LLVM would write a branch for each lane of each access. One routine for all keeps the code small.
    """
    builder, bits = mask.builder, lane_bits(mask)
    # Half a word of lanes leaves room for the carry out of a run.
    for first in range(0, mask.type.lanes, 32):
        some = (bits >> first).cast(Type("u", 32)).cast(U64)
        ends = (builder.offset(pointer, first * pitch) for pointer in (destination, source))
        sizes = (builder.const(I64, size) for size in (pitch, gap))
        builder.call(_routine(builder.module), VOID, *ends, some, *sizes)


def _routine(module: LlvmModule) -> str:
    if _ROUTINE in module.functions:
        return _ROUTINE
    builder = module.function(_ROUTINE, VOID, [PTR, PTR, U64, I64, I64], attributes="noinline")
    destination, source, lanes, pitch, gap = builder.parameters

    def copy(at: Val, size: int) -> None:
        type = U8.times(size) if size > 8 else Type("u", 8 * size)
        builder.store(builder.load(type, builder.offset(source, at)), builder.offset(destination, at))

    waiting = builder.variable(lanes)
    with builder.loop() as done:
        bits, copied = waiting.get(), builder.label()
        builder.leave_unless(bits.ne(0), done)
        carried = bits + (bits & -bits)
        waiting.set(bits & carried)
        start, end = (
            builder.intrinsic("cttz", each, builder.const(BOOL, 1)).cast(I64) * pitch
            for each in (bits, carried)
        )
        end -= gap
        # The last piece steps back over the one before.
        for size in _PIECE_BYTES:
            with builder.if_(end - start >= size):
                if size == _PIECE_BYTES[0]:
                    with builder.range(start, end - size, size) as at:
                        copy(at, size)
                elif size > 1:
                    copy(start, size)
                copy(end - size, size)
                builder.jump(copied)
        builder.fall_into(copied)
    builder.finish()
    return _ROUTINE

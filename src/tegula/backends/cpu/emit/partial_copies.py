"""Masked accesses that the target has no instruction for. They go through a buffer on the stack.

LLVM would write a branch for each lane of each access. One routine for all keeps the code small.
"""

from __future__ import annotations

from tegula.backends.cpu.llvm.builder import BOOL, I64, PTR, U8, U64, VOID, LlvmModule, Type, Val

_ROUTINE = "copy_lanes"
_PIECE_BYTES = 16, 8, 4, 2, 1


def lane_bits(mask: Val) -> Val:
    return mask.bitcast(Type("u", mask.type.lanes))


def copy_lanes(destination: Val, source: Val, mask: Val, pitch: int, gap: int = 0) -> None:
    """Copies `pitch` bytes for each lane of the mask, but not the last `gap` bytes of a run of lanes."""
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

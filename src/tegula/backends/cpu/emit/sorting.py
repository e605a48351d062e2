"""A stable sort of (key, position) pairs: merging for a whole row, and insertion for its first few."""

from __future__ import annotations

from tegula.backends.cpu.elementwise.lanes import any_lane
from tegula.backends.cpu.llvm.builder import BOOL, I64, PTR, U8, LlvmBuilder, Val
from tegula.backends.cpu.routines import Argsort

_PAIR, _PAIR_BYTES = I64.times(2), 16
# Up to this many, keeping the best so far in order beats sorting everything.
_FEW = 64
_STRETCH = 16


def emit_argsort(builder: LlvmBuilder, sort: Argsort) -> None:
    keys, present, order, work = (address.cast(PTR) for address in builder.parameters)
    selecting = sort.count <= _FEW and sort.count * 4 <= sort.length
    count = builder.variable(builder.const(I64, 0))

    def may_matter(start: Val) -> Val:
        """Once the list is full, a stretch with no key before its last is passed over."""
        if not selecting:
            return builder.const(BOOL, True)
        last = builder.load(I64, builder.offset(work, sort.count - 1, _PAIR_BYTES))
        stretch = builder.load(I64.times(_STRETCH), builder.offset(keys, start, 8))
        return (count.get() < sort.count) | any_lane(stretch < builder.splat(last, _STRETCH))

    with (
        builder.range(0, sort.length, _STRETCH) as start,
        builder.if_(may_matter(start)),
        builder.range(start, builder.minimum(start + _STRETCH, sort.length)) as position,
        builder.if_(builder.load(U8, builder.offset(present, position)).ne(0)),
    ):
        key, size = builder.load(I64, builder.offset(keys, position, 8)), count.get()
        if selecting:
            _insert(builder, work, size, sort.count, key, position)
        else:
            _put(builder.offset(work, size, _PAIR_BYTES), key, position)
        count.set(builder.minimum(size + 1, sort.count) if selecting else size + 1)
    pairs = (
        work
        if selecting
        else _merge_sort(builder, work, builder.offset(work, sort.length, _PAIR_BYTES), count.get())
    )

    with builder.range(0, builder.minimum(count.get(), sort.count)) as rank:
        builder.store(
            builder.load(I64, builder.offset(pairs, 2 * rank + 1, 8)), builder.offset(order, rank, 8)
        )
    with builder.if_(count.get() < sort.count), builder.range(0, sort.length) as position:
        absent, rank = builder.load(U8, builder.offset(present, position)).eq(0), count.get()
        with builder.if_(absent & (rank < sort.count)):
            builder.store(position, builder.offset(order, rank, 8))
            count.set(rank + 1)


def _put(address: Val, key: Val, position: Val) -> None:
    address.builder.store(key, address)
    address.builder.store(position, address.builder.offset(address, 8))


def _insert(builder: LlvmBuilder, pairs: Val, size: Val, room: int, key: Val, position: Val) -> None:
    """A pair that is pushed past `room` lands in a spare place."""
    hole = builder.variable(size)
    with builder.loop() as done:
        builder.leave_unless(hole.get() > 0, done)
        earlier = builder.offset(pairs, hole.get() - 1, _PAIR_BYTES)
        builder.leave_unless(builder.load(I64, earlier) > key, done)
        builder.store(builder.load(_PAIR, earlier), builder.offset(earlier, _PAIR_BYTES))
        hole.set(hole.get() - 1)
    with builder.if_(hole.get() < room):
        _put(builder.offset(pairs, hole.get(), _PAIR_BYTES), key, position)


def _merge_sort(builder: LlvmBuilder, pairs: Val, spare: Val, count: Val) -> Val:
    """Gives whichever of the two arrays ends up sorted. The merge does not branch on the keys."""
    source, target, width = (builder.variable(value) for value in (pairs, spare, builder.const(I64, 1)))
    with builder.loop() as done:
        old, new, run = source.get(), target.get(), width.get()
        builder.leave_unless(run < count, done)
        with builder.range(0, count, 2 * run) as start:
            middle, stop = builder.minimum(start + run, count), builder.minimum(start + 2 * run, count)
            left = builder.variable(start)
            with builder.range(start, stop) as rank:
                i = left.get()
                j = middle + rank - i
                a, b = (builder.offset(old, place, _PAIR_BYTES) for place in (i, j))
                takes_left = (j >= stop) | ((i < middle) & (builder.load(I64, a) <= builder.load(I64, b)))
                builder.store(
                    builder.load(_PAIR, builder.select(takes_left, a, b)),
                    builder.offset(new, rank, _PAIR_BYTES),
                )
                left.set(i + takes_left.cast(I64))
        source.set(new)
        target.set(old)
        width.set(2 * run)
    return source.get()

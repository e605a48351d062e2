"""Separates elements that alternate in memory, and weaves them together again.

A vector is treated as blocks that never exchange lanes, since AVX2 shuffles well only within 16 bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tegula.backends.cpu.llvm.builder import Type, Val
from tegula.backends.cpu.target import Target


def block_lanes(type: Type, target: Target) -> int:
    return min(type.lanes, (target.vector_bytes if target.has_avx512 else 16) * 8 // type.bits)


def picked(vector: Val, lanes: Sequence[int]) -> Val:
    if list(lanes) == list(range(vector.type.lanes)):
        return vector
    # LLVM finds NEON's structure loads only in shuffles of one operand.
    return vector.builder.shuffle(vector, Val(vector.builder, vector.type, "poison"), lanes)


def joined(parts: Sequence[Val]) -> Val:
    """Equally long vectors, end to end."""
    lanes = sum(part.type.lanes for part in parts)
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]])
        parts = [a.builder.shuffle(a, b, range(2 * a.type.lanes)) for a, b in pairs]
    return picked(parts[0], range(lanes))


def _in_blocks(a: Val, b: Val, block: int, source: Callable[[int], int]) -> Val:
    """`source` gives each lane of a block its place in that block of `a` followed by that of `b`."""
    lanes, sources = a.type.lanes, [divmod(source(lane), block) for lane in range(block)]
    picks = [first + side * lanes + lane for first in range(0, lanes, block) for side, lane in sources]
    return a.builder.shuffle(a, b, picks)


def _blended(vectors: Sequence[Val], block: int, owners: Sequence[int]) -> Val:
    """Each lane of a block from the same lane of the vector that owns it."""
    first, *rest = sorted(set(owners))
    result = vectors[first]
    for owner in rest:
        sources = [lane + block * (owners[lane] == owner) for lane in range(block)]
        result = _in_blocks(result, vectors[owner], block, sources.__getitem__)
    return result


def separated(vectors: Sequence[Val], block: int) -> list[Val]:
    """With the blocks of `n` vectors end to end: every `n`th element from the first, from the second..."""
    count = len(vectors)
    if count == 1:
        return list(vectors)
    if count % 2 == 0:
        pairs = list(zip(vectors[::2], vectors[1::2]))
        evens, odds = (
            separated(
                [_in_blocks(a, b, block, range(side, 2 * block, 2).__getitem__) for a, b in pairs], block
            )
            for side in (0, 1)
        )
        return [member for pair in zip(evens, odds) for member in pair]
    # An odd stride visits each lane of a block once, so blends collect a member and one shuffle sorts it.
    members = []
    for member in range(count):
        owners, lanes = zip(*(divmod(lane * count + member, block) for lane in range(block)))
        mixed = _blended(vectors, block, [owners[lanes.index(lane)] for lane in range(block)])
        members.append(_in_blocks(mixed, mixed, block, lanes.__getitem__))
    return members


def woven(members: Sequence[Val], block: int) -> list[Val]:
    """The inverse of `separated`."""
    count = len(members)
    if count == 1:
        return list(members)
    if count % 2 == 0:
        order = [lane + side * block for lane in range(block) for side in (0, 1)]
        pairs = zip(woven(members[::2], block), woven(members[1::2], block))
        return [_in_blocks(a, b, block, order[half:].__getitem__) for a, b in pairs for half in (0, block)]
    placed = [
        _in_blocks(vector, vector, block, [(lane * count + member) % block for lane in range(block)].index)
        for member, vector in enumerate(members)
    ]
    owners = [position % count for position in range(count * block)]
    return [_blended(placed, block, owners[start:][:block]) for start in range(0, len(owners), block)]

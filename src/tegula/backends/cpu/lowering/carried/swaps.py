"""Drops the spare tile of a swap, where the nest that fills it is the last to read the old elements."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from tegula.backends.cpu.loops import Memory, Nest, Read, Statement, extent, mentions_in, reads, written_by
from tegula.ir.index import TRUE


def swap_in_place(body: list[Statement], mentions: Counter[Memory]) -> None:
    """`mentions` counts the statements of the program that use each memory."""
    for place in reversed(range(1, len(body))):
        if isinstance(copy := body[place], Nest) and (spare := _copied(copy)) and mentions[spare] == 2:
            home = copy.effects[0].memory
            users = (n for n in reversed(range(place)) if mentions_in([body[n]]).keys() & {spare, home})
            last = next(users, None)
            if last is not None and isinstance(nest := body[last], Nest) and _may_write(nest, copy, spare):
                effects = [
                    each._replace(memory=home) if each.memory is spare else each for each in nest.effects
                ]
                body[last] = replace(nest, effects=effects)
                del body[place]


def _copied(nest: Nest) -> Memory | None:
    """The tile that a nest merely copies to another like it."""
    effect, *others = nest.effects
    if others or effect.kind != "write" or effect.mask is not TRUE or not isinstance(effect.value, Read):
        return None
    tiles = effect.value.memory, effect.memory
    is_whole = all(each.address is None and each.count == math.prod(map(extent, nest.axes)) for each in tiles)
    return tiles[0] if is_whole and effect.value is Read(tiles[0], effect.offset) else None


def _may_write(nest: Nest, copy: Nest, spare: Memory) -> bool:
    home, offset = copy.effects[0][1:3]
    writes = [each for each in nest.effects if each.memory is spare]
    return (
        nest.axes == copy.axes
        and home not in written_by(nest)
        and [(each.kind, each.offset, each.mask) for each in writes] == [("write", offset, TRUE)]
        and all(
            r.memory is not spare and (r.memory is not home or r.offset is offset) for r in reads(nest.inputs)
        )
    )

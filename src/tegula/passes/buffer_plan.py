"""Packs buffers into one arena, so that those which are never live together share bytes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)


class Lifetime(NamedTuple):
    """A buffer of `size` bytes, in use from step `first` to step `last` inclusive."""

    size: int
    first: int
    last: int


def plan_buffers(lifetimes: Mapping[Key, Lifetime], alignment: int) -> tuple[dict[Key, int], int]:
    """The offset of each buffer, and the size of the arena."""
    offsets: dict[Key, int] = {}
    live: list[tuple[int, int, int]] = []
    total = 0
    for key, (size, first, last) in sorted(
        lifetimes.items(), key=lambda item: (item[1].first, -item[1].size)
    ):
        live = sorted(entry for entry in live if entry[2] >= first)
        size = -(-size // alignment) * alignment
        offset = 0
        for start, stop, _ in live:
            if offset + size <= start:
                break
            offset = stop
        offsets[key] = offset
        live.append((offset, offset + size, last))
        total = max(total, offset + size)
    return offsets, total

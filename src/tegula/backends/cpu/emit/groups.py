"""Finds accesses whose lanes alternate in memory, such as the channels of a row of pixels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

from tegula.backends.cpu.costs import MAX_SHUFFLED_STRIDE
from tegula.backends.cpu.loops import Memory, Read, Update, reads
from tegula.ir.index import Expr, Ramp
from tegula.ir.index.polynomials import terms_of

Member = TypeVar("Member")


def shuffled_stride(memory: Memory, offset: Expr) -> int | None:
    """The distance between lanes in elements, if it is constant and short."""
    if not isinstance(offset, Ramp) or not offset.stride.constant:
        return None
    items, spare = divmod(int(offset.stride.constant) * memory.step, memory.dtype.itemsize)
    return items if not spare and abs(items) <= MAX_SHUFFLED_STRIDE else None


def _groups(
    accesses: Iterable[tuple[Member, Read | Update, Hashable]],
) -> Iterator[tuple[int, dict[int, Member]]]:
    """The stride of each group, and its members by how many elements they lie after the first."""
    alike: dict[tuple[int, Hashable], list[tuple[int, Member]]] = defaultdict(list)
    for member, access, kind in accesses:
        memory, offset = access.memory, access.offset
        if isinstance(offset, Ramp) and abs(stride := shuffled_stride(memory, offset) or 0) > 1:
            constant = terms_of(offset.base).get((), 0)
            item, spare = divmod(constant * memory.step, memory.dtype.itemsize)
            alike[stride, (memory, offset.base - constant, spare, access.mask, kind)].append((item, member))
    for (stride, _), found in alike.items():
        group: dict[int, Member] = {}
        first = 0
        for item, member in sorted(found, key=lambda pair: pair[0]):
            if group and (item - first >= abs(stride) or item - first in group):
                yield abs(stride), group
                group = {}
            first = first if group else item
            group[item - first] = member
        yield abs(stride), group


def read_groups(roots: Iterable[Expr]) -> dict[Read, dict[int, Read]]:
    """The group of each read that has one."""
    plain = (read for read in reads(roots) if not read.args[2].memories)
    groups = _groups((read, read, None) for read in plain)
    return {read: group for _, group in groups for read in group.values()}


def update_groups(effects: Mapping[int, Update]) -> list[list[int]]:
    """The numbers of the effects. Those that fill a dense span together share a list, in its order."""
    groups = _groups((number, effect, effect.kind) for number, effect in effects.items())
    dense = {
        n: list(group.values()) for stride, group in groups if len(group) == stride for n in group.values()
    }
    return [dense.get(number, [number]) for number in effects if number == min(dense.get(number, [number]))]

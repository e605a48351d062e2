"""Finds which tile buffers share bytes."""

from __future__ import annotations

from dataclasses import dataclass, field

from tegula.pto.limits import MAX_ADDRESS, MAX_COMPUTED_ADDRESS
from tegula.pto.syntax import PtoFunction, PtoOp, PtoValue, error_at, lanes
from tegula.pto.types import Buffer, size_in_bytes


@dataclass(eq=False)
class Storage:
    """Buffers that may share bytes with each other, and with no others."""

    buffers: list[PtoValue]
    in_memory: bool = False
    """Otherwise all are one tile under several names, and its contents can be values."""
    origins: dict[PtoValue, int] = field(default_factory=dict)
    """For each allocation, where among these bytes its `addr` counts from."""
    size: int = 0


def address_of(alloc: PtoOp) -> PtoValue | None:
    return alloc.operands[0] if "addr" in alloc.literal else None


def find_storage(function: PtoFunction) -> dict[PtoValue, Storage]:
    """The storage of each buffer of a function without calls."""
    found: dict[PtoValue, Storage] = {}

    def join(*buffers: PtoValue, in_memory: bool = False) -> None:
        storages = {found.setdefault(buffer, Storage([buffer])): None for buffer in buffers}
        largest = max(storages, key=lambda storage: len(storage.buffers))
        for storage in storages:
            largest.in_memory |= in_memory or storage.in_memory
            if storage is not largest:
                largest.buffers += storage.buffers
                found.update(dict.fromkeys(storage.buffers, largest))

    allocs = []
    for op in function.body.walk():
        if op.name == "pto.alloc_tile":
            allocs.append(op)
            join(op.result)
        crossing = [(*sources, *ends) for sources, ends in lanes(op)] if op.regions else []
        if op.name in ("pto.treshape", "tegula.read", "tegula.write"):
            crossing = [(op.operands[-1], *op.results[: op.name == "pto.treshape"])]
        for values in crossing:
            if isinstance(values[0].type, Buffer):
                join(*values, in_memory=True)

    places = {op.result: (op.result.type.loc, *_range(op)) for op in allocs if address_of(op)}
    regions: list[tuple[list[PtoValue], int, int]] = []
    for buffer, (loc, start, stop) in sorted(places.items(), key=lambda item: item[1]):
        if regions and regions[-1][0][0].type.loc == loc and start < regions[-1][2]:
            members, first, last = regions.pop()
            members.append(buffer)
            regions.append((members, first, max(last, stop)))
        else:
            regions.append(([buffer], start, stop))
    for members, start, stop in regions:
        looks = {(places[each], each.type.tile, each.type.is_column_major) for each in members}
        join(*members, in_memory=len(looks) > 1 or stop - start != size_in_bytes(members[0].type))
    regions += [([op.result], 0, size_in_bytes(op.result.type)) for op in allocs if op.result not in places]
    for members, start, stop in regions:
        storage = found[members[0]]
        storage.origins.update(dict.fromkeys(members, storage.size - start))
        storage.size += stop - start
    return found


def _range(alloc: PtoOp) -> tuple[int, int]:
    """The bytes of its location that a tile may take up."""
    start, size = alloc.operands[0].constant, size_in_bytes(alloc.result.type)
    if start is None:
        # One byte more than any tile needs marks it as free to move.
        return 0, max(MAX_COMPUTED_ADDRESS, size) + 1
    if not 0 <= start <= MAX_ADDRESS - size:
        message = f"a tile of {size} bytes at addr {start} does not lie within the first {MAX_ADDRESS} bytes"
        raise error_at(alloc.place, message)
    return start, start + size

"""Level 1 to level 2: each tile gets a buffer, and tiles that are never live together share one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tegula.passes.buffer_plan import Lifetime, plan_buffers
from tegula.pto.instructions import AXES, DOMAIN, INSTRUCTIONS, extents_in
from tegula.pto.levels.locations import assign_locations
from tegula.pto.levels.sharing import Group, Sharing
from tegula.pto.native import NATIVE
from tegula.pto.syntax import Extent, Place, PtoBlock, PtoFunction, PtoOp, PtoValue, channels, error_at
from tegula.pto.types import INDEX, Buffer, PtoTile, size_in_bytes

_BOXED: dict[str, dict[str, Any]] = {
    "mat": {"blayout": "col_major", "slayout": "row_major"},
    "left": {"slayout": "row_major"},
    "right": {"slayout": "col_major"},
    "acc": {"blayout": "col_major", "slayout": "row_major", "fractal": 1024},
}
_WHOLE_COPIES = ("tegula.read", "tegula.write", "pto.treshape")


class _Bytes(NamedTuple):
    """The number of bytes that hold so many bits."""

    bits: PtoValue


Valid = tuple[Extent | _Bytes, ...]


@dataclass(eq=False)
class _Slot:
    """A buffer to be."""

    anchor: PtoOp
    """It is allocated just before this."""
    first: int
    last: int
    name: str
    type: Buffer
    needs: dict[Valid, None] = field(default_factory=dict)
    """The valid shapes that it is used with."""


def allocate(function: PtoFunction) -> dict[PtoOp, Lifetime]:
    """Rewrites a level 1 function in place, and gives the lifetime of each buffer that it allocates."""
    for op in function.body.walk():
        if op.name in NATIVE and op.name not in (*_WHOLE_COPIES, "tegula.undefined"):
            advice = 'to export a kernel, use kernel.compile(...).text("pto2")'
            raise error_at(op.place, f"{op.name} has no form at level 2; {advice}")
    return _Allocation(function).lifetimes


class _Allocation:
    def __init__(self, function: PtoFunction) -> None:
        self.lifetimes: dict[PtoOp, Lifetime] = {}
        self._locations = assign_locations(function)
        self._sharing = Sharing(function, self._locations)
        self._owners = {op: block for block in _blocks(function.body) for op in block.ops}
        self._specified: dict[PtoValue, Valid | None] = {}
        """The part of each tile that a copy must keep; None if there is none."""
        self._slots = self._plan(function)
        self._waiting: dict[PtoOp, list[_Slot]] = defaultdict(list)
        for slot in dict.fromkeys(self._slots.values()):
            self._waiting[slot.anchor].append(slot)
        self._buffers: dict[_Slot, PtoValue] = {}
        self._current: dict[PtoValue, Valid] = {}
        """The valid shape that a buffer is known to have."""
        self._changing: set[PtoValue] = set()
        self._defined: set[PtoValue] = set()
        self._constants: dict[int, PtoValue] = {}
        self._block = self._prologue = PtoBlock()
        self._rewrite(function.body)
        function.body.ops[:0] = self._prologue.ops

    def _plan(self, function: PtoFunction) -> dict[Group, _Slot]:
        groups = self._sharing.groups
        slots = {group: self._new_slot(group) for group in dict.fromkeys(groups.values())}
        for op in function.body.walk():
            for step in self._steps(op):
                for value, valid in step[1].items():
                    if value in groups:
                        slots[groups[value]].needs[valid] = None
        classes: dict[Hashable, dict[Group, Lifetime]] = defaultdict(dict)
        for group, slot in slots.items():
            kind = self._owners[slot.anchor], slot.type, tuple(slot.needs) if len(slot.needs) < 2 else None
            classes[kind][group] = Lifetime(1, slot.first, slot.last)
        for lifetimes in classes.values():
            shared: dict[int, _Slot] = {}
            for group, number in plan_buffers(lifetimes, 1)[0].items():
                slot = shared.setdefault(number, slots[group])
                slot.needs |= slots[group].needs
                slot.last, slots[group] = slots[group].last, slot
        return slots

    def _new_slot(self, group: Group) -> _Slot:
        anchors = self._sharing.anchors
        leader = min(group.members, key=lambda member: anchors[member][:2])
        tile, loc = leader.type, self._locations.get(leader, "vec")
        layout = _BOXED.get(loc, {"blayout": "col_major"} if tile.shape[0] > 1 == tile.shape[1] else {})
        type = Buffer(tile.shape, tile.element, tile.shape, loc, **layout)
        if len(tile.shape) != 2:
            raise error_at(anchors[leader][2].place, f"a tile of level 2 has two axes, but this is {tile}")
        for maker in (member.op for member in group.members):
            if maker and maker.name == "pto.tfillpad":
                type = replace(type, pad=max(type.pad, maker.attributes.get("pad", 0)))
        last = max(last for _, last in group.intervals)
        return _Slot(anchors[leader][2], group.intervals[0][0], last, leader.name or "t", type)

    def _steps(self, op: PtoOp) -> Iterator[tuple[PtoOp, dict[PtoValue, Valid]]]:
        """The instructions that an operation becomes, still on tiles, with the valid shapes they need."""
        groups = self._sharing.groups
        if op.name == "tegula.undefined":
            self._specified[op.result] = None
        elif op.name in _WHOLE_COPIES and isinstance((op.results or op.operands)[0].type, PtoTile):
            source, target = (*op.operands, *op.results)
            if op.name == "pto.treshape":
                alias = PtoOp(op.name, op.place, [source])
                yield alias, {source: source.type.shape}
                source = alias.add_result(Buffer(target.type.shape, target.type.element, target.type.shape))
            yield _move(op.place, source, target, target.type.shape)
        elif op.name == "pto.tmov" and not op.valid:
            valid = self._specified[op.result] = self._specified.get(op.operands[0], op.result.type.shape)
            if valid and not self._sharing.is_needless(op):
                yield _move(op.place, op.operands[0], op.result, valid)
        elif op.name in INSTRUCTIONS:
            kept = op.into and self._specified.get(op.into, op.into.type.shape)
            if op.into and kept and groups[op.into] is not groups[op.result]:
                yield _move(op.place, op.into, op.result, kept)
            instruction = INSTRUCTIONS[op.name]
            needs: dict[PtoValue, Valid] = {}
            roles = (*instruction.roles(op.operands), instruction.output)
            for role, value in zip(roles, op.operands[: len(instruction.inputs)] + op.results):
                if role in AXES and role != "whole":
                    needs.setdefault(value, _part(role, op, value))
            for scratch in op.operands[len(instruction.inputs) :]:
                if instruction.form == "elementwise" and scratch.type == op.result.type:
                    needs[scratch] = needs[op.result]
            if op.results and not op.into:
                self._specified[op.result] = needs.get(op.result, op.result.type.shape)
            attributes = {} if instruction.form == "fill" else op.attributes
            yield (
                PtoOp(op.name, op.place, op.operands, [], attributes, target=next(iter(op.results), None)),
                needs,
            )
        else:
            yield op, {}

    def _rewrite(self, block: PtoBlock) -> None:
        outer, self._block = self._block, block
        ops, block.ops = block.ops, []
        self._defined.update(block.arguments)
        for op in ops:
            for slot in self._waiting[op]:
                self._allocate(slot, op.place)
            for channel in channels(op):
                channel.keep([not isinstance(value.type, PtoTile) for value in channel.ends[0].values])
            for region in op.regions:
                self._current.clear()
                self._rewrite(region)
                self._current.clear()
            for step, needs in self._steps(op):
                for value, valid in needs.items():
                    self._give_valid_shape(self._buffer(value), valid, op.place)
                step.operands, step.target = (
                    [*map(self._buffer, step.operands)],
                    step.target and self._buffer(step.target),
                )
                block.ops.append(step)
            self._defined.update(op.results)
        self._block = outer

    def _buffer(self, value: PtoValue) -> PtoValue:
        group = self._sharing.groups.get(value)
        return self._buffers[self._slots[group]] if group else value

    def _allocate(self, slot: _Slot, place: Place) -> None:
        valid, *others = slot.needs or [slot.type.shape]
        values = (each.bits if isinstance(each, _Bytes) else each for each in valid)
        fixed = not others and all(isinstance(each, int) or each in self._defined for each in values)
        valid = valid if fixed else slot.type.shape
        stated = tuple(extent if fixed and isinstance(extent, int) else None for extent in valid)
        given = {key: n for key, n, known in zip(("valid_row", "valid_col"), valid, stated) if known is None}
        operands = [self._value(extent) for extent in given.values()]
        buffer = self._block.add(
            "pto.alloc_tile", place, operands, replace(slot.type, valid=stated), literal=(*given,)
        )
        buffer.name, self._buffers[slot], self._current[buffer] = slot.name, buffer, valid
        self.lifetimes[self._block.ops[-1]] = Lifetime(size_in_bytes(slot.type), slot.first, slot.last)
        if not fixed:
            self._changing.add(buffer)

    def _give_valid_shape(self, buffer: PtoValue, valid: Valid, place: Place) -> None:
        if buffer in self._changing and self._current.get(buffer) != valid:
            self._current[buffer] = valid
            self._block.ops.append(PtoOp("pto.set_validshape", place, [buffer, *map(self._value, valid)]))

    def _value(self, extent: Extent | _Bytes) -> PtoValue:
        if isinstance(extent, _Bytes):
            rounded = self._block.add("arith.addi", None, [extent.bits, self._value(7)], INDEX)
            return self._block.add("arith.divsi", None, [rounded, self._value(8)], INDEX)
        if isinstance(extent, PtoValue):
            return extent
        if extent not in self._constants:
            self._constants[extent] = self._prologue.constant(extent)
        return self._constants[extent]


def _blocks(block: PtoBlock) -> list[PtoBlock]:
    return [block, *(region for op in block.walk() for region in op.regions)]


def _move(
    place: Place, source: PtoValue, target: PtoValue, valid: Valid
) -> tuple[PtoOp, dict[PtoValue, Valid]]:
    return PtoOp("pto.tmov", place, [source], target=target), {source: valid, target: valid}


def _part(role: str, op: PtoOp, value: PtoValue) -> Valid:
    domain = dict(zip(DOMAIN, op.valid))
    rows, columns = extents_in(role, domain)
    if columns is None:
        columns = _Bytes(domain["C"]) if role == "mask" else value.type.shape[1]  # type: ignore[arg-type]
    return rows, columns

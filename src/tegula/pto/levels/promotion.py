"""Level 2 to level 1: the contents and the valid shapes of buffers become SSA values.

Each instruction, of either level, is given its domain. Only buffers that share bytes stay in memory.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce

from tegula.pto.instruction_checks import cast_of, fit_problem
from tegula.pto.instructions import AXES, DOMAIN, INSTRUCTIONS, Instruction, domain_of, extents_in
from tegula.pto.levels.storage import Storage, address_of, find_storage
from tegula.pto.syntax import (
    Channel,
    Extent,
    Place,
    PtoBlock,
    PtoFunction,
    PtoOp,
    PtoValue,
    as_extent,
    channels,
    error_at,
    lanes,
)
from tegula.pto.types import INDEX, Buffer, PtoTile

Valid = tuple[Extent, ...]
Variable = Hashable
"""A `Storage` stands for its contents, and (buffer, axis) for a valid extent."""


def promote(function: PtoFunction) -> PtoFunction:
    """Rewrites a function without calls, in place."""
    _Promotion(function).run()
    return function


class _Promotion:
    def __init__(self, function: PtoFunction) -> None:
        self._body = self._block = function.body
        self._storage = find_storage(function)
        self._state: dict[Variable, Extent] = {}
        self._valid: dict[PtoValue, Valid | None] = {}
        """Of each level 1 tile that is not wholly valid. None if a reader of the text might see another."""
        self._place: Place = None
        ops = list(function.body.walk())
        self._writers = Counter(self._storage[op.target] for op in ops if op.target)
        self._crossing = {value for op in ops if op.regions for lane in lanes(op) for value in sum(lane, ())}
        # What lies outside the valid region of any other storage can never be seen.
        self._exposed = {each for each in self._storage.values() if each.in_memory} | {
            self._storage[op.target or op.operands[0]]
            for op in ops
            if op.name == "pto.set_validshape" or (op.target and INSTRUCTIONS[op.name].output == "whole")
        }

    def run(self) -> None:
        top, self._block = set(self._body.ops), PtoBlock()
        for storage in dict.fromkeys(self._storage.values()):
            first = storage.buffers[0]
            if not storage.in_memory and first.op and address_of(first.op):
                # Allocating at an address clears nothing.
                self._state[storage] = self._undefined(first)
                shapes = {buffer.type.valid for buffer in storage.buffers}
                once = len(storage.buffers) == 1 and first.op in top
                if len(shapes) > 1 or (None in first.type.valid and not once):
                    self._exposed.add(storage)
        self._body.ops[:0] = self._block.ops
        self._region(self._body)
        for buffer in self._storage:
            buffer.type = buffer.type.whole

    def _add(self, name: str, operands: Sequence[PtoValue], type: PtoTile | None = None) -> PtoValue:
        return self._block.add(name, self._place, operands, type or INDEX)

    def _undefined(self, buffer: PtoValue) -> PtoValue:
        value = self._add("tegula.undefined", (), buffer.type.tile)
        value.name = buffer.name
        return value

    def _region(self, block: PtoBlock) -> None:
        outer, self._block = self._block, block
        ops, block.ops = block.ops, []
        for op in ops:
            self._place = op.place
            if op.name in INSTRUCTIONS:
                self._instruction(op)
            elif channels(op):
                self._control(op)
            elif op.name == "pto.alloc_tile":
                self._alloc(op)
            elif op.name == "pto.set_validshape":
                if op.operands[0] in self._crossing:
                    raise error_at(op.place, "pto.set_validshape cannot change a tile that a region yields")
                self._set_valid(op.operands[0], [as_extent(value) for value in op.operands[1:]])
            else:
                if op.name == "pto.treshape" and isinstance(op.result.type, Buffer):
                    self._set_valid(op.result, op.result.type.shape)
                block.ops.append(op)
        self._block = outer

    # Buffers

    def _alloc(self, op: PtoOp) -> None:
        given, storage = dict(zip(op.literal, op.operands)), self._storage[op.result]
        extents = [as_extent(given[key]) if key in given else 0 for key in ("valid_row", "valid_col")]
        self._set_valid(op.result, extents)
        if storage.in_memory:
            op.literal, op.operands = (("addr",), [given["addr"]]) if "addr" in given else ((), [])
            self._block.ops.append(op)
        elif "addr" not in given:
            self._state[storage] = self._undefined(op.result)

    def _set_valid(self, value: PtoValue, extents: Sequence[Extent]) -> None:
        if isinstance(value.type, PtoTile):
            self._valid[value] = tuple(extents)
            return
        for axis, (fixed, extent, limit) in enumerate(zip(value.type.valid, extents, value.type.shape)):
            if fixed is None and isinstance(extent, int):
                if extent > limit:
                    raise error_at(self._place, f"the valid extent {extent} exceeds the tile's {limit}")
                extent = max(extent, 0)
            self._state[value, axis] = extent if fixed is None else fixed

    def _valid_of(self, value: PtoValue) -> Valid:
        if isinstance(value.type, Buffer):
            return self._state[value, 0], self._state[value, 1]
        return self._valid.get(value) or getattr(value.type, "shape", ())

    def _read(self, value: PtoValue) -> PtoValue:
        if not isinstance(value.type, Buffer):
            return value
        if self._storage[value].in_memory:
            return self._add("tegula.read", [value], value.type.tile)
        return self._block.value_of(self._state[self._storage[value]])

    # Instructions

    def _instruction(self, op: PtoOp) -> None:
        instruction, target = INSTRUCTIONS[op.name], op.target
        del op.operands[len(instruction.inputs) :]
        if not op.valid and (target or isinstance(op.operands[0].type, Buffer)):
            op.valid = self._domain_of_buffers(instruction, op)
        is_column = "strip" in instruction.inputs and self._is_column(op.operands[1])
        op.operands = [self._read(operand) for operand in op.operands]
        if is_column and op.operands[1].type.shape[1] > 1:
            op.operands[1] = self._first_column(op.operands[1])
        if target:
            op.target = None
            op.add_result(target.type.tile, target.name)
            if instruction.form == "fill":
                op.attributes = {"pad": target.type.pad}
        inferred = self._domain_of_tiles(instruction, op)
        known = all(self._valid.get(operand, ()) is not None for operand in op.operands)
        if op.valid and inferred == op.valid and known:
            op.valid = ()
            op.valid = inferred if fit_problem(op, cast_of(instruction, op)) else ()
        op.implied, op.valid = not op.valid, op.valid or inferred
        if instruction.output:
            written = extents_in(instruction.output, dict(zip(DOMAIN, op.valid)))
            if target and self._shows_through(instruction, op, target, written):
                old = self._read(target)
                is_blank = old.op and old.op.name == "tegula.undefined" and instruction.form != "insert"
                op.into = None if is_blank else old
            if not op.into:
                shape = op.result.type.shape
                self._valid[op.result] = tuple(
                    n if n is not None else full for n, full in zip(written, shape)
                )
        self._block.ops.append(op)
        if target and self._storage[target].in_memory:
            self._block.ops.append(PtoOp("tegula.write", op.place, [op.result, target]))
        elif target:
            self._state[self._storage[target]] = op.result

    def _is_column(self, strip: PtoValue) -> bool:
        """Otherwise it holds 32 bytes for each row, to be repeated."""
        return self._valid_of(strip)[1] == 1 or getattr(strip.type, "blayout", None) == "col_major"

    def _first_column(self, tile: PtoValue) -> PtoValue:
        column = self._add("pto.tmov", [tile], replace(tile.type, shape=(tile.type.shape[0], 1)))
        self._block.ops[-1].valid = column.type.shape
        return column

    def _shows_through(self, instruction: Instruction, op: PtoOp, target: PtoValue, written: Valid) -> bool:
        """Whether a later operation can see an element of the target that this one leaves alone."""
        storage = self._storage[target]
        if instruction.form == "fill":
            return not op.attributes["pad"]
        if written == target.type.shape:
            return False
        lone_mask = instruction.output == "mask" and self._writers[storage] == 1
        return storage in self._exposed or (written != self._valid_of(target) and not lone_mask)

    def _domain_of_buffers(self, instruction: Instruction, op: PtoOp) -> Valid:
        if op.target and instruction.follows_target:
            return self._valid_of(op.target)
        pairs = [pair for pair in zip(instruction.inputs, op.operands) if pair[0] != "accumulator"]
        domain = domain_of([role for role, _ in pairs], [self._valid_of(value) for _, value in pairs])
        return tuple(domain[axis] for axis in DOMAIN if axis in domain)

    def _domain_of_tiles(self, instruction: Instruction, op: PtoOp) -> Valid:
        """Along each axis, the first operand that is not wholly valid decides."""
        partial: dict[str, Extent] = {}
        whole: dict[str, Extent] = {}
        roles = (*instruction.roles(op.operands), instruction.output or "")
        for role, value in zip(roles, op.operands + op.results):
            if role == "window":
                tile = (op.results or op.operands)[0].type
                axes, shape, valid = "RC", tile.shape, self._window(value, tile)
            elif role in AXES:
                axes, shape, valid = AXES[role], value.type.shape, self._valid_of(value)
            else:
                continue
            for axis, extent, limit in zip(axes, valid, shape):
                (whole if extent == limit else partial).setdefault(axis, extent)
                # A window may be smaller than what is stored in it.
                if role == "window" and isinstance(extent, int) and isinstance(partial.get(axis), int):
                    partial[axis] = min(extent, partial[axis])  # type: ignore[type-var]
        domain = whole | partial
        return tuple(domain[axis] for axis in DOMAIN if axis in domain)

    def _window(self, window: PtoValue, tile: PtoTile) -> Valid:
        """The part of a tile that a window covers."""
        made, rank = window.op, len(window.type.shape)
        sizes: list[Extent] = []
        for axis, stated in enumerate(window.type.shape):
            if made and made.name == "pto.partition_view":
                sizes.append(as_extent(made.operands[1 + rank + axis]))
            elif stated is None:
                sizes.append(self._add("pto.get_tensor_view_dim", [window, self._block.constant(axis)]))
            else:
                sizes.append(stated)
        extents = reduce(self._product, sizes[:-1] or [1]), sizes[-1]
        return tuple(
            max(0, min(n, limit)) if isinstance(n, int) else n for n, limit in zip(extents, tile.shape)
        )

    def _product(self, a: Extent, b: Extent) -> Extent:
        if isinstance(a, int) and isinstance(b, int):
            return min(a * b, 2**62)
        if 1 in (a, b):
            return b if a == 1 else a
        return self._add("arith.muli", [self._block.value_of(a), self._block.value_of(b)])

    # Control flow

    def _changed_in(self, op: PtoOp) -> list[Variable]:
        changed: dict[Variable, None] = {}
        for inner in (inner for region in op.regions for inner in region.walk()):
            if inner.target:
                changed[self._storage[inner.target]] = None
            elif inner.name == "pto.set_validshape":
                buffer = inner.operands[0]
                changed |= {(buffer, axis): None for axis in (0, 1) if buffer.type.valid[axis] is None}
        return [variable for variable in changed if variable in self._state]

    def _control(self, op: PtoOp) -> None:
        changed = self._changed_in(op)

        def leave(block: PtoBlock, items: list[PtoValue]) -> None:
            items += [block.value_of(self._state[variable]) for variable in changed]

        def arrive(items: list[PtoValue], maker: PtoOp | None) -> None:
            for variable in changed:
                like = variable.buffers[0] if isinstance(variable, Storage) else None
                value = (
                    PtoValue(like.type.tile, like.name, maker) if like else PtoValue(INDEX, "valid", maker)
                )
                items.append(value)
                self._state[variable], self._valid[value] = value, None

        first, *later = channels(op)
        if op.name == "scf.if":
            before, endings = {variable: self._state[variable] for variable in changed}, []
            for branch in op.regions:
                self._state |= before
                self._region(branch)
                endings.append({variable: self._state[variable] for variable in changed})
            self._join_valid_shapes(op, first, op.regions)
            for branch, ending in zip(op.regions, endings):
                self._state |= ending
                leave(branch, branch.yields)
        else:
            carried = [lane for lane in first.lanes() if isinstance(lane[0][0].type, PtoTile | Buffer)]
            for (initial, _), ends in carried:
                for end in ends:
                    self._set_valid(end, self._valid_of(initial))
            leave(self._block, op.operands)
            for region in op.regions:
                arrive(region.arguments, None)
                self._region(region)
                if later and region is op.regions[0]:
                    self._join_valid_shapes(op, later[0], [region])
                leave(region, region.yields)
            for (initial, again), _ in carried:
                if isinstance(initial.type, Buffer) and self._valid_of(initial) != self._valid_of(again):
                    raise error_at(
                        op.place, f"{op.name} must keep the valid shape of a buffer that it carries"
                    )
        arrive(op.results, op)
        self._block.ops.append(op)

    def _join_valid_shapes(self, op: PtoOp, channel: Channel, blocks: Sequence[PtoBlock]) -> None:
        """The valid extents of a tile that leaves these blocks go with it, unless they are known outside."""
        for sources, ends in list(channel.lanes()):
            if not isinstance(sources[0].type, PtoTile | Buffer):
                continue
            shapes: list[list[Extent]] = [[] for _ in ends]
            for extents in zip(*map(self._valid_of, sources)):
                shared = len(set(extents)) == 1 and (len(extents) > 1 or isinstance(extents[0], int))
                for block, extent in zip(blocks, () if shared else extents):
                    block.yields.append(block.value_of(extent))
                for shape, (items, _) in zip(shapes, channel.ends):
                    if not shared:
                        items.append(PtoValue(INDEX, "valid", op if items is op.results else None))
                    shape.append(extents[0] if shared else items[-1])
            for end, shape in zip(ends, shapes):
                self._set_valid(end, shape)

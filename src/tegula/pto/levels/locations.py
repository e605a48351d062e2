"""Chooses where on an Ascend core each level 1 tile lives. Only matrix products need more than `vec`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from tegula.pto.instructions import INSTRUCTIONS
from tegula.pto.syntax import PtoBlock, PtoFunction, PtoOp, PtoValue, lanes
from tegula.pto.types import PtoTile

_STAGED = {"left", "right", "bias"}
"""These roles are locations too, and are filled from `mat`."""


def assign_locations(function: PtoFunction) -> dict[PtoValue, str]:
    """Gives the location of each tile that is not in `vec`, and inserts the moves that this calls for."""
    ops = list(function.body.walk())
    locations = dict.fromkeys(_accumulators(ops), "acc")
    wishes: dict[PtoValue, set[str]] = defaultdict(set)
    for op in reversed(ops):
        wanted = wishes[op.result] if op.results else set()
        if wanted and not op.into and op.result not in locations:
            if op.name == "pto.tmov" and len(wanted) == 1 and wanted <= _STAGED:
                [locations[op.result]] = wanted
            elif op.name in ("pto.tload", "pto.tmov") and wanted <= _STAGED | {"mat"}:
                locations[op.result] = "mat"
        for value in (*op.inputs(), *(value for region in op.regions for value in region.yields)):
            wishes[value].update(
                wish or "vec" for place, wish in _wishes(op, locations) if op.operands[place] is value
            )
            if op.name not in INSTRUCTIONS or value is op.into:
                wishes[value].add("vec")
    _insert_moves(function.body, locations)
    return locations


def _accumulators(ops: list[PtoOp]) -> set[PtoValue]:
    """The results of products, and the tiles that regions pass to and from them."""
    linked: dict[PtoValue, list[PtoValue]] = defaultdict(list)
    for members in (sum(lane, ()) for op in ops for lane in lanes(op)):
        for member in members:
            linked[member] += members
    found: set[PtoValue] = set()
    pending = [op.result for op in ops if op.name.startswith("pto.tmatmul")]
    while pending:
        value = pending.pop()
        # Another instruction's result stays where it is, and is moved as it crosses.
        computed = value.op and value.op.name in INSTRUCTIONS and INSTRUCTIONS[value.op.name].form != "matmul"
        if value not in found and not computed:
            found.add(value)
            pending += linked[value]
    return found


def _wishes(op: PtoOp, locations: dict[PtoValue, str]) -> Iterator[tuple[int, str | None]]:
    """Where each tile operand of an instruction has to be; None if anywhere will do."""
    for place, role in enumerate(INSTRUCTIONS[op.name].roles(op.operands) if op.name in INSTRUCTIONS else ()):
        if not isinstance(op.operands[place].type, PtoTile):
            continue
        if op.name in ("pto.tmov", "pto.tstore"):
            yield place, "mat" if op.results and locations.get(op.result) in _STAGED else None
        else:
            yield place, role if role in _STAGED else "acc" if role == "accumulator" else "vec"


def _insert_moves(block: PtoBlock, locations: dict[PtoValue, str]) -> None:
    ops, block.ops = block.ops, []
    for op in ops:
        for region in op.regions:
            _insert_moves(region, locations)
        for place, wish in _wishes(op, locations):
            source = op.operands[place]
            if wish and op.name != "pto.tmov" and locations.get(source, "vec") != wish:
                op.operands[place] = block.add("pto.tmov", op.place, [source], source.type)
                locations[op.operands[place]] = wish
        block.ops.append(op)

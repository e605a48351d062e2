"""What a tile instruction needs of its operands, at either level."""

from __future__ import annotations

from typing import Any

from tegula.ir.types import float32, int32
from tegula.pto.instructions import (
    AXES,
    DOMAIN,
    INSTRUCTIONS,
    OPTIONS,
    Instruction,
    domain_of,
    shape_problem,
)
from tegula.pto.syntax import PtoOp, PtoValue
from tegula.pto.text.tokens import brief
from tegula.pto.types import INDEX, Buffer, PtoTile, PtoView, Scalar, show_extents

Cast = list[tuple[str, Any]]
"""The role and the type of each operand and of the output."""


def instruction_problem(op: PtoOp) -> str | None:
    instruction = INSTRUCTIONS[op.name]
    count = len(instruction.inputs)
    if not count <= len(op.operands) <= count + instruction.scratch:
        return f"takes {count} operand{'s' * (count > 1)}, but got {len(op.operands)}"
    outputs = [op.target] if op.target else op.results
    if len(outputs) != bool(instruction.output):
        return "gives one tile"
    is_buffered = op.target or (instruction.form == "store" and isinstance(op.operands[0].type, Buffer))
    roles = (*instruction.roles(op.operands), "whole")
    for role, value in (*zip(roles, op.operands), *(("whole", output) for output in outputs)):
        if wanted := _wanted(role, value, Buffer if is_buffered else PtoTile):
            return f"needs {wanted}, but %{brief(value.name)} is {value.type}"
    for option in OPTIONS.get(instruction.form, ()):
        if key := option.stray_key(op):
            return f"has no attribute `{brief(key)}`; write {option.keys[0]}"
        if not option.word(op):
            words = ", ".join(option.meanings)
            return f"needs {option.keys[0]} to be #pto<{option.family} M>, with M one of {words}"
    cast = cast_of(instruction, op)
    return (
        _clause_problem(instruction, op, cast) or _element_problem(instruction, cast) or fit_problem(op, cast)
    )


def cast_of(instruction: Instruction, op: PtoOp) -> Cast:
    """In the order in which they decide the domain."""
    cast = [(role, value.type) for role, value in zip(instruction.roles(op.operands), op.operands)]
    if instruction.form == "matmul":
        cast.sort(key=lambda entry: entry[0] == "accumulator")
    if instruction.output:
        leads = op.target and instruction.follows_target
        cast.insert(0 if leads else len(cast), (instruction.output, (op.target or op.result).type))
    return cast


def _wanted(role: str, value: PtoValue, tile_class: type) -> str | None:
    type = value.type
    if role == "index":
        return None if type is INDEX else "an index"
    if role == "scalar":
        return None if isinstance(type, Scalar) else "a scalar"
    if role == "window":
        return None if isinstance(type, PtoView) and type.is_window else "a !pto.partition_tensor_view"
    if not isinstance(type, tile_class):
        return "a !pto.tile_buf" if tile_class is Buffer else "a !pto.tile"
    return (
        None
        if len(value.type.shape) == 2 and not value.type.element.dtype.is_bool
        else "a 2-D tile of numbers"
    )


def _clause_problem(instruction: Instruction, op: PtoOp, cast: Cast) -> str | None:
    axes = 3 if instruction.form == "matmul" else 2
    if op.valid and (len(op.valid) != axes or isinstance(cast[0][1], Buffer)):
        return f"takes {axes} valid extents, at level 1 only"
    if op.into and (not op.results or op.into.type != op.result.type):
        return "can go only into a tile of its result's type"
    if op.results and instruction.form == "insert" and not op.into:
        return "needs `into` and the tile to insert into"
    if op.results and instruction.form == "fill" and op.attributes.get("pad", 0) not in (0, 1, 2, 3):
        return "needs a pad of 0, 1, 2 or 3"
    return None


def _element_problem(instruction: Instruction, cast: Cast) -> str | None:
    groups: dict[str, list[Scalar]] = {"data": [], "mask": [], "accumulator": [], "bias": []}
    for role, type in cast:
        if not isinstance(type, Scalar):
            groups.get(role, groups["data"]).append(type.element)
    dtype = groups["data"][0].dtype
    if any(element.dtype.bits != 8 for element in groups["mask"]):
        return f"needs a mask of i8 or ui8, but got {groups['mask'][0]}"
    if dtype.kind not in instruction.kinds:
        return f"has no meaning for {groups['data'][0]}"
    summed = dtype if dtype.bits == 64 else float32 if dtype.is_float else int32
    if any(element.dtype is not summed for element in groups["accumulator"]):
        return f"sums {groups['data'][0]} in {summed}, but got {', '.join(map(str, groups['accumulator']))}"
    # An accumulator is converted on its way out, and level 1 does not say which tiles are accumulators.
    converts = instruction.form in ("move", "store") and any(
        getattr(type, "loc", "acc") == "acc" for _, type in cast if isinstance(type, PtoTile | Buffer)
    )
    if instruction.form != "convert" and not converts and len({each.dtype for each in groups["data"]}) > 1:
        return f"needs one element type, but got {', '.join(map(str, groups['data']))}"
    return None


def fit_problem(op: PtoOp, cast: Cast) -> str | None:
    """What the types and constants alone show to be wrong with the shapes."""
    tiles = [
        (role, type.shape, (None, None) if op.valid else getattr(type, "valid", type.shape))
        for role, type in cast
        if role in AXES
    ]
    domain = domain_of([role for role, _, _ in tiles], [valid for _, _, valid in tiles])
    if op.valid:
        domain = {axis: extent if isinstance(extent, int) else None for axis, extent in zip(DOMAIN, op.valid)}
    for role, type in cast:
        if role == "window" and (op.valid or any(isinstance(other, Buffer) for _, other in cast)):
            wanted = domain["R"], domain["C"]
            if any(
                n is not None and limit is not None and n > limit for n, limit in zip(wanted, type.matrix)
            ):
                return (
                    f"moves {show_extents(wanted)} elements through a window of {show_extents(type.matrix)}"
                )
    return shape_problem(INSTRUCTIONS[op.name], tiles, domain)

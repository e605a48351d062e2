"""Checks the `tegula.` operations: those of the tile IR, and four more."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from tegula.ir import nodes as ir
from tegula.ir.type_rules import is_below
from tegula.ir.types import broadcast_shapes
from tegula.ir.verifier import MISFIT, problem_with
from tegula.pto.limits import MAX_TILE_ELEMENTS
from tegula.pto.spelling import PREFIX, SPELLINGS
from tegula.pto.syntax import PtoOp, PtoValue
from tegula.pto.types import INDEX, Buffer, Pointer, PtoTile, Scalar, to_ir


def _is_layout(op: PtoOp) -> bool:
    rank, odd = divmod(len(op.results), 2)
    attributes = {"unit_axis": None, "same_as": None} | op.attributes
    return (
        [type(operand.type) for operand in op.operands] == [Pointer]
        and not odd
        and all(result.type is INDEX for result in op.results)
        and len(attributes) == 2
        and (attributes["unit_axis"] is None or is_below(attributes["unit_axis"], rank))
        and type(attributes["same_as"]) in (str, type(None))
    )


def _is_transfer(op: PtoOp, results: int) -> bool:
    match [value.type for value in op.results + op.operands]:
        case [PtoTile() as tile, Buffer() as buffer]:
            return tile == buffer.tile and len(op.results) == results
    return False


_EXTRA: dict[str, Callable[[PtoOp], bool]] = {
    # A tile whose elements do not matter.
    "undefined": lambda op: not op.operands and [type(result.type) for result in op.results] == [PtoTile],
    # The whole contents of a buffer that shares its bytes, and so cannot be a value.
    "read": lambda op: _is_transfer(op, 1),
    "write": lambda op: _is_transfer(op, 0),
    # The extents and then the strides of an array argument.
    "layout": _is_layout,
}
NATIVE = frozenset([*SPELLINGS, *(PREFIX + name for name in _EXTRA)])


def native_problem(op: PtoOp) -> str | None:
    """The tile IR's verifier judges the operation that the text stands for."""
    if (spelling := SPELLINGS.get(op.name)) is None:
        return None if _EXTRA[op.name.removeprefix(PREFIX)](op) else MISFIT
    ends = [value for block in op.regions for value in block.arguments + block.yields]
    if not all(
        isinstance(value.type, Scalar | Pointer | PtoTile) for value in op.operands + op.results + ends
    ):
        return "takes only scalars, pointers and tiles"
    steps = op.regions[0].walk() if spelling.op == "associative_scan" else ()
    if not all(isinstance(value.type, Scalar) for step in steps for value in step.inputs() + step.results):
        return "combines only scalars"
    if op.attributes.keys() != set(spelling.attributes):
        return "has the wrong attributes"
    regions = [ir.Region(_stand_ins(block.arguments)) for block in op.regions]
    for region, block in zip(regions, op.regions):
        # Where a yielded value comes from is checked once the text has been lifted.
        alike = {argument.type: argument for argument in region.arguments}
        region.yields = [alike.get(value.type, value) for value in _stand_ins(block.yields)]
    operands, attributes = spelling.read(_stand_ins(op.operands), op.attributes)
    trial = ir.Op(spelling.op, operands, [to_ir(result.type) for result in op.results], attributes, regions)
    # Operands that broadcast to no result must not make a tile past the limit either.
    shape = (
        None
        if op.results or spelling.op == "print"
        else broadcast_shapes((), *(each.shape for each in operands))
    )
    return problem_with(trial) or (MISFIT if math.prod(shape or ()) > MAX_TILE_ELEMENTS else None)


def _stand_ins(values: Iterable[PtoValue]) -> list[ir.Value]:
    return [ir.Value(to_ir(value.type)) for value in values]

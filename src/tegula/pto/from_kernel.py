"""Tile IR as a level 1 function, with `tegula.` operations wherever PTO has none."""

from __future__ import annotations

from tegula.ir import nodes
from tegula.ir.signature import ArrayArgument, Signature
from tegula.pto.arith import arith_name, predicate_name
from tegula.pto.instructions import SPELLINGS
from tegula.pto.spelling import spelling_of
from tegula.pto.syntax import PtoBlock, PtoFunction, PtoOp, PtoValue
from tegula.pto.types import INDEX, from_ir


def from_kernel(kernel: nodes.Function, signature: Signature) -> PtoFunction:
    values: dict[nodes.Value, PtoValue] = {}
    body = PtoBlock()
    for name, argument in signature.items():
        parts = [parameter for owner, parameter in zip(kernel.names, kernel.parameters) if owner == name]
        if parts:
            values[parts[0]] = PtoValue(from_ir(parts[0].type), name)
            body.arguments.append(values[parts[0]])
        if isinstance(argument, ArrayArgument):
            facts = {"unit_axis": argument.unit_axis, "same_as": argument.same_as}
            layout = PtoOp("tegula.layout", None, [values[parts[0]]])
            layout.attributes = {key: fact for key, fact in facts.items() if fact is not None}
            labels = [
                f"{name}.{label}{axis}" for label in ("shape", "stride") for axis in range(argument.rank)
            ]
            values |= {part: layout.add_result(INDEX, label) for part, label in zip(parts[1:], labels)}
            body.ops.append(layout)
    _fill(body, kernel.body, values)
    return PtoFunction(kernel.name, None, body)


def _fill(block: PtoBlock, region: nodes.Region, values: dict[nodes.Value, PtoValue]) -> PtoBlock:
    for source in region.ops:
        op, inner = PtoOp("scf.if", source.span, [values[operand] for operand in source.operands]), []
        if source.name != "if":
            op.name, spelling = spelling_of(source.name, source.attributes)
            op.operands, op.attributes = spelling.write(op.operands, source.attributes)
        for nested in source.regions:
            values |= {argument: PtoValue(from_ir(argument.type)) for argument in nested.arguments}
            inner.append(_fill(PtoBlock([values[argument] for argument in nested.arguments]), nested, values))
        op.regions = inner
        values |= {result: op.add_result(from_ir(result.type)) for result in source.results}
        _use_standard_form(op, source, block)
        block.ops.append(op)
    block.yields = [values[value] for value in region.yields]
    return block


def _use_standard_form(op: PtoOp, source: nodes.Op, block: PtoBlock) -> None:
    shapes = [value.shape for value in source.operands + source.results]
    if source.name == "loop":
        if source["proceed"].constant and source.regions[0].yields[0].constant:
            op.name, op.operands[:2] = "scf.for", [block.constant(0), op.operands[0], block.constant(1)]
            op.attributes = {key: value for key, value in op.attributes.items() if value != 1}
            del op.regions[0].yields[0]
    elif source.name == "constant" and not any(shapes):
        op.name, op.literal, op.attributes = "arith.constant", source.attributes["value"], {}
    elif source.definition.elementwise and not source.attributes:
        kind = source.operands[-1].dtype.kind
        if any(shapes):
            roles = tuple("tile" if shape else "scalar" for shape in shapes[:-1])
            instruction = SPELLINGS.get(((source.name,), roles))
            if (
                instruction
                and kind in instruction.kinds
                and set(shapes) <= {(), shapes[-1]}
                and len(shapes[-1]) == 2
            ):
                op.name = instruction.name
        elif kind == "i" and (predicate := predicate_name(source.name)):
            op.name, op.literal = "arith.cmpi", predicate
        else:
            op.name = "arith.select" if source.name == "where" else arith_name(source.name, kind) or op.name

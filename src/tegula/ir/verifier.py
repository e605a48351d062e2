"""Checks that tile IR is well formed. A failure here is the compiler's fault, never the user's."""

from __future__ import annotations

from tegula.ir.nodes import Function, Op, Region, Value, region_flows
from tegula.ir.ops import Effect
from tegula.ir.types import bool_, broadcast_shapes, int64


class InvalidIRError(Exception):
    pass


def verify(function: Function) -> None:
    _verify_region(function.body, set())


def _verify_region(region: Region, visible: set[Value]) -> None:
    defined = list(region.arguments)
    visible.update(defined)
    for op in region.ops:
        if not visible.issuperset(op.operands):
            raise InvalidIRError(f"{op.name} at {op.span} uses a value that it cannot see")
        for inner in op.regions:
            _verify_region(inner, visible)
        if problem := problem_with(op):
            raise InvalidIRError(f"{op.name} at {op.span} {problem}: {[str(v.type) for v in op.operands]}")
        defined += op.results
        visible.update(op.results)
    if not visible.issuperset(region.yields):
        raise InvalidIRError("a region yields a value that it cannot see")
    visible.difference_update(defined)


def problem_with(op: Op) -> str | None:
    definition, operands = op.definition, op.operands
    fixed = [name for name in definition.operands if not name.startswith("*")]
    if len(operands) < len(fixed) or (len(operands) > len(fixed) == len(definition.operands)):
        return "has the wrong number of operands"
    if set(op.attributes) != set(definition.attributes):
        return "has the wrong attributes"
    if definition.padded:
        return "outlived the edge rules"
    for name, operand in zip(fixed, operands):
        if name in ("mask", "condition", "proceed") and operand.dtype is not bool_:
            return f"needs a bool {name}"
        if name.endswith(("offsets", "indices", "start", "stop", "count")) and operand.dtype is not int64:
            return f"needs int64 {name}"
    if definition.elementwise:
        dtypes = {operand.dtype for operand in operands[op.name == "where" :]}
        if len(dtypes) != 1 or dtypes.pop().kind not in definition.kinds:
            return "has the wrong dtypes"
        if broadcast_shapes(*(operand.shape for operand in operands)) != op.result.shape:
            return "has the wrong shape"
    if definition.effect in (Effect.READ, Effect.WRITE) and operands[0].dtype is not operands[3].dtype:
        return "mixes dtypes"
    if any(source.type != destination.type for source, destination in region_flows(op)):
        return "changes a type across a region"
    return None

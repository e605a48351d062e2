"""Checks that tile IR is well formed. A failure here is the compiler's fault, never the user's."""

from __future__ import annotations

from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.types import bool_, int64

MISFIT = "does not fit these types and attributes"


class InvalidIRError(Exception):
    pass


def verify(function: Function, *, finished: bool = False) -> None:
    """A `finished` function is ready for a back end."""
    _verify_region(function.body, set())
    if finished and (early := next((op for op in function.body.walk() if op.definition.early), None)):
        raise InvalidIRError(f"{early.name} at {early.span} outlived the passes")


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
    if op.attributes.keys() != set(definition.attributes):
        return "has the wrong attributes"
    if len(op.regions) != definition.regions or definition.results not in (None, len(op.results)):
        return MISFIT
    for name, operand in zip(fixed, operands):
        if (name == "buffer") != operand.is_buffer:
            return MISFIT
        if name in ("mask", "condition", "proceed") and operand.dtype is not bool_:
            return f"needs a bool {name}"
        if name.endswith(("offsets", "indices", "start", "stop", "count")) and operand.dtype is not int64:
            return f"needs int64 {name}"
    takes_buffers = definition.results is None or definition.debugging
    if not takes_buffers and any(value.is_buffer for value in (*operands[len(fixed) :], *op.results)):
        return MISFIT
    return None if definition.fits(op, **op.attributes) else MISFIT

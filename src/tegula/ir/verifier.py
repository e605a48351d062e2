"""Checks that tile IR is well formed. A failure here is the compiler's fault, never the user's."""

from __future__ import annotations

from functools import cache

from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.types import DType, bool_, int64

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


@cache
def _fixed_operands(names: tuple[str, ...]) -> list[tuple[str, DType | None]]:
    """Those that do not repeat, each with the dtype that its name demands."""

    def demanded(name: str) -> DType | None:
        if name in ("mask", "condition", "proceed"):
            return bool_
        return int64 if name.endswith(("offsets", "indices", "start", "stop", "count")) else None

    return [(name, demanded(name)) for name in names if not name.startswith("*")]


def problem_with(op: Op) -> str | None:
    definition, operands = op.definition, op.operands
    fixed = _fixed_operands(definition.operands)
    if len(operands) < len(fixed) or (len(operands) > len(fixed) == len(definition.operands)):
        return "has the wrong number of operands"
    if op.attributes.keys() != set(definition.attributes):
        return "has the wrong attributes"
    if len(op.regions) != definition.regions or definition.results not in (None, len(op.results)):
        return MISFIT
    for (name, dtype), operand in zip(fixed, operands):
        if (name == "buffer") != operand.is_buffer:
            return MISFIT
        if dtype and operand.dtype is not dtype:
            return f"needs a bool {name}" if dtype is bool_ else f"needs int64 {name}"
    if definition.results is not None and not definition.debugging:
        for value in operands[len(fixed) :] + op.results:
            if value.is_buffer:
                return MISFIT
    return None if definition.fits(op, **op.attributes) else MISFIT

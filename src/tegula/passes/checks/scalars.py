"""Drops the arithmetic of edges and of negative indices where it is known, or guessed, to do nothing."""

from __future__ import annotations

from tegula.ir.builder import Builder
from tegula.ir.nodes import Op, Value
from tegula.passes.checks.facts import Knowledge
from tegula.passes.checks.versions import Guesses


def simplified(
    builder: Builder, facts: Knowledge, guesses: Guesses | None, op: Op, operands: list[Value]
) -> Value | None:
    """What an elementwise operation on scalars comes to, if that is something simpler."""
    first, last = operands[0], operands[-1]
    match op.name:
        case "less" if first.constant == 0 and (flag := last.made_by("convert")) and flag["a"].dtype.is_bool:
            return flag["a"]
        case "where" | "convert" if index := _counted_from_the_end(*operands):
            if facts.is_nonnegative(facts.form(index)) or (guesses and guesses.grants_sign(index)):
                return index if op.name == "where" else builder.constant(0, op.result.dtype)
        case "add" if first.dtype.is_integer and (taken := first.made_by("sub")) and taken["b"] is last:
            return taken["a"]
        # Proofs take time, so the rest are tried only in loops whose scalars matter.
        case "mul" if guesses and op.result.dtype.is_integer and 0 in (first.constant, last.constant):
            return builder.constant(0, op.result.dtype)
        case "minimum" | "maximum" if guesses and first.dtype.is_integer:
            for lesser, greater in (first, last), (last, first):
                if facts.is_at_most(lesser, greater):
                    return lesser if op.name == "minimum" else greater
            return guesses.usual_choice(op.name, first, last)
    return None


def _counted_from_the_end(condition: Value, *sources: Value) -> Value | None:
    """The `i` of `where(i < 0, i + n, i)`, or of the conversion in `i + n * int(i < 0)`."""
    op = condition.made_by("less")
    if not op or op["b"].constant != 0 or not op["a"].dtype.is_integer:
        return None
    return op["a"] if not sources or (sources[0].made_by("add") and sources[1] is op["a"]) else None


def is_within(condition: Value) -> bool:
    """Whether it compares an index with 0 or with an argument, as the mask of a tensor's edge does."""
    if op := condition.made_by("less_equal"):
        return op["a"].constant == 0
    return bool((op := condition.made_by("less")) and op["b"].op is None and op["b"].bounds[0] == 0)

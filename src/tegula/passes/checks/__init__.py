"""Makes checks cheap, and drops the masks that they make needless. The interpreter runs without this."""

from tegula.ir.nodes import Function
from tegula.ir.verifier import verify
from tegula.passes.checks.rare_branches import isolate_rare_branches
from tegula.passes.checks.recurrences import carry_recurrences
from tegula.passes.checks.rewriting import CheckRewriter
from tegula.passes.dead_code import remove_dead_code


def simplify_checks(function: Function) -> Function:
    """A function that stops at the same checks, after the same writes."""
    if all(op.name not in ("check", "loop") for op in function.body.walk()):
        return function
    simplified = CheckRewriter(function).rewritten()
    carry_recurrences(simplified)
    isolate_rare_branches(simplified.body)
    remove_dead_code(simplified)
    verify(simplified, finished=True)
    simplified.masked_form = function
    return simplified

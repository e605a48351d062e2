"""Rewrites of tile IR that every back end gains from."""

from tegula.ir.nodes import Function
from tegula.ir.verifier import verify
from tegula.passes.argument_checks import hoist_argument_checks
from tegula.passes.contraction import contract_sums
from tegula.passes.dead_code import remove_dead_code
from tegula.passes.edges import apply_edge_rules


def finish(traced: Function) -> Function:
    """A new function without edges, ready for a back end."""
    function = apply_edge_rules(traced)
    optimise(function)
    return function


def optimise(function: Function) -> None:
    # Contraction counts uses, so dead ones go first; and it leaves dead products behind.
    remove_dead_code(function)
    contract_sums(function)
    remove_dead_code(function)
    hoist_argument_checks(function)
    verify(function)

"""The passes between every front end and every back end."""

from collections.abc import Mapping

from tegula.ir.nodes import Function, Value
from tegula.ir.verifier import verify
from tegula.passes.argument_checks import hoist_argument_checks
from tegula.passes.checks import simplify_checks
from tegula.passes.complex_pairs import lower_complex, refuse_complex_order
from tegula.passes.contraction import contract_sums
from tegula.passes.dead_code import remove_dead_code
from tegula.passes.edges import apply_edge_rules
from tegula.passes.float8 import lower_float8
from tegula.passes.scans import expand_scans
from tegula.passes.softmax import expand_softmax


def run_passes(function: Function, known: Mapping[Value, int] | None = None) -> Function:
    """A new function that is ready for a back end. That expands elementary functions once it has fused.

    It is right only where the parameters in `known` have those values.
    """
    refuse_complex_order(function)
    verify(function)
    # The edge rules come first, since a simplification would forget which elements are absent.
    function = apply_edge_rules(function, known or {})
    remove_dead_code(function)
    # These come before scans are expanded, which leaves regions that only some operations may enter.
    function = lower_complex(function)
    if (lowered := lower_float8(function)) is function:
        return simplify_checks(_finished(function))
    # The interpreter keeps 8-bit floats, so that its checks see numbers instead of codes.
    lowered = simplify_checks(_finished(lowered))
    lowered.debugging_form = _finished(function).for_interpreter
    return lowered


def _finished(function: Function) -> Function:
    function = expand_softmax(expand_scans(function))
    # Contraction counts uses, so dead ones must have gone; and it leaves dead products behind.
    contract_sums(function)
    remove_dead_code(function)
    hoist_argument_checks(function)
    verify(function, finished=True)
    return function

"""The edge rules of docs/edges.md. They become masks, selects and checks, so no back end knows them."""

from collections.abc import Mapping

from tegula.ir.nodes import Function, Value
from tegula.passes.edges.control import EdgeRewriter


def apply_edge_rules(function: Function, known: Mapping[Value, int]) -> Function:
    copier = EdgeRewriter(function).copier
    copier.values |= {parameter: copier.builder.constant(number) for parameter, number in known.items()}
    copier.inline(function.body)
    return Function(function.name, copier.builder.region, function.names)

"""The edge rules of docs/edges.md. They become masks, selects and checks, so no back end knows them."""

from tegula.ir.nodes import Function
from tegula.passes.edges.control import EdgeRewriter


def apply_edge_rules(function: Function) -> Function:
    copier = EdgeRewriter(function).copier
    copier.inline(function.body)
    return Function(function.name, copier.builder.region, function.names)

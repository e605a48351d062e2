"""The edge rules of docs/edges.md. They become masks, selects and checks, so no back end knows them."""

from tegula.ir.nodes import Function
from tegula.passes.edges.control import Rewriter


def apply_edge_rules(function: Function) -> Function:
    rewriter = Rewriter(function)
    rewriter.rebuild(function.body)
    return Function(function.name, rewriter.builder.region, function.names)

"""Computes before a loop the index arithmetic that it leaves alone. LLVM's short pipeline would not."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.loops import Nest
from tegula.ir.index import Apply, Expr, Sum, Var, as_expr, substitute, walk
from tegula.ir.index.polynomials import from_terms

# LLVM's strength reduction does better with a short polynomial left whole.
_FEW_TERMS = 5


def hoisted(emit: Emitter, nest: Nest, axes: Sequence[Var]) -> Nest:
    """The nest with each polynomial's coefficients, as a polynomial in the axes, named and computed."""

    def is_steady(expr: Expr) -> bool:
        return not expr.memories and expr.variables.isdisjoint(axes)

    def named(expr: Expr) -> Expr:
        if not expr.args:
            return expr
        variable = Var(f"steady{expr.serial}", expr.dtype, expr.bounds)
        emit.remember(variable, emit(expr))
        return variable

    roots = [*nest.inputs, *(hint.offset for hint in nest.prefetches)]
    replacements: dict[Expr, Expr] = {}
    memo: dict[Expr, Expr] = {}
    for node in sorted(
        walk(roots, lambda node: not is_steady(node), usual=True), key=lambda node: node.depth
    ):
        if is_steady(node):
            if isinstance(node, Sum) or (isinstance(node, Apply) and node.name == "floor_divide"):
                emit(node)
        elif isinstance(node, Sum) and len(node.terms) > _FEW_TERMS:
            coefficients = defaultdict(list)
            for product, number in node.terms.items():
                moving = tuple(factor for factor in product if not is_steady(factor))
                coefficients[moving].append((tuple(filter(is_steady, product)), number))
            parts = (
                math.prod(
                    (substitute(factor, replacements, memo) for factor in moving),
                    start=named(from_terms(terms)),
                )
                for moving, terms in coefficients.items()
            )
            replacements[node] = sum(parts, start=as_expr(0))
    return nest.mapped(lambda expr: substitute(expr, replacements, memo))

"""The index algebra: expressions that say what an element is, and where it lies, as a function of its index.

One algebra serves addressing, bounds and vectorising. Substituting a `Ramp` for a loop variable shows
whether an access is dense, a splat, strided or gathered.
"""

from tegula.ir.index.algebra import apply, conjuncts, every, nonnegative, slope, substitute, throughout, where
from tegula.ir.index.nodes import FALSE, TRUE, Apply, Broadcast, Const, Expr, Ramp, Sum, Var, as_expr, walk

__all__ = [
    "FALSE",
    "TRUE",
    "Apply",
    "Broadcast",
    "Const",
    "Expr",
    "Ramp",
    "Sum",
    "Var",
    "apply",
    "as_expr",
    "conjuncts",
    "every",
    "nonnegative",
    "slope",
    "substitute",
    "throughout",
    "walk",
    "where",
]

"""Computes before a loop the index arithmetic that it leaves alone. LLVM's short pipeline would not."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.llvm.builder import PTR
from tegula.backends.cpu.loops import Hint, Nest, Read, Update, reads
from tegula.ir.index import Apply, Broadcast, Expr, Ramp, Sum, Var, as_expr, substitute, walk
from tegula.ir.index.polynomials import from_terms, terms_of

# LLVM's strength reduction does better with a short polynomial left whole.
_FEW_TERMS = 5


def hoisted(emit: Emitter, nest: Nest, axes: Sequence[Var]) -> Nest:
    """The nest with each polynomial's coefficients, as a polynomial in the axes, named and computed."""

    is_steady = partial(_is_steady, axes=axes)

    def named(expr: Expr) -> Expr:
        if not expr.args:
            return expr
        variable = Var(f"steady{expr.serial}", expr.dtype, expr.bounds)
        emit.remember(variable, emit(expr))
        return variable

    roots = [*nest.inputs, *(hint.offset for hint in nest.prefetches)]
    replacements: dict[Expr, Expr] = {}
    memo: dict[Expr, Expr] = {}
    for node in sorted(walk(roots, lambda node: not is_steady(node)), key=lambda node: node.depth):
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


@contextmanager
def anchored(emit: Emitter, nest: Nest, axes: Sequence[Var]) -> Iterator[None]:
    """Around the loops over some axes: gives each access an address that holds all that they leave alone."""
    builder, bases = emit.builder, {}
    accesses: list[Read | Update | Hint] = [*reads(nest.inputs), *nest.effects, *nest.prefetches]
    for access in accesses:
        memory, offset = access.memory, access.offset
        start = offset.args[0] if isinstance(offset, Ramp | Broadcast) else offset
        if start.lanes > 1 or start.variables.isdisjoint(axes):
            continue
        steady = from_terms(
            (product, number)
            for product, number in terms_of(start).items()
            if product and all(_is_steady(factor, axes) for factor in product)
        )
        if steady.constant is None:
            if (memory, steady) not in bases:
                # LLVM's strength reduction would take the sum apart, and add it up again in each turn.
                address = builder.offset(emit.pointer(memory), emit(steady), memory.step)
                bases[memory, steady] = builder.emit(PTR, f"freeze {address}")
            emit.anchors[memory, start] = bases[memory, steady], start - steady
    yield
    emit.anchors = {}


def _is_steady(expr: Expr, axes: Sequence[Var]) -> bool:
    return not expr.memories and expr.variables.isdisjoint(axes)

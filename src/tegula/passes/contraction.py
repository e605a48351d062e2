"""Folds a sum into the product that feeds it: `multiply_add`, or the accumulator of a `matmul`.

Only a product with no other use is folded. So every value has one definition, however often a back end
recomputes it, and `x * s - (x * s).max()` is exactly 0 at the maximum.
"""

from __future__ import annotations

from collections import Counter

from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.ops import OPS


def contract_sums(function: Function) -> None:
    uses = Counter(value for op in function.body.walk() for value in op.inputs())
    _contract(function.body, uses)


def _contract(region: Region, uses: Counter[Value]) -> None:
    # A product from an outer region stays there, to be computed once.
    local: set[Op | None] = set(region.ops)
    for op in region.ops:
        for inner in op.regions:
            _contract(inner, uses)
        if op.name != "add":
            continue
        pairs = [
            (product.op, addend)
            for product, addend in (op.operands, op.operands[::-1])
            if product.op and product.op in local and uses[product] == 1 and product.shape == op.result.shape
        ]
        for product, addend in sorted(pairs, key=lambda pair: pair[0].name != "matmul"):
            if product.name == "matmul" and product["acc"].constant == 0:
                _become(op, product.name, [*product.operands[:2], addend, *product.operands[3:]])
                op.attributes, op.product_span = product.attributes, product.span
                break
            if product.name == "mul" and op.result.dtype.is_float and not op.result.dtype.is_narrow_float:
                _become(op, "multiply_add", [*product.operands, addend])
                op.product_span = product.span
                break


def _become(op: Op, name: str, operands: list[Value]) -> None:
    op.name, op.definition, op.operands = name, OPS[name], operands

"""Chooses whether a kernel keeps its tiles in scratch by rows or by columns.

By columns, each product is computed transposed. That pays in a loop like attention's: `k.T` is read as it
lies, and rows are reduced in whole vectors instead of across their lanes.
"""

from __future__ import annotations

from collections.abc import Iterable

from tegula.backends.cpu.lowering.indices import Layout, column_major, row_major
from tegula.backends.cpu.lowering.usage import LAZY
from tegula.ir.nodes import Function, Op, Value, reached

# These work along rows, or move rows to or from an array.
_ALONG_ROWS = frozenset({"argsort", "associative_scan", "atomic", "load", "scan", "store", "take"})
# Columns this long are whole vectors, and no more than a block of registers takes at once.
_HEIGHTS = 32, 64


def choose_layout(function: Function) -> Layout:
    ops = list(function.body.walk())
    if not all(_suits_columns(op) for op in ops if op.name == "matmul"):
        return row_major
    bodies = (list(op.regions[0].walk()) for op in ops if op.name == "loop")
    # The time goes into the innermost loops.
    gains = [_gains(body) for body in bodies if _multiplies(body) and not any(map(_is_product_loop, body))]
    return column_major if gains and all(gains) else row_major


def _multiplies(ops: Iterable[Op]) -> bool:
    return any(op.name == "matmul" for op in ops)


def _is_product_loop(op: Op) -> bool:
    return op.name == "loop" and _multiplies(op.walk())


def _suits_columns(product: Op) -> bool:
    """Products of 16-bit floats and bytes take words of several elements, which lie along rows."""
    result = product.result
    return result.shape[-2] in _HEIGHTS and result.dtype.is_float and product["a"].dtype is result.dtype


def _gains(body: list[Op]) -> bool:
    """Whether a loop transposes right operands, reduces rows, and reaches no other matrix in memory."""
    lazy = {op.result: op.operands for op in body if op.definition.elementwise or op.name in LAZY}
    products = [op for op in body if op.name == "matmul"]
    left, right = ({v.op for v in reached((op[side] for op in products), lazy)} for side in "ab")
    along_rows = {op for op in body if op.name in _ALONG_ROWS and any(map(_is_matrix, op.operands))}
    reduced = [op.result.shape for op in body if op.name == "reduce" and _is_matrix(op["a"])]
    return (
        any(op.name == "transpose" and op in right for op in body)
        and bool(reduced)
        and all(rows > 1 == columns for *_, rows, columns in reduced)
        and along_rows <= right - left
    )


def _is_matrix(value: Value) -> bool:
    return len(value.shape) > 1 and min(value.shape[-2:]) > 1

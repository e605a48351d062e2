"""The stages "pto1" and "pto2" of a compiled kernel."""

from __future__ import annotations

from collections.abc import Mapping

from tegula.errors import TegulaError
from tegula.ir.nodes import Function
from tegula.ir.signature import ConstantArgument, Signature
from tegula.ir.types import DTYPES, Shape
from tegula.pto.export import export
from tegula.pto.from_kernel import from_kernel
from tegula.pto.spelling import SPELLINGS, VERSION_ATTRIBUTE
from tegula.pto.text.printer import print_module


def kernel_text(kernel: Function, signature: Signature, shapes: Mapping[str, Shape], level: int) -> str:
    """`shapes` has the shape of each example array that is contiguous."""
    for name, argument in signature.items():
        if not isinstance(argument, ConstantArgument) and argument.dtype.name not in DTYPES:
            raise TegulaError(
                f"PTO text has no type for argument {name!r}, which is {argument.dtype}; pass it as bytes or "
                "real numbers, and use .bitcast or tg.complex in the kernel"
            )
    kernel = kernel.with_masks()
    if level == 1:
        function = from_kernel(kernel, signature)
        version = max(
            (SPELLINGS[op.name].version for op in function.body.walk() if op.name in SPELLINGS), default=1
        )
        return print_module([function], {VERSION_ATTRIBUTE: version} if version > 1 else {})
    return print_module([export(kernel, signature, shapes)], {"pto.target_arch": "a2a3"})

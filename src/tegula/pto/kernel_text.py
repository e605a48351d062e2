"""The stages "pto1" and "pto2" of a compiled kernel."""

from __future__ import annotations

from collections.abc import Mapping

from tegula.ir.nodes import Function
from tegula.ir.signature import Signature
from tegula.ir.types import Shape
from tegula.pto.export import export
from tegula.pto.from_kernel import from_kernel
from tegula.pto.text.printer import print_module


def kernel_text(kernel: Function, signature: Signature, shapes: Mapping[str, Shape], level: int) -> str:
    """`shapes` has the shape of each example array that is contiguous."""
    if level == 1:
        return print_module([from_kernel(kernel, signature)], {})
    return print_module([export(kernel, signature, shapes)], {"pto.target_arch": "a2a3"})

"""Tile IR as text. The text says all that decides the machine code, so it also keys the cache."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tegula.ir.nodes import Function, Region, Value


def print_function(function: Function) -> str:
    numbers: dict[Value, int] = {}

    def names(values: Iterable[Value]) -> str:
        return ", ".join(f"%{numbers.setdefault(value, len(numbers))}" for value in values)

    def typed(values: Iterable[Value]) -> str:
        return ", ".join(f"{names([value])}: {value.type}" for value in values)

    def lines(region: Region, indent: str) -> Iterator[str]:
        for op in region.ops:
            results = f"{typed(op.results)} = " if op.results else ""
            # A fault's message names files and lines, and moving a kernel must not compile or tune it again.
            shown = {} if op.name == "check" else op.attributes
            attributes = ", ".join(f"{key}={value!r}" for key, value in shown.items())
            words = [f"{results}{op.name}", names(op.operands), attributes and f"{{{attributes}}}"]
            yield indent + " ".join(filter(None, words))
            for inner in op.regions:
                yield f"{indent}({typed(inner.arguments)}) {{"
                yield from lines(inner, indent + "  ")
                yield f"{indent}}}"
        if region.yields:
            yield f"{indent}yield {names(region.yields)}"

    header = [f"kernel {function.name}("]
    for name, parameter in zip(function.names, function.parameters):
        known = f" in {list(parameter.bounds)}" if parameter.bounds != parameter.dtype.limits else ""
        known += " modest" * (parameter.is_buffer and name in function.modest_arrays)
        header.append(f"  {typed([parameter])}{known}  # {name}")
    return "\n".join([*header, ") {", *lines(function.body, "  "), "}", ""])

"""Fills in a `tegula_fault`, through the C library's `snprintf`."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tegula.backends.cpu import abi
from tegula.backends.cpu.elementwise import emit_elementwise
from tegula.backends.cpu.export.interface import MESSAGE_BYTES, CStatus, Fault
from tegula.backends.cpu.llvm.builder import (
    I32,
    I64,
    PTR,
    U8,
    U64,
    LlvmBuilder,
    LlvmModule,
    Val,
    register_type,
)
from tegula.backends.cpu.native.codegen.support import Record, define, word
from tegula.ir.nodes import Function, Op
from tegula.ir.types import DType, float64

_DIGITS = {16: 4, 32: 7, 64: 16}


def literal(text: str) -> str:
    """A format that prints `text`."""
    return text.replace("%", "%%").replace("\0", "\\0")


def fail(fault: Val, status: CStatus, format: str, *values: Val, block: Val | int = -1) -> None:
    """Returns `status`, having described the failure if the caller gave a place for that."""
    b = fault.builder
    with b.if_(fault.ne(0)):
        record = Record(Fault, fault)
        record["block"] = block
        b.module.declarations["snprintf"] = "declare i32 @snprintf(ptr, i64, ptr, ...)"
        arguments = record.at("message"), b.const(I64, MESSAGE_BYTES), _string(b, format), *values
        b.emit(I32, f"call i32 (ptr, i64, ptr, ...) @snprintf({', '.join(map(str, arguments))})")
    b.return_(b.const(I32, status))


def fail_if(condition: Val, fault: Val, status: CStatus, format: str, *values: Val) -> None:
    with condition.builder.if_(condition, rare=True):
        fail(fault, status, format, *values)


def define_describe_failure(module: LlvmModule, function: Function) -> None:
    """describe_failure(report, fault) gives the status for a kernel's report."""
    with define(module, "describe_failure", I32, PTR, PTR) as b:
        report, fault = b.parameters
        site, block = word(I64, report, 0), word(I64, report, 1)
        for number, op in enumerate(function.reports()):
            with b.if_(site.eq(number)):
                slots = enumerate(op.rest, abi.REPORT_HEADER_SLOTS)
                shown = [_printable(report, slot, value.dtype) for slot, value in slots]
                format = _format(op, [conversion for conversion, _ in shown])
                fail(fault, CStatus.ERROR_KERNEL, format, block, *(value for _, value in shown), block=block)


def _format(op: Op, conversions: Sequence[str]) -> str:
    first, *rest = map(literal, op.attributes["parts"])
    place = literal(f"{os.path.basename(op.span.file)}:{op.span.line}: ") if op.span else ""
    return f"{place}block %lld: {first}" + "".join(each + part for each, part in zip(conversions, rest))


def _printable(report: Val, slot: int, dtype: DType) -> tuple[str, Val]:
    """The conversion that prints a slot of a report, and the argument for it."""
    b = report.builder
    if dtype.is_bool:
        return "%s", b.select(word(U8, report, slot).ne(0), _string(b, "True"), _string(b, "False"))
    value = word(register_type(dtype), report, slot)
    if dtype.is_float:
        return f"%.{_DIGITS[dtype.bits]}g", emit_elementwise("convert", [value], dtype, float64)
    return ("%lld", value.cast(I64)) if dtype.kind == "i" else ("%llu", value.cast(U64))


def _string(b: LlvmBuilder, text: str) -> Val:
    content = text.encode(errors="backslashreplace") + b"\0"
    return b.table(f"text{len(b.module.declarations)}", U8, content)

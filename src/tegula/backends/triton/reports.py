"""Checks and prints, which are all that differs between the source that is interpreted and NVIDIA's."""

from __future__ import annotations

from tegula.backends.triton import tiles
from tegula.backends.triton.block import GpuBlock
from tegula.backends.triton.elementwise import widened
from tegula.backends.triton.sizing import has_tensor_products
from tegula.backends.triton.source import GpuVal, listed, where
from tegula.ir.nodes import Op
from tegula.ir.reports import printable_ascii
from tegula.ir.types import int32

_TRAP_IF_ZERO = "{ .reg .pred failed; setp.eq.s32 failed, $1, 0; @failed trap; mov.b32 $0, 0; }"


def _literal(text: str) -> str:
    """Triton passes on printable ASCII only."""
    return repr(printable_ascii(text))


def _format(text: str) -> str:
    """For text that Triton puts into a format of `printf`."""
    return _literal(text.replace("%", "%%"))


def _report_to_host(block: GpuBlock, op: Op, operands: list[GpuVal]) -> None:
    block.reported.append(op)
    block.code.statement(f"report({len(block.reported) - 1}, [{listed(block.position)}], {listed(operands)})")


def traps(block: GpuBlock) -> bool:
    """An assertion is a call, and with one anywhere in a kernel ptxas waits for each product to finish."""
    return (
        block.target is not None
        and block.target.architecture == "sm_90"
        and has_tensor_products(block.function)
    )


def check(block: GpuBlock, op: Op, condition: GpuVal, *shown: GpuVal) -> None:
    if op in block.checked_earlier:
        return
    holds = where(tiles.inside(block.code, op.joint_shape), condition, True)
    if not block.target:
        _report_to_host(block, op, [holds, *shown])
    elif traps(block):
        holds.to(int32).assembly(_TRAP_IF_ZERO, "r", pure=False)
        if holds.shape:
            block.barrier()
    else:
        # An assertion shows no values.
        message = "?".join(op.attributes["parts"]) + (f" (at {op.span})" if op.span else "")
        # NVIDIA has a function for assertions, and AMD prints them.
        spelt = _format(message) if block.target.platform == "hip" else _literal(message)
        block.code.statement(f"tl.device_assert({holds}, {spelt})")


def show(block: GpuBlock, op: Op, *_: GpuVal) -> None:
    values, parts = [block.whole(operand) for operand in op.operands], op.attributes["parts"]
    if not block.target:
        _report_to_host(block, op, values)
        return
    for part, operand, value in zip(parts, op.operands, values):
        value = value.to(int32) if value.dtype.is_bool else widened(value)
        value = where(tiles.inside(block.code, operand.shape), value, 0)
        block.code.statement(f"tl.device_print({_format(part)}, {value})")
    if parts[-1] or not values:
        block.code.statement(f"tl.device_print({_format(parts[-1])})")

"""From tile IR to the source of a Triton kernel."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tegula.backends.triton.abi import Facts, GpuTarget, Parameter
from tegula.backends.triton.block import GpuBlock
from tegula.backends.triton.pipelining import trap_ahead
from tegula.backends.triton.rules import RULES
from tegula.backends.triton.source import listed
from tegula.ir.nodes import Function, Op
from tegula.ir.types import BufferType, int32, int64


class TritonProgram(NamedTuple):
    text: str
    """A module of plain functions, of which the last is the kernel."""
    name: str
    parameters: dict[str, Parameter]
    scratch_bytes: int
    reported: list[Op]
    """The operations that the interpreted kernel names when it calls `report`."""


def generate(function: Function, facts: Facts, target: GpuTarget | None, threads: int = 128) -> TritonProgram:
    """Without a target, the source is for Triton's interpreter."""
    block = GpuBlock(function, facts, RULES, target, threads)
    with _placed(block):
        arguments = [
            block.parameter("argument", place, each.type if isinstance(each.type, BufferType) else each.dtype)
            for place, each in enumerate(function.parameters)
        ]
        trap_ahead(block, arguments)
        block.region(function.body, arguments)
    body = "\n".join(block.code.lines())
    parameters = {name: each for name, each in block.parameters.items() if _is_passed(function, block, each)}
    # Profilers show this name.
    name = "tegula_" + re.sub(r"[^A-Za-z0-9_]", "_", function.name)
    kernel = f"def {name}({listed(list(parameters))}):\n{body}\n"
    text = "\n\n\n".join(["import triton.language as tl", *block.code.helpers.values(), kernel])
    return TritonProgram(text, name, parameters, block.scratch_bytes, block.reported)


def _is_passed(function: Function, block: GpuBlock, parameter: Parameter) -> bool:
    return parameter.source != "argument" or block.uses[function.parameters[parameter.place]] > 0


@contextmanager
def _placed(block: GpuBlock) -> Iterator[None]:
    """Finds the block's place in our grid. What is written meanwhile runs only if it has one."""
    block.position, block.grid = (
        [block.widen_index(block.code.value(f"tl.{query}({axis})", int32, ())) for axis in range(3)]
        for query in ("program_id", "num_programs")
    )
    if not block.facts.folded_grid:
        yield
        return
    (x, y, _), width = block.position, block.grid[0]
    index = block.parameter("grid", 3, int64) + y * width + x
    block.grid = width, height, depth = [block.parameter("grid", axis, int64) for axis in range(3)]
    block.position = [index % width, index // width % height, index // width // height]
    with block.code.block(f"if {block.position[2] < depth}"):
        yield

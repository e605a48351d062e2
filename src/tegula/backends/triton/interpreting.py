"""Runs generated kernels on Triton's interpreter, with arrays in the host's memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tegula.backends.triton.abi import Facts, Grid, facts_of, pieces
from tegula.backends.triton.checks import LaunchChecks
from tegula.backends.triton.generator import generate
from tegula.backends.triton.loading import language_lock, load, require_triton
from tegula.errors import LaunchError
from tegula.ir import reports
from tegula.ir.nodes import Function, Op
from tegula.ir.types import BufferType


class _Kernel:
    def __init__(self, function: Function, facts: Facts) -> None:
        self.program = generate(function, facts, None)
        reported = self.program.reported
        space = load(self.program.text, report=lambda place, *rest: _report(reported[place], *rest))
        self.entry = space[self.program.name]


_kernels: WeakKeyDictionary[Function, dict[Facts, _Kernel]] = WeakKeyDictionary()


def _kernel(function: Function, facts: Facts) -> _Kernel:
    require_triton()
    with language_lock():
        known = _kernels.setdefault(function, {})
        return known.get(facts) or known.setdefault(facts, _Kernel(function, facts))


def host_facts(function: Function, grid: Grid, arguments: Sequence[Any]) -> tuple[Facts, list[Any]]:
    """The facts of a launch on NumPy arrays, and its arguments with an address for each array."""
    values, reach = list(arguments), 0
    for place, (parameter, array) in enumerate(zip(function.parameters, arguments)):
        if isinstance(parameter.type, BufferType):
            values[place] = array.ctypes.data
            span = sum(abs(stride) * (extent - 1) for extent, stride in zip(array.shape, array.strides))
            reach = max(reach, span // parameter.type.step)
    return facts_of(function, grid, values, reach), values


def _require_whole_words(function: Function, arguments: Sequence[Any]) -> None:
    """An atomic on 16 bits swaps the word around them. A real GPU refuses all unaligned arrays."""
    origins = function.buffer_origins()
    updated = {each for op in function.body.walk() if op.name == "atomic" for each in origins[op["buffer"]]}
    for name, parameter, array in zip(function.names, function.parameters, arguments):
        if parameter in updated and parameter.dtype.bits == 16 and not array.flags.aligned:
            raise LaunchError(f"argument {name!r} is not aligned, which a GPU's atomics need; pass a copy")


def run(function: Function, grid: Grid, arguments: Sequence[Any]) -> None:
    """Runs every block. `arguments` holds a NumPy array for each buffer and a number for each scalar."""
    function = function.with_masks()
    _require_whole_words(function, arguments)
    facts, values = host_facts(function, grid, arguments)
    program = _kernel(function, facts).program
    LaunchChecks(function).run(grid, values)
    scratch = np.empty(program.scratch_bytes * math.prod(grid), np.uint8)
    sources: dict[str, Sequence[Any]] = {"argument": values, "scratch": [scratch.ctypes.data]}
    for piece in pieces(grid):
        sources["grid"] = piece.numbers
        passed = [sources[each.source][each.place] for each in program.parameters.values()]
        run_kernel(function, facts, piece.device_grid, passed)


def run_kernel(function: Function, facts: Facts, device_grid: Grid, values: Sequence[Any]) -> None:
    """Does what a device does with the compiled kernel. `values` has a number for each of its parameters."""
    kernel, (width, height, depth) = _kernel(function, facts), device_grid
    from tegula.backends.triton import emulation

    with language_lock(), np.errstate(all="ignore"), emulation.interpreter(kernel.entry) as builder:
        types = (each.type for each in kernel.program.parameters.values())
        passed = [emulation.scalar(value, type) for value, type in zip(values, types, strict=True)]
        builder.set_grid_dim(width, height, depth)
        for index in range(width * height * depth):
            builder.set_grid_idx(index % width, index // width % height, index // width // height)
            kernel.entry(*passed)


def _report(op: Op, position: Sequence[Any], *tensors: Any) -> None:
    arrays = [
        tensor.handle.data.view(operand.dtype.numpy).reshape([int(extent) for extent in tensor.shape])
        for operand, tensor in zip(op.operands, tensors)
    ]
    if op.name == "print":
        tiles = [array[tuple(map(slice, operand.shape))] for operand, array in zip(op.operands, arrays)]
        print(reports.render(op, tiles))
    elif not arrays[0].all():
        holds, *shown = np.broadcast_arrays(*arrays)
        x, y, z = (each.handle.data.item() for each in position)
        raise reports.fault(op, (x, y, z), [values.flat[np.argmin(holds)] for values in shown])

"""From a jit function and a signature to finished tile IR."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

from tegula.errors import CompileError
from tegula.frontend.breakpoints import remove_breakpoints
from tegula.frontend.frame import Frame
from tegula.frontend.guards import Guards
from tegula.frontend.source import KernelFunction
from tegula.frontend.statements import Call
from tegula.ir.builder import Builder
from tegula.ir.nodes import Function, Region, Value
from tegula.ir.signature import MAX_ARRAY_EXTENT, ArrayArgument, ScalarArgument, Signature
from tegula.ir.types import BufferType, TileType, int64
from tegula.language import complex_numbers
from tegula.language.operands import wrap
from tegula.language.tensor import Tensor
from tegula.language.tile import Tile
from tegula.language.tracing import tracing
from tegula.passes import run_passes
from tegula.views.recipe import assemble_views
from tegula.views.transforms import Embed


def trace(kernel: KernelFunction, signature: Signature) -> tuple[Function, Guards]:
    guards, function = Guards(), Function(kernel.function.__name__, Region(), ())
    with tracing(Builder(function.body, simplify=False), Tile):
        arguments: dict[str, Any] = {}
        for name, argument in signature.items():
            if isinstance(argument, ArrayArgument):
                tensor = _array(function, name, argument)
                arguments[name] = arguments[argument.same_as] if argument.same_as else tensor
            elif isinstance(argument, ScalarArgument):
                arguments[name] = _scalar(function, name, argument)
            else:
                arguments[name] = argument.value
        try:
            Call(Frame(kernel, guards, None)).run(assemble_views(arguments))
        except CompileError as error:
            # The message has the user's position, which the compiler's own frames would only bury.
            raise error.with_traceback(None) from error.__cause__

    stops = dict.fromkeys(op.span for op in function.body.walk() if op.name == "breakpoint" and op.span)
    debugged = run_passes(function) if stops else None
    if debugged:
        remove_breakpoints(function)
    known = dict(_packed_parameters(function, signature))
    plain = run_passes(function, known)
    plain.modest_arrays = frozenset(
        name for name, each in signature.items() if isinstance(each, ArrayArgument) and not each.is_huge
    )
    if known:
        plain.general_form = cache(lambda: run_passes(function))
    if debugged:
        plain.breakpoints, plain.debugging_form = tuple(stops), debugged.for_interpreter
    return plain, guards


def _packed_parameters(function: Function, signature: Signature) -> Iterator[tuple[Value, int]]:
    """The extents and strides that packed axes fix, with their values."""
    for name, array in signature.items():
        if isinstance(array, ArrayArgument) and array.packed:
            first = function.names.index(name) + 1
            stride = array.dtype.itemsize if array.byte_strides else 1
            for axis, extent in zip(reversed(range(array.rank)), reversed(array.packed)):
                stride *= extent
                yield function.parameters[first + axis], extent
                yield function.parameters[first + array.rank + axis - 1], stride


def _scalar(function: Function, name: str, scalar: ScalarArgument) -> Tile:
    parts = [
        wrap(function.add_parameter(name, Value(TileType(each))), scalar.weak) for each in scalar.passed_as
    ]
    if scalar.dtype.is_complex:
        return complex_numbers.complex(*parts)
    return parts[0].bitcast(scalar.dtype) if scalar.dtype.is_float8 else parts[0]


def _array(function: Function, name: str, array: ArrayArgument) -> Tensor:
    def scalars(least: int, greatest: int) -> list[Any]:
        values = [Value(TileType(int64), bounds=(least, greatest)) for _ in range(array.rank)]
        return [wrap(function.add_parameter(name, value), weak=True) for value in values]

    step = 1 if array.byte_strides else array.dtype.itemsize
    buffer = function.add_parameter(name, Value(BufferType(array.dtype, step)))
    shape, strides = scalars(0, MAX_ARRAY_EXTENT), scalars(*int64.limits)
    if array.unit_axis is not None:
        strides[array.unit_axis] = array.dtype.itemsize // step
    return Tensor.plain(buffer, Embed.unchecked(shape, strides), name)

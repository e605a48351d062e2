"""Binds the parameters of a PTO function to the arguments of a launch."""

from __future__ import annotations

import keyword
import re
from collections.abc import Sequence
from typing import NamedTuple

from tegula.errors import LaunchError
from tegula.ir import nodes
from tegula.ir.builder import Builder
from tegula.ir.signature import MAX_ARRAY_EXTENT, Argument, ArrayArgument, ScalarArgument
from tegula.ir.types import TileType, int64
from tegula.pto.lifting.memory import Pointee, between
from tegula.pto.syntax import PtoFunction, PtoOp, PtoValue, error_at, span_of
from tegula.pto.types import Pointer, Scalar, to_ir


def launch_parameters(function: PtoFunction) -> dict[str, PtoValue]:
    """The parameters that a launch passes, by the names that Python knows them under."""
    arguments = function.body.arguments
    parameters: dict[str, PtoValue] = {}
    for value in arguments[: len(arguments) - function.attributes.get("grid_parameters", 0)]:
        if not isinstance(value.type, Scalar | Pointer):
            message = f"@{function.name} takes a {value.type}, but a launch passes only pointers and scalars"
            raise error_at(function.place, message)
        name = re.sub(r"\W", "_", value.name, flags=re.ASCII)
        name = f"arg{name}" if name[0].isdigit() else name
        while name in parameters or keyword.iskeyword(name):
            name += "_"
        parameters[name] = value
    return parameters


class BoundArray(NamedTuple):
    array: Pointee
    layout: Sequence[nodes.Value]
    """The extents, and then the strides."""


def _refusal(ir: Builder, name: str, wanted: object, argument: Argument) -> LaunchError:
    given = "None"
    if isinstance(argument, ArrayArgument | ScalarArgument):
        given = f"{'an array' if isinstance(argument, ArrayArgument) else 'a number'} of {argument.dtype}"
    return LaunchError(f"argument {name!r} must be {wanted}, but is {given}", ir.span)


def bind_scalar(
    ir: Builder, function: nodes.Function, name: str, type: Scalar, argument: Argument
) -> nodes.Value:
    dtype = type.dtype
    if not isinstance(argument, ScalarArgument) or (argument.dtype.is_float and not dtype.is_float):
        raise _refusal(ir, name, f"a number of type {type}", argument)
    given = function.add_parameter(name, nodes.Value(TileType(argument.dtype)))
    if given.dtype.is_integer and not dtype.is_float:
        low, high = (pick(a, b) for pick, a, b in zip((max, min), dtype.limits, given.dtype.limits))
        ir.check(
            between(ir, low, given, high), f"argument {name!r} is ", given, f", which does not fit in {type}"
        )
    return ir.convert(given, dtype)


def bind_array(
    ir: Builder, function: nodes.Function, name: str, type: Pointer, argument: Argument, layout: PtoOp | None
) -> BoundArray:
    dtype = type.element.dtype
    if not isinstance(argument, ArrayArgument) or argument.dtype is not dtype:
        raise _refusal(ir, name, f"an array of {dtype}", argument)
    advice = f"argument {name!r} must be contiguous; pass a contiguous copy"
    if argument.byte_strides:
        raise LaunchError(advice, ir.span)
    buffer = function.add_parameter(name, nodes.Value(to_ir(type)))
    shape, given = (
        [
            function.add_parameter(name, nodes.Value(TileType(int64), bounds=bounds))
            for _ in range(argument.rank)
        ]
        for bounds in ((0, MAX_ARRAY_EXTENT), int64.limits)
    )
    strides = [ir.constant(1) if axis == argument.unit_axis else stride for axis, stride in enumerate(given)]
    order = list(range(argument.rank))[::-1]
    if layout:
        _check_layout(name, argument, layout)
        # A kernel that was compiled for a column-major array runs only on such arrays.
        if argument.rank > 1 and layout.attributes.get("unit_axis") == 0:
            order, advice = order[::-1], f"argument {name!r} must be contiguous in column-major order"
    size, packed, tests = ir.constant(1), {}, []
    for axis in order:
        tests.append(ir.any([ir.apply("less_equal", shape[axis], 1), ir.apply("equal", strides[axis], size)]))
        packed[axis], size = size, ir.apply("mul", size, shape[axis])
    ir.check(ir.any([ir.all(tests), ir.apply("equal", size, 0)]), advice)
    scale = ir.constant(dtype.itemsize if type.in_bytes else 1)
    steps = [ir.apply("mul", packed[axis], scale) for axis in range(argument.rank)]
    return BoundArray(Pointee(buffer, ir.apply("mul", size, scale)), [*shape, *steps])


def _check_layout(name: str, argument: ArrayArgument, layout: PtoOp) -> None:
    rank, twin = len(layout.results) // 2, layout.attributes.get("same_as")
    if argument.rank != rank:
        message = f"argument {name!r} has {argument.rank} axes, but the kernel was compiled for {rank}"
        raise LaunchError(message, span_of(layout.place))
    if twin and argument.same_as != twin:
        message = f"argument {name!r} must be the same array as {twin!r}, as when the kernel was compiled"
        raise LaunchError(message, span_of(layout.place))

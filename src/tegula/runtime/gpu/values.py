"""A launch's arguments as a GPU kernel sees them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tegula.backends.triton.abi import Facts, Parameter, facts_of
from tegula.errors import LaunchError
from tegula.host.arrays import Array
from tegula.ir.nodes import Function
from tegula.runtime.arguments import Arguments
from tegula.runtime.grid import Grid


def numbers_of(arguments: Arguments) -> list[Any]:
    """For each IR parameter, an address or a Python number."""
    for name, array in arguments.arrays.items():
        if 0 not in array.shape and (array.byte_strides or array.address % array.dtype.itemsize):
            raise LaunchError(
                f"argument {name!r} has elements that are not aligned, which a GPU cannot read; pass a copy"
            )
    return [
        each.address if isinstance(each, Array) else number_type(each)(each) for each in arguments.ir_values()
    ]


def number_type(value: Any) -> type[int] | type[float]:
    """The Python type that holds a scalar argument exactly."""
    return int if isinstance(value, int | np.integer | np.bool_) else float


def launch_facts(function: Function, grid: Grid, arguments: Arguments, numbers: Sequence[Any]) -> Facts:
    ends = (abs(end) // array.dtype.itemsize for array in arguments.arrays.values() for end in array.reach)
    return facts_of(function, grid, numbers, max(ends, default=0))


def low_bits(parameter: Parameter) -> int | None:
    """A mask for the value of a parameter, if it needs one. Triton 3.6 takes an int8 as an unsigned byte."""
    return 0xFF if parameter.type == "i8" else None

"""A launch's arguments as a GPU kernel sees them: an address or a Python number for each IR parameter."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tegula.backends.cpu.abi import HEADER_SLOTS
from tegula.backends.triton.abi import Facts, facts_of
from tegula.errors import LaunchError
from tegula.host.arrays import reach_of
from tegula.ir.nodes import Function
from tegula.ir.signature import ArrayArgument, Signature
from tegula.runtime.grid import Grid

SLOT_BYTES = 8


def slots_reader(function: Function) -> Callable[[bytes], tuple[Any, ...]]:
    """A function of a launch's slots, which gives the header and then the numbers."""
    word = np.dtype(np.uint64)
    dtypes = [word] * HEADER_SLOTS + [
        word if each.is_buffer else each.dtype.numpy for each in function.parameters
    ]
    # `struct` is several times as fast as NumPy, but knows no bfloat16.
    if all(dtype.char in "?bBhHiIlLqQefd" for dtype in dtypes):
        return struct.Struct(
            "".join(f"{dtype.char}{SLOT_BYTES - dtype.itemsize}x" for dtype in dtypes)
        ).unpack
    fields = {str(place): (dtype, SLOT_BYTES * place) for place, dtype in enumerate(dtypes)}
    record: Any = np.dtype(fields)  # type: ignore[call-overload]
    return lambda slots: np.frombuffer(slots, record, 1).item()


def launch_facts(function: Function, signature: Signature, grid: Grid, numbers: Sequence[Any]) -> Facts:
    reach = 0
    for name, argument in signature.items():
        if isinstance(argument, ArrayArgument):
            address, *layout = (number for each, number in zip(function.names, numbers) if each == name)
            shape, steps = tuple(layout[: argument.rank]), tuple(layout[argument.rank :])
            if 0 not in shape and (argument.byte_strides or address % argument.dtype.itemsize):
                raise LaunchError(
                    f"argument {name!r} has elements that are not aligned, which a GPU cannot read; "
                    "pass a copy"
                )
            parts = 2 if argument.dtype.is_complex else 1
            reach = max(reach, *(parts * abs(end) for end in reach_of(shape, steps)))
    return facts_of(function, grid, numbers, reach)

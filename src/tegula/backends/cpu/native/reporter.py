"""Turns what a running kernel reports into printed lines and errors."""

from __future__ import annotations

import ctypes
import math
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tegula.backends.cpu import abi
from tegula.errors import LaunchError
from tegula.ir.nodes import Function, Op, Value
from tegula.ir.reports import fault, render
from tegula.ir.types import DType, Shape

_SLOT_BYTES = 8


class Reporter:
    """The generated runtime calls these methods with the addresses of a report and of the launch's slots."""

    def __init__(self, function: Function, scratch_bytes: int) -> None:
        self._name = function.name
        self._scratch_bytes = scratch_bytes
        self._ops = function.reports()
        self.prints = any(op.name == "print" for op in self._ops)

    def on_print(self, report: int, slots: int) -> None:
        op = self._op(report)
        places = self._places(report, op.operands)
        print(render(op, [_copy(_slot(place), value.dtype, value.shape) for value, place in places]))

    def on_failure(self, report: int, slots: int) -> NoReturn:
        op, block = self._op(report), _slot(report, 1)
        first, second = _slot(slots, abi.GRID_SLOT), _slot(slots, abi.GRID_SLOT + 1)
        position = block % first, block // first % second, block // (first * second)
        places = self._places(report, op.rest)
        raise fault(op, position, [_copy(place, value.dtype, ()) for value, place in places])

    def on_no_memory(self) -> NoReturn:
        raise LaunchError(
            f"kernel {self._name} needs {self._scratch_bytes:,} bytes per thread for its tiles, "
            "which could not be allocated; use smaller tiles"
        )

    def _op(self, report: int) -> Op:
        return self._ops[_slot(report)]

    @staticmethod
    def _places(report: int, shown: list[Value]) -> list[tuple[Value, int]]:
        return [(value, report + at * _SLOT_BYTES) for at, value in enumerate(shown, abi.REPORT_HEADER_SLOTS)]


def _slot(slots: int, index: int = 0) -> int:
    return ctypes.c_int64.from_address(slots + index * _SLOT_BYTES).value


def _copy(address: int, dtype: DType, shape: Shape) -> NDArray[Any]:
    content = ctypes.string_at(address, math.prod(shape) * dtype.itemsize)
    return np.frombuffer(content, dtype.numpy).reshape(shape)

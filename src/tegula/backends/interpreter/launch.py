"""Runs the blocks of a grid in order, under the observers that the kernel calls for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tegula.backends.interpreter.machine import RunningBlock
from tegula.backends.interpreter.memory import FlatMemory
from tegula.backends.interpreter.observer import Observer, Point
from tegula.backends.interpreter.origins import NanOrigins, UnwrittenOrigins
from tegula.backends.interpreter.races import Races
from tegula.backends.interpreter.rounding import Rounding
from tegula.backends.ordering import Ordering
from tegula.ir import semantics
from tegula.ir.nodes import Function
from tegula.ir.types import BufferType
from tegula.passes.scans import scans_as_loops


@dataclass
class Examination:
    """A closer look at a launch, which fills in all but `find_nan`."""

    find_nan: bool
    outputs: list[FlatMemory] = field(default_factory=list)
    races: Races = field(init=False)
    rounding: Rounding = field(init=False)


_examination: ContextVar[Examination | None] = ContextVar("examination", default=None)


@contextmanager
def examining(*, find_nan: bool) -> Iterator[Examination]:
    """Examines the launch in a `with` block."""
    examination = Examination(find_nan)
    token = _examination.set(examination)
    try:
        yield examination
    finally:
        _examination.reset(token)


def run(function: Function, grid: Point, arguments: Sequence[Any]) -> None:
    """Runs every block. `arguments` holds a NumPy array for each buffer and a number for each scalar."""
    function = scans_as_loops(function.for_interpreter())
    inputs = [
        FlatMemory(argument, parameter.type.step, name)
        if isinstance(parameter.type, BufferType)
        else semantics.as_array(argument, parameter.dtype)
        for name, parameter, argument in zip(function.names, function.parameters, arguments)
    ]
    observers = _observers(function, grid, [each for each in inputs if isinstance(each, FlatMemory)])
    with np.errstate(all="ignore"):
        for z in range(grid[2]):
            for y in range(grid[1]):
                for x in range(grid[0]):
                    RunningBlock(grid, (x, y, z), observers).run(function, inputs)


def _observers(function: Function, grid: Point, memories: list[FlatMemory]) -> list[Observer]:
    names, used = function.written_names(), {op.name for op in function.body.walk()}
    written = [memory for memory in memories if memory.name in names]
    for memory in written:
        memory.aliases = [other.name for other in memories if other is not memory and other.is_same(memory)]
    races, alone, examination = Races(written, Ordering(function)), grid == (1, 1, 1), _examination.get()
    observers: list[Observer] = [races] if examination or not alone else []
    if used & {"unwritten", "local_buffer"}:
        observers.append(UnwrittenOrigins())
    if examination:
        examination.outputs, examination.races = written, races
        examination.rounding = Rounding(written, alone=alone, shifts="speculate" in used)
        observers += [examination.rounding, *([NanOrigins()] if examination.find_nan else [])]
    return observers

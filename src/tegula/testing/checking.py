"""Compares a compiled kernel with the interpreter."""

from __future__ import annotations

import warnings
from numbers import Real
from typing import Any

import numpy as np

from tegula.backends.interpreter import Examination, examining
from tegula.backends.interpreter.intervals import Enclosure, magnitude
from tegula.backends.interpreter.memory import Array, FlatMemory, in_parts
from tegula.errors import CheckError, TegulaError
from tegula.host.dynamo import untraced
from tegula.ir.reports import name_block
from tegula.runtime.autotune.kernel import TunedKernel
from tegula.runtime.copies import Copies
from tegula.runtime.jit import Launchable
from tegula.runtime.settings import backend, current_backend
from tegula.testing.launches import RecordedLaunch


@untraced
def check(
    kernel: Launchable | TunedKernel,
    grid: Any,
    /,
    *args: Any,
    find_nan: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    **kwargs: Any,
) -> None:
    """Launches `kernel[grid](*args, **kwargs)` on the interpreter and compiled, each on copies of the arrays.

    The first element that differs raises a `CheckError`. By default an element may differ as far as the
    accuracy of the operations behind it allows. Given `rtol` or `atol`, a float may differ by
    `atol + rtol * abs(interpreted)` instead. With `find_nan`, storing a NaN is an error too, which shows the
    line where that NaN first appeared.
    """
    if not all(each is None or (isinstance(each, Real) and float(each) >= 0) for each in (rtol, atol)):
        raise TegulaError(f"rtol and atol must be numbers from 0 up, but are {rtol!r} and {atol!r}")
    tolerance = None if rtol is None and atol is None else (float(rtol or 0), float(atol or 0))
    # The interpreter would always agree with itself.
    rival = "cpu" if current_backend() == "interpreter" else current_backend()
    with backend(rival):
        launch = RecordedLaunch("check", kernel, grid, args, kwargs)
    with backend("interpreter"), examining(find_nan=find_nan) as examination:
        launch.on(Copies(launch.values, on_host=True).values)()
    compiled = Copies(launch.values)
    with backend(rival):
        launch.on(compiled.values)()
    for memory in examination.outputs:
        _compare(examination, memory, in_parts(compiled.elements(memory.name)), tolerance)


def _compare(
    examination: Examination, memory: FlatMemory, actual: Array, tolerance: tuple[float, float] | None
) -> None:
    expected, allowed = memory.array, examination.rounding.allowed(memory)
    with np.errstate(all="ignore"):
        if tolerance:
            allowed = Enclosure(expected, expected)
            if expected.dtype.kind not in "biu":
                slack, centre = tolerance[1] + tolerance[0] * magnitude(expected), expected.astype(np.float64)
                allowed = Enclosure(centre - slack, centre + slack)
        differs = (actual != expected) & ((actual == actual) | (expected == expected))
        unbounded = differs & allowed.is_anything
        wrong = differs & ~unbounded & ~((allowed.low <= actual) & (actual <= allowed.high))
    if wrong.any():
        index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
        offset, low, high = memory.offset_of(index), allowed.low[index], allowed.high[index]
        writer, fork = examination.races.writer(memory, offset), examination.rounding.fork
        lines = [
            f"{memory.name_element(offset)} is {actual[index]!s} from the compiled kernel, but "
            f"{expected[index]!s} from the interpreter"
            + (f" ({low!s} to {high!s} would do)" * bool(low < high)),
            f"{name_block(writer.block)} wrote it at {writer.op.span}"
            if writer
            else "the interpreter never wrote it",
            f"{wrong.sum()} of {wrong.size} elements differ",
            *([f"rounding or the order of blocks may decide what happens at {fork}"] if fork else []),
        ]
        raise CheckError("; ".join(lines), writer.op.span if writer else None)
    if unbounded.any():
        warnings.warn(
            f"{unbounded.sum()} elements of {memory.name} differ, but rounding or the order of blocks could "
            "give them any value; pass rtol= or atol= to compare them anyway",
            stacklevel=3,
        )

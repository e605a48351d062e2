"""Timing a callable."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Self

from tegula.errors import TegulaError
from tegula.runtime.stopwatch import sample_seconds

_LEAST_SAMPLES = 3
_UNITS = (1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")


class Timing(float):
    """The median time of one call, in seconds. `samples` has every measurement, in order."""

    samples: tuple[float, ...]

    def __new__(cls, samples: Iterable[float]) -> Self:
        samples = tuple(samples)
        timing = super().__new__(cls, statistics.median(samples))
        timing.samples = samples
        return timing

    def __getnewargs__(self) -> tuple[tuple[float, ...]]:  # type: ignore[override]
        return (self.samples,)

    def __repr__(self) -> str:
        scale, unit = next((each for each in _UNITS if self >= each[0]), _UNITS[-1])
        median, best = (f"{seconds / scale:.4g} {unit}" for seconds in (self, min(self.samples)))
        return f"{median} (median of {len(self.samples)} samples; the best is {best})"


def bench(
    call: Callable[[], object], *, seconds: float = 0.2, setup: Callable[[], object] | None = None
) -> Timing:
    """The median time of `call()`, in seconds, over at least three samples and about `seconds`.

    The first call, which may compile, and a short warm-up do not count. Short calls are timed in batches, the
    garbage collector is paused, and work queued on a GPU or by JAX is waited for. `setup` runs untimed before
    every call, for example to restore an array that the call updates.
    """
    if not callable(call):
        raise TegulaError(f"bench needs a function, as in `bench(lambda: kernel[grid](x))`, but got {call!r}")
    if not (isinstance(seconds, Real) and 0 <= seconds < math.inf):
        raise TegulaError(f"seconds is a finite number of 0 or more, but got {seconds!r}")
    sample_seconds(call, 0, setup)
    sample_seconds(call, seconds / 10, setup, least=0)
    return Timing(sample_seconds(call, seconds, setup, _LEAST_SAMPLES))

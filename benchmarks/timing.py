"""Timing one way to compute a result, inside a library's process."""

from collections.abc import Callable
from itertools import repeat
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

BURST_SECONDS = 0.04
_SAMPLE_SECONDS = 2e-4
"""Shorter calls are timed in batches, so that reading the clock does not count."""
_COLD_START_SECONDS = 0.1
"""Cold caches and sleeping threads make no difference to a longer call."""


class Unsupported(Exception):
    """The library has no such operation, which is not a failure."""


class Run(NamedTuple):
    call: Callable[[], Any]
    read: Callable[[Any], Any] | None = None
    """Turns what `call` returns into a NumPy array. Without it, the result is in the preallocated output."""
    expected: Any = None
    """Replaces the reference, where the library has rounded the inputs in its own way."""
    is_checked: bool = True
    rewind: Callable[[], Any] | None = None
    """Restores the state that `call` starts from. It is not timed."""
    repeats: int = 1
    """How many times one call does the work."""


def _sample(run, calls):
    if run.rewind:
        run.rewind()
    call, start = run.call, perf_counter()
    for _ in repeat(None, calls):
        call()
    return (perf_counter() - start) / calls


def burst(run, seconds=BURST_SECONDS):
    """The median time of the work, over calls made back to back for about `seconds`."""
    first = _sample(run, 1)
    if first > _COLD_START_SECONDS:
        return first / run.repeats
    samples, calls, deadline = [], 1, perf_counter() + seconds
    while len(samples) < 3 or perf_counter() < deadline:
        samples.append(_sample(run, calls))
        if not run.rewind:
            calls = max(1, int(_SAMPLE_SECONDS / samples[-1]))
    return median(samples) / run.repeats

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
_WARM_UP_CALLS, _WARM_UP_SECONDS = 16, 2.0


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


def _page_faults():
    import resource  # Windows lacks it, and its tests import this module.

    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _warm_up(run):
    """Calls until no page faults, and gives the last time. Malloc is slow to reuse large aligned blocks."""
    deadline = perf_counter() + _WARM_UP_SECONDS
    for _ in range(_WARM_UP_CALLS):
        faults = _page_faults()
        seconds = _sample(run, 1)
        if _page_faults() == faults or perf_counter() > deadline:
            break
    return seconds


def burst(run, seconds=BURST_SECONDS):
    """The median time of the work, over calls made back to back for about `seconds`."""
    first = _warm_up(run)
    if first > _COLD_START_SECONDS:
        return first / run.repeats
    samples, calls, deadline = [], 1, perf_counter() + seconds
    while len(samples) < 3 or perf_counter() < deadline:
        samples.append(_sample(run, calls))
        if not run.rewind:
            calls = max(1, int(_SAMPLE_SECONDS / samples[-1]))
    return median(samples) / run.repeats

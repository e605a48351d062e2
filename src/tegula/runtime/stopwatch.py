"""Samples of the time that a call takes, for tuning and for `tg.testing.bench`."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import repeat
from time import perf_counter

_BATCH_SECONDS = 5e-4
"""Shorter calls are timed in batches, so that reading the clock and waiting for a GPU do not count."""


def sample_seconds(
    call: Callable[[], object], seconds: float, setup: Callable[[], object] | None = None, least: int = 1
) -> list[float]:
    """The time of one call in each of at least `least` samples, which take about `seconds` together.

    `setup` runs before every call, and is not timed.
    """
    samples, calls, deadline = list[float](), 1, perf_counter() + seconds
    while len(samples) < least or perf_counter() < deadline:
        _finish(setup() if setup else None)
        with collector_paused():
            start = perf_counter()
            for _ in repeat(None, calls - 1):
                call()
            _finish(call())
            elapsed = perf_counter() - start
        if setup or elapsed >= _BATCH_SECONDS:
            samples.append(elapsed / calls)
        else:
            calls *= 4
    return samples


@contextmanager
def collector_paused() -> Iterator[None]:
    """Only a thread that found the collector running touches it, so that none can leave it stopped."""
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _finish(result: object) -> None:
    """Waits for work that was only queued: on torch's current GPU, where kernels run too, or by JAX."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    if result is not None and (jax := sys.modules.get("jax")):
        jax.block_until_ready(result)

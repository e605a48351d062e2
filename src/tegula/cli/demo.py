"""`tegula demo`: four kernels of the library, checked and timed beside NumPy."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import click
import numpy as np

import tegula as tg

Array = np.ndarray[Any, Any]

_TOLERANCE = 1e-5
_TIMED_SECONDS = 0.3


def _gelu(x: Array, bias: Array) -> Array:
    x = x + bias
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _softmax(x: Array) -> Array:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _attention(q: Array, k: Array, v: Array) -> Array:
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    return _softmax(np.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf)) @ v


def _cases() -> Iterator[tuple[str, Callable[..., Array], Callable[..., Array], list[tuple[int, ...]]]]:
    from tegula import ops

    yield "bias + GELU 512x3072", partial(ops.gelu, approximate="tanh"), _gelu, [(512, 3072), (3072,)]
    yield "softmax 4096x1024", ops.softmax, _softmax, [(4096, 1024)]
    yield "matmul 1024x1024x1024", ops.matmul, np.matmul, [(1024, 1024)] * 2
    yield (
        "causal attention 12x512x64",
        partial(ops.attention, causal=True),
        _attention,
        [(1, 12, 512, 64)] * 3,
    )


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _typical_seconds(call: Callable[[], object]) -> float:
    from tegula.testing import bench

    return bench(call, seconds=_TIMED_SECONDS)


@click.command()
def demo() -> None:
    """Compile four kernels, check them, and time them beside NumPy."""
    from rich.console import Console
    from rich.table import Table

    console, random, wrong = Console(), np.random.default_rng(0), []
    table = Table("float32 kernel", title=f"Tegula on {tg.get_num_threads()} threads; times in ms")
    for heading in "first call", "Tegula", "NumPy", "speed-up", "error":
        table.add_column(heading, justify="right")
    for name, ours, theirs, shapes in _cases():
        with console.status(name):
            inputs = [random.standard_normal(shape, np.float32) for shape in shapes]
            out = np.empty_like(inputs[0])
            call = partial(ours, *inputs, out=out)
            times = _seconds(call), _typical_seconds(call), _typical_seconds(partial(theirs, *inputs))
            exact = theirs(*(array.astype(np.float64) for array in inputs))
            error = np.abs(out - exact).max() / np.abs(exact).max()
        table.add_row(
            name, *(f"{1e3 * each:.2f}" for each in times), f"{times[2] / times[1]:.1f}x", f"{error:.0e}"
        )
        wrong += [] if error < _TOLERANCE else [name]
    console.print(table)
    if wrong:
        raise click.ClickException(f"wrong results from {', '.join(wrong)}")
    console.print(
        "All four agree with NumPy in float64. The first call includes compiling, unless it was cached."
    )

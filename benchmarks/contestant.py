"""Inside a library's process: finds its fastest correct way to do a case, and times that."""

import gc
from pkgutil import resolve_name

import ml_dtypes
import numpy as np

from benchmarks import timing
from benchmarks.cases import allocate, arrange
from benchmarks.timing import Run, Unsupported
from benchmarks.worker import describe, map_arrays

# These tell a wrong result from a right one. The tests hold Tegula to its much tighter promises.
TOLERANCES = {"float32": 2e-4, "float16": 2e-2, "bfloat16": 1e-1, "int32": 0.0}
_CHUNK = 2**16

_chosen: Run | None = None


class WrongResult(Exception):
    pass


def check(result, expected, dtype):
    """Raises unless each element is close, relative to its own size plus that of a typical one."""
    if result.shape != expected.shape:
        raise WrongResult(f"shape {result.shape} instead of {expected.shape}")
    result, expected = result.reshape(-1), expected.reshape(-1)
    typical = np.abs(expected[:_CHUNK]).mean()
    underflow = 0.0 if dtype == "int32" else float(ml_dtypes.finfo(dtype).smallest_subnormal)
    for start in range(0, expected.size, _CHUNK):
        got, wanted = result[start : start + _CHUNK].astype(np.float64), expected[start : start + _CHUNK]
        is_close = np.abs(got - wanted) <= TOLERANCES[dtype] * (np.abs(wanted) + typical) + underflow
        if not is_close.all():
            at = is_close.argmin()
            raise WrongResult(f"element {start + at} is {got[at]:.7g} instead of {wanted[at]:.7g}")


def _build_and_check(build, inputs, out, expected):
    # What an earlier variant wrote must not pass for this one's result.
    out.view(np.uint8).fill(0xFF)
    run = build(*inputs, out)
    run = run if isinstance(run, Run) else Run(run)
    if run.rewind:
        run.rewind()
    value = run.call()
    if run.is_checked:
        result = run.read(value) if run.read else out
        check(result, expected if run.expected is None else run.expected, out.dtype.name)
    return run


def prepare(variants, case, folder, offset):
    """Chooses among the variants that write to a preallocated output."""
    builders = resolve_name(variants).get(case.workload)
    if not builders:
        return None, {}
    first, *others, expected = map_arrays(folder)
    inputs = [arrange(first, case.layout, offset), *(arrange(each, offset=offset) for each in others)]
    out = allocate(expected.shape, "int32" if first.dtype == np.int8 else case.dtype, offset)
    return choose(builders, lambda build: _build_and_check(build, inputs, out, expected))


def choose(builders, build_and_check):
    """Gives the label of the fastest correct variant, if any, and why each failing one failed."""
    global _chosen
    winner, best, failures = None, np.inf, {}
    for label, build in builders.items():
        try:
            run = build_and_check(build)
            seconds = timing.burst(run) if len(builders) > 1 else 0.0
            if seconds < best:
                winner, best, _chosen = label, seconds, run
        except Unsupported:
            pass
        except Exception as error:
            failures[label] = describe(error)
        # A loser's thread pool goes before the next variant is timed.
        run = None
    return winner, failures


def burst():
    gc.disable()
    try:
        return timing.burst(_chosen)
    finally:
        gc.enable()


def release():
    global _chosen
    _chosen = None

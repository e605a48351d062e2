"""Ways to compare a result with its reference. Each raises `WrongResult`."""

import numpy as np

from benchmarks.contestant import WrongResult, check


def agree(result, expected):
    """Integers must be equal, and floats close."""
    check(result, expected, "float32" if expected.dtype.kind == "f" else "int32")


def within_one(result, expected):
    """For integers that were rounded from floats."""
    agree(np.where(np.abs(result.astype(np.int64) - expected) <= 1, expected, result), expected)


def mostly_agree(result, expected):
    """For chaotic results, in which rounding changes up to one element in a hundred."""
    if result.shape != expected.shape or (result != expected).mean() > 0.01:
        raise WrongResult("over 1% of the elements differ")


def check_outputs(compare, results, expected):
    results = as_tuple(results)
    if len(results) != len(expected):
        raise WrongResult(f"{len(results)} outputs instead of {len(expected)}")
    for result, wanted in zip(results, expected):
        compare(np.asarray(result), wanted)


def as_tuple(outputs):
    return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)

"""Makes kernels from text, so that a table can hold an expression beside its expected value."""

import itertools
import linecache
import math
import textwrap
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import tegula as tg

bfloat16 = np.dtype(ml_dtypes.bfloat16)
SIGNED = [np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)]
UNSIGNED = [np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)]
INTEGERS = SIGNED + UNSIGNED
FLOATS = [np.dtype("float16"), bfloat16, np.dtype("float32"), np.dtype("float64")]
NUMBERS = INTEGERS + FLOATS
DTYPES = [np.dtype(bool), *NUMBERS]
COMPLEXES = [np.dtype("complex64"), np.dtype("complex128")]
FLOAT8S = [np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)]

_serial = itertools.count()


def on_backends(*names):
    """The marks that run a module's tests on some back ends only."""
    return [pytest.mark.usefixtures("backend"), pytest.mark.parametrize("backend", names, indirect=True)]


def define(source, **names):
    """Runs source text as a module that has `tg`, `np`, `math` and `names`, and returns its globals."""
    source, file = textwrap.dedent(source).strip("\n") + "\n", f"kernel_{next(_serial)}.py"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    space = {"__name__": "kernels", "tg": tg, "np": np, "math": math, "inf": math.inf, **names}
    exec(compile(source, file, "exec"), space)
    return space


def kernel_of(parameters, body, **names):
    """A kernel whose body starts at line 3."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return define(f"@tg.jit\ndef kernel({', '.join(parameters)}):\n{body}", **names)["kernel"]


class Loaded(NamedTuple):
    array: np.ndarray
    shape: tuple[int, ...]
    offsets: tuple[int, ...]


def tile(values, shape=None, at=None):
    """An input that is loaded before the code runs: whole, or as a tile of `shape` at the offsets `at`."""
    array = values if isinstance(values, np.ndarray) else np.array(values, np.float32)
    return Loaded(array, array.shape if shape is None else shape, at or (0,) * array.ndim)


def compute(expressions, setup="", **inputs):
    """The value of each expression, as one block of one kernel computes them after the statements `setup`."""
    lines = [
        f"{name} = tg.load({name}, {list(given.shape)}, offsets={list(given.offsets)})"
        for name, given in inputs.items()
        if isinstance(given, Loaded)
    ]
    lines += [textwrap.dedent(setup), f"results = [{', '.join(expressions)}]"]
    arguments = [given.array if isinstance(given, Loaded) else given for given in inputs.values()]

    # A launch of no blocks finds out which arrays the results need.
    types = []
    probe = [*lines, "note([(result.shape, result.dtype) for result in results])"]
    with tg.backend("interpreter"):
        kernel_of(inputs, "\n".join(probe), note=lambda found: types.append(found))[0](*arguments)
    outputs = {f"out{place}": np.full(shape, 99, dtype) for place, (shape, dtype) in enumerate(types[0])}
    for place, (name, output) in enumerate(outputs.items()):
        lines.append(f"tg.store(results[{place}], {name}, offsets={[0] * output.ndim})")
    kernel_of([*inputs, *outputs], "\n".join(lines))[1](*arguments, *outputs.values())
    return list(outputs.values())


def check(table, setup="", ulps=4, **inputs):
    """Checks a table of expression: expected value. A NumPy value made by `typed` also fixes the dtype."""
    for (expression, expected), actual in zip(table.items(), compute(table, setup, **inputs)):
        if isinstance(expected, Typed):
            assert actual.dtype == expected.dtype, expression
            expected = expected.values
        assert_close(actual, expected, ulps, expression)


class Typed(NamedTuple):
    values: object
    dtype: np.dtype


def typed(values, dtype):
    return Typed(values, np.dtype(dtype))


def assert_close(actual, expected, ulps=4, label=""):
    """Integers must be equal. Floats must be within `ulps` of the expected value, in their own dtype."""
    assert actual.shape == np.shape(expected), label
    if actual.dtype not in FLOATS + FLOAT8S:
        assert actual.tolist() == np.asarray(expected, object).tolist(), label
        return
    info = ml_dtypes.finfo(actual.dtype)
    with np.errstate(over="ignore"):
        rounded = np.asarray(expected, np.float64).astype(actual.dtype).astype(np.float64)
    tolerances = ulps * float(info.eps), ulps * float(info.smallest_subnormal)
    np.testing.assert_allclose(actual.astype(np.float64), rounded, *tolerances, err_msg=label)


def sample(shape, dtype, seed=0):
    """Floats near 0, and integers from their whole range."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype in FLOATS:
        return np.asarray(random.normal(0, 2, shape)).astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return random.integers(low, high, shape, dtype, endpoint=True)


def small(shape, dtype, seed=0):
    """Whole numbers whose sums and products are exact in every dtype."""
    low = 0 if np.dtype(dtype).kind in "ub" else -3
    return np.random.default_rng(seed).integers(low, 4, shape).astype(dtype)


def wide(array):
    return array.astype(np.float64)


def softmax(array, axis=-1):
    weights = np.exp(array - array.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def _unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _field(array):
    records = np.zeros(array.shape, [("tag", np.uint8), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


LAYOUTS = {
    "packed": np.copy,
    "transposed": np.asfortranarray,
    "stepped": lambda array: np.repeat(array, 3, -1)[..., 1::3],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "unaligned": _unaligned,
    "field": _field,
}
"""Each makes a writable array with the same elements, laid out differently."""

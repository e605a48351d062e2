"""Shapes, dtypes and strides that nobody tuned for."""

import math
from random import Random

from benchmarks.cases import LAYOUTS, Case
from benchmarks.harness import measure
from benchmarks.modes.table import COMPARISON_HEADER, comparison

TARGET = 0.8

DEFAULT_LIBRARIES = ("tegula", "numpy", "torch", "jax", "onnxruntime", "numba")
"""torch.compile is left out, because it takes seconds for each new shape."""

_USUAL_ELEMENTS = 4096 * 1024
_USUAL_PRODUCTS = 1024**3
_ROW_WORKLOADS = ("bias_gelu", "swiglu", "softmax", "layer_norm", "rms_norm", "cross_entropy", "transpose")


def _log_uniform(random, low, high):
    return round(math.exp(random.uniform(math.log(low), math.log(high))))


def _rows(random):
    elements = _log_uniform(random, 16, 10 * _USUAL_ELEMENTS)
    columns = _log_uniform(random, 4, min(elements, 2**17))
    return elements // columns, columns


def _product(random):
    while True:
        shape = tuple(_log_uniform(random, 1, 8192) for _ in range(3))
        if math.prod(shape) <= 10 * _USUAL_PRODUCTS:
            return shape


def _attention(random):
    while True:
        heads, length = _log_uniform(random, 1, 32), _log_uniform(random, 2, 4096)
        dim = random.choice([16, 32, 40, 64, 80, 96, 128])
        if heads * length**2 * dim <= 10 * _USUAL_PRODUCTS:
            return heads, length, dim


_SHAPES = dict.fromkeys(_ROW_WORKLOADS, _rows) | {
    "matmul": _product,
    "matmul_gelu": _product,
    "attention": _attention,
}


def draw_cases(seed, count):
    """Half are float32, and half are contiguous."""
    random, cases = Random(seed), []
    for _ in range(count):
        workload = random.choice(list(_SHAPES))
        dtype = random.choices(["float32", "float16", "bfloat16"], [2, 1, 1])[0]
        layout = random.choices(LAYOUTS, [3, 1, 1, 1])[0]
        cases.append(Case(workload, _SHAPES[workload](random), dtype, layout))
    return cases


def run(report, cases, libraries, seed, listed):
    results = report.record(measure(cases, libraries, report.settings))
    worst_first = sorted(results, key=lambda case: results[case].lead() or 0)
    lines = [comparison(case, results[case], TARGET) for case in worst_first[:listed]]
    report.add_table(f"The worst of {len(results)} random cases (seed {seed})", COMPARISON_HEADER, lines)
    leads = [timings.lead() for timings in results.values() if timings.lead()]
    report.notes.append(
        f"{sum(lead < TARGET for lead in leads)} of {len(leads)} compared cases are under {TARGET}x. "
        f"Libraries: {', '.join(libraries)}."
    )
